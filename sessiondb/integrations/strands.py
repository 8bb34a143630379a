"""Storage for Strands Agents."""

from sessiondb.tools.strands.adapter import SessionDBStorage

__all__ = ["SessionDBStorage"]
