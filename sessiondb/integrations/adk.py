"""Sessions for Google's Agent Development Kit."""

from sessiondb.tools.adk.adapter import SessionDBSessionService

__all__ = ["SessionDBSessionService"]
