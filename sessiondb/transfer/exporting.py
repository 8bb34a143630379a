"""Writes one session in some format."""

from collections import Counter
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

from sessiondb import arguments, toolbox
from sessiondb.errors import InvalidInputError, NotFoundError
from sessiondb.policy import Policy
from sessiondb.policy.mask import Mask
from sessiondb.session import Session
from sessiondb.store import Store
from sessiondb.transfer import beside
from sessiondb.transfer.dumps import dumping
from sessiondb.transfer.output import Target, require_outside_store, writing

READABLE = ("markdown", "html")
FORMATS = (*toolbox.exporting(), "json", *READABLE)


class Exporter(NamedTuple):
    """What a tool's module `exporter` has for each of its formats."""

    write: Callable[[Session, BinaryIO, Mask], list[str]]  # returns a line for each kind of thing that was lost
    folder: beside.Folder | None = None  # if a session is more than one file


def exporter_of(format: str) -> Exporter | None:
    """None for our own."""
    tool = toolbox.exporting().get(format)
    return tool.module("exporter").EXPORTERS[format] if tool else None


def export_session(
    db: Store,
    id: str,
    target: Target,
    *,
    format: str,
    scope: arguments.Scope = "",
    overwrite: bool = False,
    keep_secrets: bool = False,
    policy: Policy | None = None,
) -> list[str]:
    """Write a session, from one snapshot, to a path or a binary stream.

    A path also gets its missing folders, and the files that the tool keeps beside it. Returns a line for each kind of
    thing that the format could not hold as it was. Raises `NotFoundError` if there is no such session, and, with
    nothing written, `ExistsError` if any of the paths is taken and `overwrite` is false.

    "markdown" and "html" redact secrets unless `keep_secrets`. Every format has markers for what `policy` matches.
    """
    if format not in FORMATS:
        raise InvalidInputError(f"format must be one of {', '.join(FORMATS)}")
    if not isinstance(keep_secrets, bool):  # "no" must not publish them
        raise InvalidInputError("keep_secrets must be True or False")
    if not isinstance(policy, Policy | None):
        raise InvalidInputError("policy must be a Policy, such as Policy.from_file(path)")
    require_outside_store(db, target)
    mask = Mask(policy, secrets=format in READABLE and not keep_secrets)
    with db.snapshot():
        session = db.get(id, scope=scope, dead=True)
        if session is None:
            raise NotFoundError(f"there is no session {arguments.name(scope, id)}; check its id and scope")
        lost: Counter[str] = Counter()
        exporter, losses = exporter_of(format), []
        parts = exporter.folder.parts(session, lost, mask) if exporter and exporter.folder else ()
        # The main file gets its name last, so a tool that finds it finds the rest.
        with writing(target, overwrite=overwrite, make_folders=True) as file:
            if exporter:
                losses = exporter.write(session, file, mask)
            elif format in READABLE:
                _write_readable(session, format, file, mask, lost)
            else:
                dumping.write_session(db, session, file, mask)
            for path, write in beside.place(db, parts, target, lost, overwrite=overwrite).items():
                with writing(path, overwrite=overwrite, make_folders=True) as other:
                    write(other)
    lost.update({"secrets redacted": mask.secrets, "matches of the policy redacted": mask.others})
    return losses + [f"{what}: {count:,}" for what, count in lost.items() if count]


def _write_readable(session: Session, format: str, file: BinaryIO, mask: Mask, lost: Counter[str]) -> None:
    from sessiondb.transfer.sharing import html, markdown, outline  # their libraries are slow to load

    for text in (html if format == "html" else markdown).document(outline.Outline(session, mask), lost):
        file.write(text.encode())
    lost["other branches left out"] += sum(bool(tip) for name, tip in session.branches().items() if name != "main")
