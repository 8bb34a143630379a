"""The `sessiondb` command."""

import signal
import sys
from typing import NoReturn

from sessiondb.cli import exits, output


def main() -> NoReturn:
    """Whatever goes wrong ends here, as one line and an exit status."""
    output.prepare()
    try:
        status = _dispatch(sys.argv[1:])
    except (Exception, KeyboardInterrupt) as error:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # a second Ctrl-C would be a traceback
        failure = exits.explain(error)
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
