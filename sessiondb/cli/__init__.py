"""The `sessiondb` command."""

import errno
import signal
import sys
from typing import NoReturn

from sessiondb.cli import output
from sessiondb.cli.exits import Failure, Status


def main() -> NoReturn:
    """Whatever goes wrong ends here, as one line and an exit status."""
    output.prepare()
    try:
        status = _dispatch(sys.argv[1:])
    except (Exception, KeyboardInterrupt) as error:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # a second Ctrl-C would be a traceback
        failure = _explain(error)
        output.complain(str(failure))
        status = failure.status
    output.drop_unwritten()
    sys.exit(status)


def _dispatch(arguments: list[str]) -> int:
    # Imported here, so that a Ctrl-C while click loads is caught too.
    from sessiondb.cli import commands

    try:
        return commands.dispatch(arguments)
    finally:
        sys.stdout.flush()


def _explain(error: BaseException) -> Failure:
    match error:
        case Failure():
            return error
        case KeyboardInterrupt():
            return Failure("interrupted", Status.INTERRUPTED)
        case BrokenPipeError():
            return Failure("the output was cut short, because its reader closed the pipe", Status.BROKEN_PIPE)
        case OSError(errno=errno.EMFILE | errno.ENFILE):  # as when a module is imported
            return Failure(f"no file descriptors are left: {error.strerror}; raise the limit (ulimit -n)")
        case OSError(filename=None):  # the library raises none, and other files have names
            return Failure(f"cannot write the output: {error.strerror or error}")
    if sys.flags.dev_mode:
        raise error
    return Failure(f"unexpected {error!r}; `python -X dev -m sessiondb` shows where, for a bug report")
