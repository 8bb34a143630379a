"""Writes one family into the new store, and notes what each of its sessions has lost."""

import itertools
import os
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from sessiondb import arguments, values
from sessiondb.core.history import changes, repeats
from sessiondb.core.history.finding import Finder
from sessiondb.core.labelling import PINNED
from sessiondb.engine import Transaction
from sessiondb.records import Name, is_time, to_datetime
from sessiondb.rows import branches, entries, labels, pages, sessions
from sessiondb.rows import sources as source_rows
from sessiondb.rows.columns import to_value
from sessiondb.rows.entries import NewEntry
from sessiondb.rows.runs import depth_of
from sessiondb.rows.sessions import LogState, SessionRow
from sessiondb.transfer.loading import counter, stored_time
from sessiondb.transfer.recovery import sources
from sessiondb.transfer.recovery.paths import Kin, Paths, Piece
from sessiondb.transfer.recovery.remains import Remains, is_sound

T = TypeVar("T")


class Loss(NamedTuple):
    """Something that was lost, or may have been. `session` is its (scope, id) in the new store, if that can be told."""

    session: tuple[str, str] | None
    cause: str

    def __str__(self) -> str:
        return self.cause if self.session is None else f"session {Name(*self.session)}: {self.cause}"


class _Member:
    """A session in the new store. Its tips are still the old keys."""

    def __init__(self, row: SessionRow) -> None:
        self.row = row
        self.loose_tips: object = None
        self.branches: dict[str, int | None] = {}
        self._tips: set[int | None] = set()
        self._numbers = itertools.count(1)

    def set_branch(self, name: str, tip: int | None) -> None:
        self.branches[name] = tip
        self._tips.add(tip)

    def rescue(self, tips: tuple[int, ...]) -> list[str]:
        """Gives each tip that has no branch one, and returns their names."""
        names = []
        for tip in tips:
            if tip not in self._tips:
                names.append(next(name for n in self._numbers if (name := f"recovered-{n}") not in self.branches))
                self.set_branch(names[-1], tip)
        return names


class _Fields:
    """Passes the fields that are sound, and notes the names of those that it had to replace."""

    def __init__(self) -> None:
        self.replaced: dict[str, None] = {}

    def get(self, what: str, check: Callable[[Any], object], value: T, otherwise: T) -> T:
        if _passes(check, value):
            return value
        self.replaced[what] = None
        return otherwise


class Rebuilder:
    """Writes the sessions, then finds which entries each is to see, and writes those. Call `run` once."""

    def __init__(self, tx: Transaction, remains: Remains, paths: Paths, kin: Kin) -> None:
        self._tx, self._remains, self._paths, self._kin = tx, remains, paths, kin
        self._losses: list[Loss] = []
        self._members: list[_Member] = []
        self._loose: dict[int, tuple[tuple[int, ...], Any]] = {}  # what is left of each one's path, and its previous
        self._loose_is_whole: dict[object, bool] = {None: True}
        self._shifts: dict[int, int] = {}  # of each piece, its new keys less its old ones
        self._last_seq = 0

    def run(self) -> list[Loss]:
        for key in self._kin.sessions:
            self._members.append(member := self._add_session(key))
            self._add_labels_and_pages(member, key)
            self._find_branches(member, key)
            self._find_loose_tips(member, key)
        # What nobody sees was deleted if a prune is due, unless damage could explain it too.
        if not self._kin.awaits_prune or self._losses or "branches" in self._remains.damaged:
            self._adopt_unseen()
        if self._members:
            self._write_history(self._members[0].row.key)
        is_whole = not self._losses
        for key, member in zip(self._kin.sessions, self._members, strict=False):
            source = self._remains.row(f"{sources.SELECT} WHERE session = ?", key)
            if not source and self._counted(key, "source_count"):
                self._pin(member, "the record that it was imported is lost")
            if source and not sources.copy(self._tx, source, member.row.key, self._kept_key if is_whole else None):
                self._lose(member, "an update will bring back all that it lacks of its source, even what was erased")
                if not source_rows.of_session(self._tx, member.row.key):
                    self._pin(member, "the record that it was imported is lost")
        return self._losses

    def _lose(self, member: _Member, cause: str) -> None:
        self._losses.append(Loss((member.row.name.scope, member.row.name.id), cause))

    def _pin(self, member: _Member, cause: str) -> None:
        """What would tell a prune to keep it may be what was lost."""
        labels.put(self._tx, member.row.key, PINNED, "")
        self._lose(member, f"{cause}; it is now pinned")

    def _counted(self, key: object, column: str) -> object:
        """How many labels, branches or sources the session's own row says it has, if it does."""
        return (self._remains.row(f"SELECT {column} FROM sessions WHERE key = ?", key) or [None])[0]

    def _add_session(self, key: object) -> _Member:
        found = self._remains.row(f"{sessions.SELECT} WHERE key = ?", key)
        old = sessions.to_row(self._tx, found) if found else None
        stored = self._remains.row("SELECT data FROM session_data WHERE key = ?", key)
        has_data = stored and _passes(values.decode_object, stored[0])
        row, fields = self._blank_row(self._name_for(key, old)), _Fields()
        if old:
            if old.name != row.name and not old.is_damaged:
                fields.replaced["name"] = None
            row = row._replace(
                uid=fields.get("uid", arguments.id, old.uid, row.uid),
                revision=fields.get("revision", _require_counter, old.revision, row.revision),
                write_order=fields.get("place in the order", _require_time, old.write_order, row.write_order),
                protocol=fields.get("protocol", lambda number: arguments.count(number, ""), old.protocol, 0),
                parent=fields.get("parent", arguments.optional_id, old.parent, None),
                created_at=fields.get("time of creation", _require_time, old.created_at, row.created_at),
                updated_at=fields.get("time of update", _require_time, old.updated_at, row.updated_at),
                owner=None if old.is_damaged else fields.get("owner", arguments.owner, old.owner, None),
            )
        member = _Member(sessions.insert(self._tx, row, stored[0] if has_data else "{}"))
        if not found:
            self._lose(member, "its own row is lost, with its uid, protocol, parent, owner and times")
        elif old and old.is_damaged:
            self._pin(member, "its own row is damaged, so it has no owner, and its name and times may be wrong")
        elif fields.replaced:
            self._lose(member, f"damaged, and replaced: its {', '.join(fields.replaced)}")
        if not has_data:
            self._lose(member, "its data is lost")
        return member

    def _blank_row(self, name: Name) -> SessionRow:
        now = self._tx.now()
        return SessionRow(0, name, os.urandom(16).hex(), 1, now, 0, None, now, now, None)

    def _name_for(self, key: object, row: SessionRow | None) -> Name:
        """Its own, else the one that the index has for it, else a new one. The index goes before a damaged row."""
        listed = self._remains.row(
            "SELECT scope, id FROM session_names n WHERE session = ? "
            "AND NOT EXISTS (SELECT 1 FROM sessions s WHERE s.scope = n.scope AND s.id = n.id)",
            key,
        )
        names = [Name(*name) for name in (row and row.name, listed) if name][:: -1 if row and row.is_damaged else 1]
        sound = (name for name in names if _passes(lambda name: arguments.name(*name), name))
        return next((name for name in sound if not sessions.find(self._tx, name)), None) or _new_name(names)

    def _add_labels_and_pages(self, member: _Member, key: object) -> None:
        rows, new_key, revision = self._remains.rows, member.row.key, member.row.revision
        found = list(rows("SELECT name, value FROM labels WHERE session IS ?", key))
        if self._counted(key, "label_count") not in (None, len(found)):
            self._pin(member, "some of its labels may be lost")
        for count, (name, value) in enumerate(found):
            if value is not None and _passes(arguments.labels, {name: value}) and count < 2 * arguments.MAX_LABELS:
                labels.put(self._tx, new_key, name, value)
            else:
                self._pin(member, f"label {name!r} is lost")
        sql = "SELECT name, revision, updated_at, value, bytes FROM pages WHERE session IS ?"
        for name, its_revision, updated_at, text, raw in rows(sql, key):
            if name == pages.STAMPS:  # with it, an update would not bring back what was lost
                continue
            if not is_sound(to_value(text, raw)):
                self._lose(member, f"page {name!r} is lost")
                continue
            fields = _Fields()
            name = fields.get("name", arguments.page_name, name, _new_id())
            its_revision = min(fields.get("revision", _require_counter, its_revision, revision), revision)
            time = fields.get("time", _require_time, updated_at, member.row.updated_at)
            pages.put(self._tx, new_key, name, raw if text is None else text, its_revision, time)
            if fields.replaced:
                self._lose(member, f"damaged, and replaced: the {', '.join(fields.replaced)} of page {name!r}")
        for (name,) in rows(
            "SELECT name FROM page_names n WHERE session = ? AND NOT EXISTS (SELECT 1 FROM pages p WHERE p.at = n.at) "
            "AND NOT EXISTS (SELECT 1 FROM pages p WHERE p.session = n.session AND p.name = n.name)",
            key,
        ):
            self._lose(member, f"page {name!r} is lost")

    def _find_branches(self, member: _Member, key: object) -> None:
        found = list(self._remains.rows("SELECT name, tip FROM branches WHERE session IS ?", key))
        paths = [(name, tip, self._paths.to(tip)) for name, tip in found]
        for name, _, path in paths:
            if _passes(arguments.id, name):
                member.set_branch(name, path.start)
        for name, tip, path in paths:
            kept = _kept_on(member.rescue(path.parts))
            if name not in member.branches:
                self._lose(member, f"the name of branch {name!r} is damaged{kept}")
            elif tip is not None and not (isinstance(tip, int) and path.length):
                self._lose(member, f"no entry of branch {name!r} was found")
            elif missing := depth_of(tip) - path.length:
                self._lose(member, f"branch {name!r} lacks {missing:,} of its {depth_of(tip):,} entries{kept}")
        for tip in member.branches.values():
            self._paths.see(tip)
        if not found and "branches" in self._remains.damaged:
            row = self._remains.row("SELECT last_seq FROM sessions WHERE key = ?", key)
            if row and row[0]:
                self._lose(member, "its branches are lost")
        elif self._counted(key, "branch_count") not in (None, len(found)):
            self._lose(member, "some of its branches may be lost")

    def _find_loose_tips(self, member: _Member, session: object) -> None:
        [key] = self._remains.row("SELECT loose_tips FROM sessions WHERE key = ?", session) or [None]
        member.loose_tips, new = key, []
        while key not in self._loose_is_whole:
            self._loose_is_whole[key] = False
            sql = "SELECT tip, previous FROM loose_tips WHERE key = ?"
            if isinstance(key, int) and (row := self._remains.row(sql, key)):
                path = self._paths.to(row[0])
                self._paths.see(path.parts[-1] if path.parts else None)
                self._loose[key] = path.parts, row[1]
                new.append((key, bool(path.length) and path.length == depth_of(row[0]), row[1]))
                key = row[1]
        for link, is_whole, previous in reversed(new):
            self._loose_is_whole[link] = is_whole and self._loose_is_whole[previous]
        if not self._loose_is_whole[member.loose_tips]:
            self._lose(member, "entries are missing from the paths that its branches have left")

    def _adopt_unseen(self) -> None:
        """With several sessions there is no telling whose they were, so they get one of their own."""
        tips: list[int] = []
        before = sum(map(_count_seen, self._kin.pieces))
        for piece in reversed(self._kin.pieces):
            if piece.seen != piece.high:
                tips += self._paths.to(piece.high).parts
                self._paths.see(piece.high)
        if tips:
            if len(self._members) != 1:
                name = _new_name([member.row.name for member in self._members])
                self._members.append(_Member(sessions.insert(self._tx, self._blank_row(name), "{}")))
            count = sum(map(_count_seen, self._kin.pieces)) - before
            kept = _kept_on(self._members[-1].rescue(tuple(sorted(tips))))
            self._lose(
                self._members[-1], f"no branch led to {count:,} of its entries, which may have been deleted ones{kept}"
            )

    def _write_history(self, family: int) -> None:
        fields = _Fields()
        for piece in self._kin.pieces:
            if piece.seen is not None:
                self._write_entries(family, piece, fields)
        heads: dict[object, int | None] = {}
        for key, (tips, previous) in sorted(self._loose.items()):
            heads[key] = heads.get(previous)
            for tip in tips:
                heads[key] = branches.push_loose(self._tx, family, self._new_key(tip), heads[key])
        for member in self._members:
            state = LogState(family, self._last_seq, heads.get(member.loose_tips))
            sessions.set_log_state(self._tx, member.row.key, state)
            for name, old in member.branches.items():
                branches.put(self._tx, member.row.key, name, None if old is None else self._new_key(old))
        for row, id, count in list(repeats.repeated_ids(self._tx, family, [member.row for member in self._members])):
            for _ in range(count - 1):
                is_repeated = len(entries.keys_with_id(self._tx, family, id)) > 1
                if is_repeated and (found := Finder(row.key).find(self._tx, id)):
                    entries.set_id(self._tx, found, _new_id())
                    fields.replaced["id"] = None
        if fields.replaced:
            self._lose(self._members[0], f"damaged, and replaced: the {', '.join(fields.replaced)} of some entries")

    def _write_entries(self, family: int, piece: Piece, fields: _Fields) -> None:
        key = None if piece.follows_gap or piece.under is None else self._new_key(piece.under)
        last_seq = 0 if key is None else entries.sequence(self._tx, key, key)[0][0]
        columns = "key, id, seq, kind, created_at, coalesce(value, bytes)"
        sql = f"SELECT {columns} FROM entries WHERE key BETWEEN ? AND ? ORDER BY key"
        for old, id, seq, kind, created_at, stored in self._remains.rows(sql, piece.low, piece.seen):
            entry = NewEntry(
                fields.get("id", arguments.id, id, "") or _new_id(),
                last_seq := max(last_seq + 1, fields.get("order", _require_counter, seq, 0)),
                fields.get("kind", arguments.id, kind, "message"),
                fields.get("time", _require_time, created_at, self._tx.now()),
                stored,
            )
            key = changes.add_entry(self._tx, family, key, entry, may_continue=old != piece.low)
            self._shifts[piece.low] = key - old
        self._last_seq = max(self._last_seq, last_seq)

    def _kept_key(self, old: int) -> int | None:
        """None if nobody sees that entry."""
        piece = self._paths.piece_of(old) if self._shifts else None
        is_kept = piece and piece.low in self._shifts and piece.low <= old <= (piece.seen or 0)
        return self._new_key(old) if is_kept else None

    def _new_key(self, old: int) -> int:
        return old + self._shifts[self._paths.piece_of(old).low]


def _count_seen(piece: Piece) -> int:
    return 0 if piece.seen is None else piece.seen - piece.low + 1


def _kept_on(names: list[str]) -> str:
    return f"; what is left is on {'branch' if len(names) == 1 else 'branches'} {', '.join(names)}" if names else ""


def _new_id() -> str:
    return f"recovered-{os.urandom(4).hex()}"


def _new_name(near: list[Name]) -> Name:
    return Name(next((name.scope for name in near if _passes(arguments.scope, name.scope)), ""), _new_id())


def _passes(check: Callable[[Any], object], value: object) -> bool:
    try:
        check(value)
    except ValueError:
        return False
    return True


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError


def _require_counter(value: object) -> None:
    _require(counter(value, "") < 2**52)  # so that there is room to go on


def _require_time(value: Any) -> None:
    _require(is_time(value))
    stored_time(to_datetime(value))
