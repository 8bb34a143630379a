"""Exit statuses. Scripts depend on them, so they never change."""

import enum

from sessiondb import BusyError, ClaimedError, InvalidInputError, NotFoundError, SessionDBError


class Status(enum.IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2
    NOT_FOUND = 3
    FOUND = 4  # by `scan`
    # `run` also passes on its command's status, so these are numbers that commands seldom use.
    IN_USE = 75  # EX_TEMPFAIL
    RUN_FAILED = 125
    CANNOT_EXECUTE = 126
    NO_SUCH_COMMAND = 127
    INTERRUPTED = 130
    BROKEN_PIPE = 141


class Failure(Exception):
    """Ends the command with this line on stderr."""

    def __init__(self, message: str, status: Status = Status.FAILED) -> None:
        super().__init__(message)
        self.status = status


def status_of(error: SessionDBError, otherwise: Status = Status.FAILED) -> Status:
    match error:
        case InvalidInputError():
            return Status.USAGE
        case NotFoundError():
            return Status.NOT_FOUND
        case ClaimedError() | BusyError():
            return Status.IN_USE
    return otherwise
