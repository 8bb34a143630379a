"""`SessionDBConversationStore`: conversations for pydantic-ai."""

from sessiondb.adapting import needs_extra

with needs_extra("pydantic-ai", "pydantic_ai", "pydantic"):
    from sessiondb.tools.pydantic_ai.adapter.store import SessionDBConversationStore

__all__ = ["SessionDBConversationStore"]
