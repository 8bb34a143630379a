"""`SessionDBConversationStore`: conversations for pydantic-ai."""

from sessiondb.integrations import needs_extra

with needs_extra("pydantic-ai", "pydantic_ai", "pydantic"):
    from sessiondb.integrations.pydantic_ai.store import SessionDBConversationStore

__all__ = ["SessionDBConversationStore"]
