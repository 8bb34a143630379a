"""A transactional store for the sessions of agents and command-line tools. Start with `connect`.

The names here are the public API. Every module below them is private.
"""

import typing as _typing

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
from sessiondb.records import ANY, ClaimRecord, Entry, Page, PruneReport, SaveReport, Stats
from sessiondb.session import Session
from sessiondb.store import Store, connect

if _typing.TYPE_CHECKING:
    from sessiondb.lazy import DEFAULT_KEEP, Autosave, Draft, DraftSession, Policy, Prepared, ProjectPolicy
else:
    from sessiondb import lazy as _lazy

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, getattr(_lazy, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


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
