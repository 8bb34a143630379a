"""Writes one session as a file of some format."""

from sessiondb import arguments
from sessiondb.errors import InvalidInputError, NotFoundError
from sessiondb.formats import tools
from sessiondb.formats.dumps import dumping
from sessiondb.formats.output import Target, require_outside_store, writing
from sessiondb.store import Store

_EXPORTERS = {name: write for format in tools.FORMATS.values() for name, write in format.exporters.items()}
FORMATS = (*_EXPORTERS, "json")


def export_session(
    db: Store, id: str, target: Target, *, format: str, scope: arguments.Scope = "", overwrite: bool = False
) -> list[str]:
    """Write a session, from one snapshot, to a path or a binary stream.

    Returns a line for each kind of thing that the format could not hold as it was. Raises `NotFoundError` if there is
    no such session, and `ExistsError` if the path is taken and `overwrite` is false.
    """
    if format not in FORMATS:
        raise InvalidInputError(f"format must be one of {', '.join(FORMATS)}")
    require_outside_store(db, target)
    with db.snapshot():
        session = db.get(id, scope=scope, dead=True)
        if session is None:
            raise NotFoundError(f"there is no session {arguments.name(scope, id)}; check its id and scope")
        with writing(target, overwrite=overwrite) as file:
            if format in _EXPORTERS:
                return _EXPORTERS[format](session, file)
            dumping.write_session(db, session, file)
            return []
