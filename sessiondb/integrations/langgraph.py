"""LangGraph's checkpointer and store."""

from sessiondb.tools.langgraph.adapter import SessionDBSaver, SessionDBStore

__all__ = ["SessionDBSaver", "SessionDBStore"]
