"""Labels: what people and programs say about a session."""

from collections.abc import Mapping
from typing import TypeAlias

from sessiondb import arguments
from sessiondb.engine import Transaction
from sessiondb.errors import InvalidInputError
from sessiondb.rows import labels, sources

Changes: TypeAlias = Mapping[str, str | None]  # None removes

TITLE = "title"  # what the command shows
TOOL, DIRECTORY = "tool", "directory"  # of an imported transcript
ASIDE = "aside"  # of an imported transcript that the command lists and searches only when asked
PINNED = "pinned"  # no prune removes a session that has it for its age or for room
USER = ("user", "user_id")  # no policy alters these, as its marker would make one user of many


def change(tx: Transaction, session: int, before: Mapping[str, str], changes: Changes) -> dict[str, str]:
    """Write only what differs from `before`, and return the labels as they now are."""
    merged = sorted({**before, **changes}.items(), key=lambda label: str(label[0]))  # a damaged key may be no str
    after = {name: value for name, value in merged if value is not None}
    if len(after) > max(arguments.MAX_LABELS, len(before)):
        raise InvalidInputError(f"a session has at most {arguments.MAX_LABELS} labels; remove some, or use pages")
    for name, value in changes.items():
        if value is None and name in before:
            labels.delete(tx, session, name)
        elif value is not None and value != before.get(name):
            labels.put(tx, session, name, value)
    return after


def keep_from_imports(tx: Transaction, session: int, before: Mapping[str, str], changes: Changes) -> None:
    """An import sets these labels, but never again once someone else has."""
    for key in (TITLE, TOOL, DIRECTORY, ASIDE) if TOOL in before else ():
        if key in changes:
            sources.keep_label(tx, session, key)
