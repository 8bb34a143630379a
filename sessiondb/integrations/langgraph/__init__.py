"""A checkpointer for LangGraph. `SessionDBSaver` is public; the modules below are private."""

from sessiondb.integrations import needs_extra

with needs_extra("langgraph", "langgraph", "langchain_core", "ormsgpack"):
    from sessiondb.integrations.langgraph.saver import SessionDBSaver

__all__ = ["SessionDBSaver"]
