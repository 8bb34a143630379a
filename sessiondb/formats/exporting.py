"""Writes one session in some format."""

from collections import Counter

from sessiondb import arguments
from sessiondb.errors import InvalidInputError, NotFoundError
from sessiondb.formats import beside, tools
from sessiondb.formats.dumps import dumping
from sessiondb.formats.output import Target, require_outside_store, writing
from sessiondb.store import Store

_EXPORTERS = {name: write for format in tools.FORMATS.values() for name, write in format.exporters.items()}
FORMATS = (*_EXPORTERS, "json")


def export_session(
    db: Store, id: str, target: Target, *, format: str, scope: arguments.Scope = "", overwrite: bool = False
) -> list[str]:
    """Write a session, from one snapshot, to a path or a binary stream.

    A path also gets its missing folders, and the files that the tool keeps beside it. Returns a line for each kind of
    thing that the format could not hold as it was. Raises `NotFoundError` if there is no such session, and, with
    nothing written, `ExistsError` if any of the paths is taken and `overwrite` is false.
    """
    if format not in FORMATS:
        raise InvalidInputError(f"format must be one of {', '.join(FORMATS)}")
    require_outside_store(db, target)
    with db.snapshot():
        session = db.get(id, scope=scope, dead=True)
        if session is None:
            raise NotFoundError(f"there is no session {arguments.name(scope, id)}; check its id and scope")
        lost: Counter[str] = Counter()
        parts = tools.LAYOUTS[format].parts(session, lost) if format in tools.LAYOUTS else ()
        # The main file gets its name last, so a tool that finds it finds the rest.
        with writing(target, overwrite=overwrite, make_folders=True) as file:
            if format not in _EXPORTERS:
                dumping.write_session(db, session, file)
                return []
            losses = _EXPORTERS[format](session, file)
            for path, write in beside.place(db, parts, target, lost, overwrite=overwrite).items():
                with writing(path, overwrite=overwrite, make_folders=True) as other:
                    write(other)
        return losses + [f"{what}: {count:,}" for what, count in lost.items()]
