"""History and sessions for Microsoft Agent Framework."""

from sessiondb.tools.agent_framework.adapter import SessionDBHistoryProvider, SessionDBSessionStore

__all__ = ["SessionDBHistoryProvider", "SessionDBSessionStore"]
