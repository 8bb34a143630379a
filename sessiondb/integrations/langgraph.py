"""LangGraph's checkpointer and store."""

from sessiondb.tools.langgraph.adapter import SessionDBSaver, SessionDBStore
from sessiondb.tools.langgraph.copying import copy_items, copy_threads

__all__ = ["SessionDBSaver", "SessionDBStore", "copy_items", "copy_threads"]
