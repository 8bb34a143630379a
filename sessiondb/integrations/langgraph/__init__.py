"""LangGraph's checkpointer and store. `SessionDBSaver` and `SessionDBStore` are public; the modules are private."""

from sessiondb.integrations import needs_extra

with needs_extra("langgraph", "langgraph", "langchain_core", "ormsgpack"):
    from sessiondb.integrations.langgraph.saver import SessionDBSaver
    from sessiondb.integrations.langgraph.store import SessionDBStore

__all__ = ["SessionDBSaver", "SessionDBStore"]
