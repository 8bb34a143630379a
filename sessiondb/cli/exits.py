"""How a command ends: its exit status, and the one line of an error."""

import enum
import errno
import sys

from sessiondb import BusyError, ClaimedError, InvalidInputError, NotFoundError, SessionDBError


class Status(enum.IntEnum):
    """Exit statuses. Scripts depend on them, so they never change."""

    OK = 0
    FAILED = 1
    USAGE = 2
    NOT_FOUND = 3
    FOUND = 4  # by `scan`
    COPIES_MAY_REMAIN = 5  # after `scan --fix`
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


def explain(error: BaseException) -> Failure:
    """The line and the status for anything that ends a command."""
    match error:
        case Failure():
            return error
        case KeyboardInterrupt():
            return Failure("interrupted", Status.INTERRUPTED)
        case OSError() if is_closed_pipe(error):
            return Failure("the output was cut short, because its reader closed the pipe", Status.BROKEN_PIPE)
        case OSError(errno=errno.EMFILE | errno.ENFILE):  # as when a module is imported
            return Failure(f"no file descriptors are left: {error.strerror}; raise the limit (ulimit -n)")
        case OSError(filename=None):  # the library raises none, and other files have names
            return Failure(f"cannot write the output: {error.strerror or error}")
    if sys.flags.dev_mode:
        raise error
    return Failure(f"unexpected {error!r}; `python -X dev -m sessiondb` shows where, for a bug report")


def is_closed_pipe(error: OSError) -> bool:
    on_windows = sys.platform == "win32" and error.errno == errno.EINVAL and error.filename is None
    return on_windows or isinstance(error, BrokenPipeError)
