"""`SessionDBStorage` and `SessionDBSessionManager`, for Strands Agents."""

from sessiondb.adapting import needs_extra

with needs_extra("strands", "strands"):
    from sessiondb.tools.strands.adapter.manager import SessionDBSessionManager
    from sessiondb.tools.strands.adapter.storage import SessionDBStorage

__all__ = ["SessionDBSessionManager", "SessionDBStorage"]
