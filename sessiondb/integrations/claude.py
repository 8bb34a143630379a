"""Transcripts for the Claude Agent SDK."""

from sessiondb.tools.claude_code.adapter import SessionDBStore

__all__ = ["SessionDBStore"]
