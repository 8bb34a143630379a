"""The sessions that an agent may see. Nothing here tells of any other, not even by an error."""

from collections.abc import Iterator

from sessiondb import CorruptError, Session, Store
from sessiondb.cli import uids, words
from sessiondb.cli.exits import Failure
from sessiondb.cli.selecting import Selection
from sessiondb.core.generated import GENERATED_UID
from sessiondb.engine import Transaction
from sessiondb.process import Judge
from sessiondb.rows import labels, listing
from sessiondb.rows.sessions import SessionRow

_SHOWN = 12  # characters of a uid. An agent has no table in which to notice that two are alike.


class Project:
    """Those that the command `list` would show, less the damaged."""

    def __init__(self, db: Store, chosen: Selection) -> None:
        self.db, self._chosen = db, chosen
        self.has_damage = False  # a session was left out, which may be of any project

    def rows(self, tx: Transaction) -> Iterator[SessionRow]:
        """The last written first."""
        judge = Judge()
        for row in listing.newest_first(tx, self._chosen.filter(self.db, None, {})):
            if self._is_sound(tx, row) and not judge.is_dead(row.owner) and self._chosen.accepts(tx, row):
                yield row

    def find(self, name: str, *, may_be_an_id: bool) -> Session:
        """By `@` and the start of its uid, or by its id."""
        prefix = name[1:].lower() if name.startswith("@") and len(name) > uids.FEWEST_TO_READ else None

        def work(tx: Transaction) -> Session:
            rows = list(self.rows(tx))
            found = [row for row in rows if may_be_an_id and row.name.id == name]
            found = found or [row for row in rows if prefix and row.uid.startswith(prefix)]
            if not found:
                damage = "; or it is damaged, which `sessiondb check` would tell" * self.has_damage
                raise Failure(f"this project has no such session; `search` and `list` give their names{damage}")
            if len(found) > 1:
                names = [handle(row.uid) for row in found]
                way_out = f"give one of {words.some(names)}" if len(set(names)) > 1 else "give the id"
                raise Failure(f"several sessions have that name; {way_out}")
            return Session(self.db._core, tx, found[0])

        return self.db._core.read(work)

    def _is_sound(self, tx: Transaction, row: SessionRow) -> bool:
        """`Selection` lets a damaged session pass, though nobody can tell whose it is."""
        try:
            labels.of_session(tx, row.key)
            is_sound = not row.is_damaged
        except CorruptError:
            is_sound = False
        self.has_damage |= not is_sound
        return is_sound


def handle(uid: str) -> str:
    """What `read` takes. It is not quoted, so it has nothing of a uid that a dump made up."""
    return f"@{uid[:_SHOWN]}" if GENERATED_UID.fullmatch(uid) else "(read it by its id)"
