"""Conversations for the OpenAI Agents SDK."""

from sessiondb.tools.openai_agents.adapter import SessionDBSession

__all__ = ["SessionDBSession"]
