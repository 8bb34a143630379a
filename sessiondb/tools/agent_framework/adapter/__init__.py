"""`SessionDBHistoryProvider` and `SessionDBSessionStore`, for Microsoft Agent Framework."""

from sessiondb.adapting import needs_extra

with needs_extra("agent-framework", "agent_framework"):
    from sessiondb.tools.agent_framework.adapter.history import SessionDBHistoryProvider
    from sessiondb.tools.agent_framework.adapter.store import SessionDBSessionStore

__all__ = ["SessionDBHistoryProvider", "SessionDBSessionStore"]
