"""LangGraph's checkpointer and store. What is named here is public; the modules are private."""

from sessiondb.adapting import needs_extra

with needs_extra("langgraph", "langgraph", "langchain_core", "ormsgpack"):
    from sessiondb.tools.langgraph.adapter.saver import SessionDBSaver
    from sessiondb.tools.langgraph.adapter.store import SessionDBStore

__all__ = ["SessionDBSaver", "SessionDBStore"]
