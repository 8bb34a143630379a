"""Every error that sessiondb raises. Each message names the thing, the cause and the way out."""

import functools
import sys
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    import logging

# The way out of damage. Most who find it do not know the engine, so it holds for both.
RECOVER = "restore a backup, or if the store is a SQLite file save the rest with `sessiondb recover NEW.db`"


class SessionDBError(Exception):
    """The base of all errors here."""


class NotFoundError(SessionDBError):
    """The session, process or store is not there, or no longer."""


class ExistsError(SessionDBError):
    """The name or path is taken."""


class ClaimedError(SessionDBError):
    """Someone else holds the claim on the name. `holder` is their `ProcessId`."""

    def __init__(self, message: str, holder: Any = None) -> None:
        super().__init__(message)
        self.holder = holder


class ClaimLostError(SessionDBError):
    """The claim that this write relied on has ended. Nothing was written."""


class ConflictError(SessionDBError):
    """A conditional write found something other than it expected. Nothing was written.

    `expected` and `found` are the two entry ids or revisions, where one comparison failed. Else both are None.
    """

    def __init__(self, message: str = "", expected: str | int | None = None, found: str | int | None = None) -> None:
        super().__init__(message)
        self.expected, self.found = expected, found


class BusyError(SessionDBError):
    """The wait for a lock ran out, or could never have ended. Nothing was written."""


class RefusedError(SessionDBError):
    """The store's policy forbids the write. Nothing was written."""


class ForbiddenError(SessionDBError):
    """An adapter's labels say that the session is someone else's. Nothing was read or written."""


class PolicyChangedError(SessionDBError):
    """The policy changed between admitting a write and committing it. Nothing was written."""


class VersionError(SessionDBError):
    """The store's schema, or the session's protocol, is not the one that this program speaks."""


class CorruptError(SessionDBError):
    """The file is damaged, or is not a sessiondb store."""


class InvalidInputError(SessionDBError, ValueError):
    """An argument is of the wrong kind or past a limit. Nothing was written."""


class StorageError(SessionDBError):
    """The disk, the file system or the database failed. A write that failed in its commit may have landed."""


class ClosedError(SessionDBError):
    """The store or the handle has been closed."""


def log_failure(what: str, error: BaseException, *, always_warn: bool = False) -> None:
    """For work that no caller waits on. A busy or closed store is routine; anything else is a warning."""
    import logging

    routine = isinstance(error, BusyError | ClosedError) and not always_warn
    _logger().log(logging.DEBUG if routine else logging.WARNING, "%s: %s", what, error)


def log_event(level: Literal["debug", "info"], message: str, *values: object) -> None:
    """For what is worth knowing, and no failure. A program that has not imported `logging` cannot be listening."""
    if "logging" in sys.modules:
        getattr(_logger(), level)(message, *values)


@functools.cache
def _logger() -> "logging.Logger":
    """Looked up once: that takes the lock of all `logging`, which Ctrl-C at the wrong moment leaves held."""
    import logging

    return logging.getLogger("sessiondb")
