"""A draft's sessions: as the program has them, as frozen copies, and as they were last loaded or saved."""

import json
from typing import Any, NamedTuple

from sessiondb import arguments, values
from sessiondb.engine import Transaction
from sessiondb.errors import InvalidInputError
from sessiondb.process import ProcessId
from sessiondb.rows import pages, sessions
from sessiondb.rows.sessions import NEVER_STORED, SessionRow


class DraftSession:
    """A session in memory. `data` and `pages` are plain dicts: change them in place, or assign new ones."""

    def __init__(self, data: dict[str, Any], pages: dict[str, Any], owner: ProcessId | None) -> None:
        self.data = data
        self.pages = pages
        self._owner = owner

    @property
    def owner(self) -> ProcessId | None:
        return self._owner

    @owner.setter
    def owner(self, owner: arguments.Owner | None) -> None:
        self._owner = arguments.owner(owner)

    def __repr__(self) -> str:
        return f"<DraftSession with {len(self.pages)} page(s)>"  # no content: it has not been through the policy


class Copy(NamedTuple):
    """A session's content as text, which later edits cannot reach. No policy has touched it."""

    data: str
    pages: dict[str, str | bytes]
    owner: ProcessId | None


class Base(NamedTuple):
    """What the draft last loaded or saved, and the revisions that the store then had."""

    row: SessionRow  # with the revision that it would have if only this draft had written
    copy: Copy
    data_revision: int | None
    page_revisions: dict[str, int]

    def unseen(self) -> "Base":
        """For what was loaded from a transaction that rolled back: its revisions will be given to other writes."""
        revisions = dict.fromkeys(self.page_revisions, NEVER_STORED)
        return Base(self.row._replace(revision=NEVER_STORED), self.copy, NEVER_STORED, revisions)


class Slot:
    """One life of a name in a draft. Deleting the name and adding it again makes another."""

    def __init__(self, id: str, session: DraftSession, base: Base | None = None) -> None:
        self.id = id
        self.session = session
        self.base = base
        self.pruned = False


def freeze(session: DraftSession, hide: values.Hide) -> Copy:
    if not isinstance(session.pages, dict):
        raise InvalidInputError(f"pages must be a dict, not {type(session.pages).__name__}")
    return Copy(
        values.encode_object(session.data, "data", hide),
        {
            arguments.page_name(name): values.encode(value, values.place("pages", [name], hide, dotted=False), hide)
            for name, value in list(session.pages.items())
        },
        session.owner,
    )


def load(tx: Transaction, row: SessionRow) -> tuple[DraftSession, Base]:
    data = sessions.read_data(tx, sessions.sound(row).key)
    found = pages.all_of(tx, row.key)
    try:
        session = DraftSession(
            values.decode_object(data.text), {p.name: values.decode(p.stored) for p in found}, row.owner
        )
        copy = freeze(session, None)
    except ValueError:
        raise values.damaged(f"session {row.name}") from None
    return session, Base(row, copy, data.revision, {page.name: page.revision for page in found})


def differs(one: str | bytes | None, other: str | bytes | None) -> bool:
    """The order of keys is no difference; 1, 1.0 and true are."""
    if type(one) is type(other) and one == other:
        return False
    if not (isinstance(one, str) and isinstance(other, str)) or len(one) != len(other):
        return True
    return _canonical(one) != _canonical(other)


def changed_pages(old: Copy, new: Copy) -> list[str]:
    return [name for name in {**old.pages, **new.pages} if differs(old.pages.get(name), new.pages.get(name))]


def is_changed(base: Base | None, copy: Copy) -> bool:
    if base is None:
        return True
    return base.copy.owner != copy.owner or differs(base.copy.data, copy.data) or bool(changed_pages(base.copy, copy))


def _canonical(text: str) -> str:
    return json.dumps(values.decode_json(text), sort_keys=True, ensure_ascii=False)
