"""Identifying a process, and telling whether it lives."""

from sessiondb.process.identity import Judge, ProcessId, SharedProcessId
from sessiondb.process.liveness import Liveness

__all__ = ["Judge", "Liveness", "ProcessId", "SharedProcessId"]
