"""A transactional store for the sessions of agents and command-line tools. Start with `connect`.

The names here are the public API. Every module below them is private.
"""

import importlib as _importlib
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
    ForbiddenError,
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
from sessiondb.records import (
    ANY,
    ClaimRecord,
    Entry,
    Hit,
    Message,
    Page,
    Part,
    PruneReport,
    RedactReport,
    SaveReport,
    Stats,
    Usage,
)
from sessiondb.session import Session
from sessiondb.store import Store, connect

__version__ = "0.1.0"

if _typing.TYPE_CHECKING:
    from sessiondb.draft import Autosave, Draft, DraftSession, Prepared
    from sessiondb.policy import DEFAULT_KEEP, Policy, ProjectPolicy
else:
    # Imported on first use, as a short command needs none of them.
    _HOMES = {
        **dict.fromkeys(("Autosave", "Draft", "DraftSession", "Prepared"), "sessiondb.draft"),
        **dict.fromkeys(("DEFAULT_KEEP", "Policy", "ProjectPolicy"), "sessiondb.policy"),
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, getattr(_importlib.import_module(_HOMES[name]), name))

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
    "ForbiddenError",
    "Hit",
    "InvalidInputError",
    "Liveness",
    "Message",
    "NotFoundError",
    "Page",
    "Pages",
    "Part",
    "Policy",
    "PolicyChangedError",
    "Prepared",
    "ProcessId",
    "ProjectPolicy",
    "PruneReport",
    "RedactReport",
    "RefusedError",
    "SaveReport",
    "Session",
    "SessionDBError",
    "Stats",
    "StorageError",
    "Store",
    "Usage",
    "VersionError",
    "connect",
]
