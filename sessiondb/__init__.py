"""A transactional store for the sessions of agents and command-line tools. Start with `connect`.

The names here are the public API. Every module below them is private.
"""

from sessiondb.claim import Claim
from sessiondb.errors import (
    BusyError,
    ClaimedError,
    ClaimLostError,
    ClosedError,
    ConflictError,
    CorruptError,
    ExistsError,
    InvalidInputError,
    NotFoundError,
    PolicyChangedError,
    RefusedError,
    SessionDBError,
    StorageError,
    VersionError,
)
from sessiondb.pages import Pages
from sessiondb.process import Liveness, ProcessId
from sessiondb.records import ANY, ClaimRecord, Entry, Page, PruneReport, Stats
from sessiondb.session import Session
from sessiondb.store import Store, connect

__all__ = [
    "ANY",
    "BusyError",
    "Claim",
    "ClaimLostError",
    "ClaimRecord",
    "ClaimedError",
    "ClosedError",
    "ConflictError",
    "CorruptError",
    "Entry",
    "ExistsError",
    "InvalidInputError",
    "Liveness",
    "NotFoundError",
    "Page",
    "Pages",
    "PolicyChangedError",
    "ProcessId",
    "PruneReport",
    "RefusedError",
    "Session",
    "SessionDBError",
    "Stats",
    "StorageError",
    "Store",
    "VersionError",
    "connect",
]
