"""Storage for Strands Agents."""

from sessiondb.tools.strands.adapter import SessionDBSessionManager, SessionDBStorage

__all__ = ["SessionDBSessionManager", "SessionDBStorage"]
