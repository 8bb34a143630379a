"""Conversations for pydantic-ai."""

from sessiondb.tools.pydantic_ai.adapter import SessionDBConversationStore

__all__ = ["SessionDBConversationStore"]
