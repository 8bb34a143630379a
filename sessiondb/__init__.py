"""A transactional store for the sessions of agents and command-line tools. Start with `connect`.

The names here are the public API. Every module below them is private.
"""

from sessiondb.claim import Claim
from sessiondb.draft import Autosave, Draft, DraftSession, Prepared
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
from sessiondb.policy import DEFAULT_KEEP, Policy, ProjectPolicy
from sessiondb.process import Liveness, ProcessId
from sessiondb.records import ANY, ClaimRecord, Entry, Page, PruneReport, SaveReport, Stats
from sessiondb.session import Session
from sessiondb.store import Store, connect

__all__ = [
    "ANY",
    "DEFAULT_KEEP",
    "Autosave",
    "BusyError",
    "Claim",
    "ClaimLostError",
    "ClaimRecord",
    "ClaimedError",
    "ClosedError",
    "ConflictError",
    "CorruptError",
    "Draft",
    "DraftSession",
    "Entry",
    "ExistsError",
    "InvalidInputError",
    "Liveness",
    "NotFoundError",
    "Page",
    "Pages",
    "Policy",
    "PolicyChangedError",
    "Prepared",
    "ProcessId",
    "ProjectPolicy",
    "PruneReport",
    "RefusedError",
    "SaveReport",
    "Session",
    "SessionDBError",
    "Stats",
    "StorageError",
    "Store",
    "VersionError",
    "connect",
]
