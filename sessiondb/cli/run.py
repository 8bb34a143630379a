"""`run`: a command as the owner of a session."""

import contextlib
import errno
import os
import shutil
import sys
import time

import click

import sessiondb
from sessiondb import (
    Claim,
    ClaimedError,
    ExistsError,
    NotFoundError,
    ProcessId,
    Session,
    SessionDBError,
    Store,
    VersionError,
)
from sessiondb.cli import options, output, stores, words
from sessiondb.cli.exits import Failure, Status, status_of

if sys.platform == "win32":
    from sessiondb.cli.child_windows import Child
else:
    from sessiondb.cli.child_posix import Child

_POLL = 0.05
# Once the command has ended its session is over anyway. Deleting the row is not worth a long wait.
_TIDYING_TIMEOUT = 2.0


@click.command(context_settings={"allow_interspersed_args": False}, options_metavar="[OPTIONS] --")
@click.option("--id", metavar="NAME", help="The session's id. Default: the smallest free number from 1.")
@options.one_scope
@click.option(
    "--wait", type=options.seconds, default="0", metavar="SECONDS", help="Wait this long for the name. Default: 0."
)
@click.argument("command", nargs=-1, required=True)
def run(id: str | None, scope: str, wait: float, command: tuple[str, ...]) -> None:
    """Run a command as the owner of a session.

    The name is taken for as long as the command lives. The command gets SESSIONDB, SESSIONDB_ID and SESSIONDB_SCOPE
    in its environment; signals and its exit status are passed on. Its arguments are not stored.
    """
    try:
        status = _run(command, id, scope, wait)
    except SessionDBError as error:
        raise Failure(str(error), status_of(error, Status.RUN_FAILED)) from error
    except OSError as error:
        status = Status.NO_SUCH_COMMAND if isinstance(error, FileNotFoundError) else Status.CANNOT_EXECUTE
        raise Failure(f"cannot run {command[0]!r}: {error.strerror}", status) from error
    raise click.exceptions.Exit(status)


def _run(command: tuple[str, ...], id: str | None, scope: str, wait: float) -> int:
    child = Child(command)
    with contextlib.ExitStack() as afterwards:
        db = _connect(command[0], id, scope)
        with db, _reserve(db, id, scope, wait) as claim:
            # A path is made absolute, so it holds wherever the command goes. A URL needs its password.
            location = stores.server_url() or db.location
            child.start({**os.environ, "SESSIONDB": location, "SESSIONDB_ID": claim.id, "SESSIONDB_SCOPE": scope})
            afterwards.callback(child.close)
            if owner := _identify(child.pid):
                claim.publish(_data(command[0]), owner=owner)
                afterwards.callback(_delete_own, location, claim.id, scope, owner)
        # From here the session keeps the name, and the command is free to write to it.
        return child.run()


def _connect(program: str, id: str | None, scope: str) -> Store:
    """A store is created, or migrated, only once nothing else is known to be wrong."""
    with contextlib.suppress(VersionError):
        return sessiondb.connect(options.target(), migrate=False, policy=options.policy())
    with stores.in_memory() as trial, trial.claim(id, scope=scope) as claim:
        claim.publish(_data(program))
    _require_executable(program)
    return sessiondb.connect(options.target(), policy=options.policy())


def _data(program: str) -> dict[str, str]:
    """Arguments are left out: they often hold tokens and passwords."""
    return {"program": os.path.basename(program)}


def _require_executable(program: str) -> None:
    path = os.pathsep.join(folder or os.curdir for folder in os.get_exec_path())
    if not shutil.which(program, path=path):
        exists = shutil.which(program, os.F_OK, path) or (os.path.dirname(program) and os.path.exists(program))
        number = errno.EACCES if exists else errno.ENOENT
        raise OSError(number, os.strerror(number))


def _identify(pid: int) -> ProcessId | None:
    try:
        return ProcessId.of(pid)
    except NotFoundError:  # on Windows it may have finished already
        return None


def _reserve(db: Store, id: str | None, scope: str, wait: float) -> Claim:
    deadline = time.monotonic() + wait
    while True:
        try:
            return db.claim(id, scope=scope, if_free=True)
        except ClaimedError:
            if time.monotonic() >= deadline:
                raise
        except ExistsError:
            # If it has gone since, the next try gets the name.
            if id and time.monotonic() >= deadline and (session := db.get(id, scope=scope)):
                raise _taken(session) from None
        time.sleep(_POLL)


def _taken(session: Session) -> Failure:
    name, owner = words.name(session.scope, session.id), session.owner
    if owner is None:
        cause = "is a session with no owner; choose another --id, or delete it"
    elif owner.liveness() is sessiondb.Liveness.UNKNOWN:
        cause = f"is owned by process {owner.pid}, which cannot be seen from here; delete the session if that has ended"
    else:
        cause = f"is in use by process {owner.pid}; end that process, use --wait, or choose another --id"
    return Failure(f"{name} {cause}", Status.IN_USE)


def _delete_own(location: str, id: str, scope: str, owner: ProcessId) -> None:
    """Never raises: the exit status is the command's."""
    try:
        with stores.to_change(location, timeout=_TIDYING_TIMEOUT) as db:
            db.delete(id, scope=scope, if_owner=owner)
    except (ClaimedError, NotFoundError):
        pass  # the next user of the name has it already, or the store is gone
    except SessionDBError as error:
        output.complain(f"the ended session {words.name(scope, id)} is left for prune: {error}")
