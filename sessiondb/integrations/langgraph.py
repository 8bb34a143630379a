"""LangGraph's checkpointer and store."""

from sessiondb.tools.langgraph.adapter import SessionDBSaver, SessionDBStore, copy_items, copy_threads

__all__ = ["SessionDBSaver", "SessionDBStore", "copy_items", "copy_threads"]
