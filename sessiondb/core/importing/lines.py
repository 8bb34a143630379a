"""`Lines`: follows a source's lines through its ledger, and adds those that lie past what has been read.

A line is known by its place and its mark. Stored text is looked at for two things only: to notice that a tool has
rewritten a file, and to take over entries that the ledger lacks, such as those that the Claude SDK has written.
"""

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any, NamedTuple, Protocol

from sessiondb import arguments, values
from sessiondb.core.importing import markers
from sessiondb.core.importing.ledger import Ledger, mark
from sessiondb.core.importing.loader import Loader, Member
from sessiondb.core.importing.stored import StoredSession, decoded
from sessiondb.errors import InvalidInputError

_STEM = 100  # characters, which leave room for a number in any name


class Rewritten(Exception):
    """A file does not go on as its bookmark says, and must be read from its start."""


class Given(NamedTuple):
    """A line, as a reader gives it."""

    data: Any
    created_at: datetime
    mark: int
    id: str | None = None
    text: str | None = None  # the JSON that `data` was decoded from
    alias: int = 0  # its mark in the file that it was copied from
    kind: str = "message"
    is_repeat: bool = False  # of an earlier line, so another writer may have left it out
    is_echo: bool = False  # it quotes a line that was erased, and is erased with it
    instead: Any = None  # what to store, if not `data`


class Judge(Protocol):
    """What the lines ask of the session's import."""

    ledger: Ledger
    stored: StoredSession
    is_archive: bool
    has_read_all: bool  # whatever the session lacks has been erased

    def is_erased(self, line: Given) -> bool: ...
    def hide(self, value: Any) -> Any: ...
    def admitted(self, value: Any) -> object: ...
    def require_writable(self, left_behind: Iterator[int] | None = None) -> None: ...


@dataclasses.dataclass
class _Cursor:
    """How far a branch of the source has come."""

    line: int  # in the ledger
    entry: int  # the last that was not erased
    head: int  # the line at which it ended last time
    is_list: bool = True
    is_lost: bool = False  # the source no longer has the lines before this
    is_resumed: bool = False  # it began at a bookmark
    is_at_head: bool = False  # it has come past `head`, so the file has only grown
    has_new: bool = False
    notes: list[int] = dataclasses.field(default_factory=list)  # the entries passed that `is_note`


class Lines:
    """A log comes as lists, through `append`, or as a tree, through `add_entry` and `set_branch`.

    Both return whether the session has the line, which it has not if that was erased.
    """

    def __init__(self, judge: Judge, loader: Loader, member: Member) -> None:
        self._judge, self._loader, self._member = judge, loader, member
        self._ledger, self._stored = judge.ledger, judge.stored
        # Whether data is a note on its branch, which the source has last, and a stored list may have anywhere.
        self.is_note: Callable[[Any], bool] = lambda data: False
        self.has_new = self.has_replaced = False
        self.passed_over = 0  # new lines that are copies of erased ones
        self.beside: dict[str, str] = {}  # for each branch whose lines went on another, that one
        self.earlier: dict[str, str] = {}  # for each that was rewritten, the one with its earlier form
        self._cursors: dict[str, _Cursor] = {}
        self._tree: dict[str, tuple[int, int]] = {}  # by id, each one's line and entry
        self._new_ids: set[str] = set()
        self._bases: dict[int, int] = {}  # for each new entry, the last stored one on its path
        self._recorded: set[int] | None = None

    def __bool__(self) -> bool:
        return bool(self._cursors or self._tree)

    def start(self, branch: str, *, after: int = 0, root: str | None = None, is_lost: bool = False) -> None:
        """Begin a list after that line, or else at a root, which is the branch's own unless it is named."""
        if not after:
            after = next(self._ledger.find(0, name := mark(root or branch)), 0) or self._ledger.add(0, 0, name)
        head = self._ledger.heads.get(_name(branch), 0)
        self._cursors[branch] = _Cursor(after, self._entry_at(after), head, is_lost=is_lost, is_at_head=after == head)

    def resume(self, branch: str, after: int) -> bool:
        """As `start`, at a bookmark. False if the branch ends in what the ledger lacks, which may be further lines."""
        tip = self._stored.tips.get(branch)
        if not (after and self._ledger.had(after) and _name(branch) in self._ledger.heads):
            return False
        if tip and tip not in self._ledger.keys:
            return False
        self.start(branch, after=after)
        self._cursors[branch].is_resumed = True
        return True

    def last_line(self, branch: str) -> int:
        return self._cursors[branch].line

    def is_past_head(self, branch: str) -> bool:
        """Whether the list has come past all that was read of it before."""
        return self._cursors[branch].is_at_head

    def has_id(self, id: str) -> bool:
        """Whether the stored session has an entry with that id."""
        return bool(self._stored.key_of(id))

    def append(self, branch: str, given: Given) -> bool:
        """The reader sees to it that no id is used twice. Raises `InvalidInputError` if no store can hold the line."""
        if branch not in self._cursors:
            self.start(branch)
        cursor = self._cursors[branch]
        if self._stored.row and (has_it := self._follow(branch, cursor, given)) is not None:
            return has_it
        key = 0 if self._is_erased(given) else self._add_to_list(branch, cursor, given)
        cursor.line, cursor.is_lost = self._ledger.add(cursor.line, key, given.mark, given.alias), False
        return bool(key)

    def end_with(self, branch: str, note: Given) -> None:
        """End a list with a note, which stays last as the list grows."""
        cursor, name = self._cursors[branch], _name(branch, "note")
        old = self._ledger.keys[line] if (line := self._ledger.heads.get(name, 0)) else 0
        if line and not self._stored.sees(old):
            return
        self._stored.come_past(old)
        self._pass_notes(cursor, branch)
        key = next((key for key in (old, *cursor.notes) if key and self._resembles(key, note)), 0)
        if key and (not cursor.has_new or self._is_on_path(key, cursor.entry)):
            cursor.entry = key if self._stored.parent(key) == cursor.entry else cursor.entry
        elif key or not self._judge.has_read_all:
            if is_moved := key in self._member.left:
                self._member.left.remove(key)
                self.has_replaced = True
            note = note._replace(instead=decoded(self._stored.entry(key).stored)) if key else note
            key = self._add_to_list(branch, cursor, note, key if is_moved else 0)
        if key != old or not line:
            self._ledger.heads[name] = self._ledger.add(cursor.line, key, note.mark)

    def has_entry(self, id: str) -> bool:
        """Whether `add_entry` was given that id."""
        return id in self._tree

    def add_entry(self, id: str, parent: str | None, kind: str, data: Any, created_at: datetime) -> bool:
        if self.has_entry(arguments.id(id, "entry id")):
            raise InvalidInputError(f"entry id {id!r} is used twice" if self._may_quote else "its id is used twice")
        given, (above, entry) = Given(data, created_at, mark(id), id, kind=kind), self._place_of(parent)
        if line := self._known(above, given):
            key = self._ledger.keys[line] if self._stored.sees(self._ledger.keys[line]) else 0
        else:
            key = next((child for child in self._unrecorded(entry) if self._is_same_entry(child, given)), 0)
            if not key and not self._is_erased(given):
                is_at_tip = self.has_new or entry in self._stored.tips.values()
                self._judge.require_writable(None if is_at_tip else self._stored.keys())
                self._new_ids.add(free := next(name for name in _variants(id) if self._is_free(name)))
                key = self._add(entry, given._replace(id=free))
            line = self._ledger.add(above, key, given.mark)
        self._stored.come_past(max(key, 0))
        self._tree[id] = line, key or entry
        return bool(key)

    def set_branch(self, branch: str, at: str | None) -> None:
        self._loader.admit.branch_name(self._member.name.scope, branch)
        self._cursors[branch] = _Cursor(*self._place_of(at), self._ledger.heads.get(_name(branch), -1), is_list=False)

    def is_behind(self) -> bool:
        """Whether the session has more than the source, on a branch that was read."""
        grown = (branch for branch, cursor in self._cursors.items() if not cursor.has_new)
        return not all(self._stored.is_passed(self._stored.tips.get(branch, 0)) for branch in grown)

    def settle(self, *, is_recorded: bool, is_current: bool) -> None:
        """Move the branches. Only a source's newest file takes a branch from what it had, and only if that was its own.

        `is_recorded` says that all the session's branches are the source's, although the ledger does not know them.
        """
        read = {line for line, _ in self._tree.values()}
        for branch, cursor in self._cursors.items():
            if cursor.is_resumed and not cursor.is_at_head:
                raise Rewritten
            is_own = is_recorded or (cursor.head > 0 and cursor.head not in read)
            may_take = self._judge.is_archive and is_current and is_own
            if cursor.is_at_head or (cursor.line != cursor.head and self._move(branch, cursor, may_take)):
                self._ledger.heads[_name(branch)] = cursor.line

    def _follow(self, branch: str, cursor: _Cursor, given: Given) -> bool | None:
        """Move past a line that the session has or had. None if it is new."""
        if line := self._known(None if cursor.is_lost else cursor.line, given):
            if cursor.is_lost:
                cursor.entry = self._entry_at(line)
            key, cursor.is_at_head = self._ledger.keys[line], line == cursor.head
        elif key := self._take_over(branch, cursor, given):
            line = self._ledger.add(cursor.line, key, given.mark, given.alias)
        else:
            if not cursor.has_new:
                values.encode(given.data, "data")  # a line that no store can hold is not lacking
            if cursor.is_resumed and not cursor.is_at_head:
                raise Rewritten
            if not (given.is_repeat and self._unrecorded(cursor.entry)):
                return None
            line = self._ledger.add(cursor.line, key := cursor.entry, given.mark)
        cursor.line, cursor.is_lost = line, False
        if is_there := self._stored.sees(key):
            self._stored.come_past(key)
            cursor.entry = cursor.entry if cursor.has_new else key
        return is_there

    def _known(self, after: int | None, given: Given) -> int:
        """Its line in the ledger, unless the entry of that line shows it to be another."""
        for line in self._ledger.find(after, given.mark):
            key = self._ledger.keys[line]
            if not self._stored.sees(key) or self._ledger.notes.get("withheld") or self._resembles(key, given):
                return line
        return 0

    def _take_over(self, branch: str, cursor: _Cursor, given: Given) -> int:
        """The key of an entry that is this line, although the ledger lacks it."""
        if cursor.is_at_head and given.id:
            key = self._stored.key_of(given.id)
            if key and self._is_unrecorded(key) and self._resembles(key, given):
                return key
        found = filter(self._is_unrecorded, self._stored.keys()) if cursor.is_lost else self._next(cursor, branch)
        return next((key for key in found if self._resembles(key, given)), 0)

    def _next(self, cursor: _Cursor, branch: str) -> Iterator[int]:
        """The unrecorded entries that may come next, also behind a note. Those of the branch itself come first."""
        waiting = [cursor.entry]
        for parent in waiting:
            children = self._unrecorded(parent)
            tips = self._tips_of(branch) if len(children) > 1 or not parent else None
            own = [key for key in children if tips is None or any(self._stored.is_on_path(key, tip) for tip in tips)]
            yield from own
            if parent or tips or branch == "main" or self._ledger.marks[cursor.line] != mark(branch):
                yield from (key for key in children if key not in own)
            for key in own:
                if self.is_note(decoded(self._stored.entry(key).stored)):
                    self._stored.come_past(key)
                    cursor.notes.append(key)
                    waiting.append(key)

    def _pass_notes(self, cursor: _Cursor, branch: str) -> None:
        for _ in self._next(cursor, branch):
            pass

    def _unrecorded(self, parent: int) -> list[int]:
        return list(filter(self._is_unrecorded, self._stored.children(parent)))

    def _is_unrecorded(self, key: int) -> bool:
        if self._recorded is None:
            self._recorded = {key for line, key in enumerate(self._ledger.keys) if self._ledger.had(line)}
        return key not in self._recorded

    def _is_same_entry(self, key: int, given: Given) -> bool:
        return _is_variant(self._stored.entry(key).id, given.id or "") and self._resembles(key, given)

    def _resembles(self, key: int, given: Given) -> bool:
        _, kind, stored = self._stored.entry(key)
        return kind == given.kind and (
            (given.text is not None and stored == given.text)
            or markers.resembles(decoded(stored), given.data)
            or stored == self._judge.admitted(given.data)
        )

    def _is_erased(self, given: Given) -> bool:
        if self._judge.has_read_all or given.is_echo:
            return True
        self.passed_over += (is_erased := self._judge.is_erased(given))
        return is_erased

    def _add_to_list(self, branch: str, cursor: _Cursor, given: Given, replaces: int = 0) -> int:
        if not cursor.has_new:
            self._attach(branch, cursor)
        if given.id and self._stored.row and self._stored.key_of(given.id) not in (0, replaces):
            given = given._replace(id=None)
        cursor.entry, cursor.has_new = self._add(cursor.entry, given), True
        if cursor.is_at_head:
            self._loader.set_branch(self._member, branch, cursor.entry)
        return cursor.entry

    def _attach(self, branch: str, cursor: _Cursor) -> None:
        """Find the place for a list's first new line. If the file has only grown, that is wherever the branch ends."""
        tip, tips = self._stored.tips.get(branch, 0), self._tips_of(branch)
        note = self._ledger.keys[self._ledger.heads.get(_name(branch, "note"), 0)]
        if not self._judge.is_archive and not self._stored.is_passed(tip):
            cursor.is_at_head = False  # a service has gone on from there
        if tip and tip in (note, *cursor.notes) and (cursor.is_at_head or self._stored.parent(tip) == cursor.entry):
            self._member.left.append(tip)
            cursor.entry, cursor.is_at_head = self._stored.parent(tip), True
        elif cursor.is_at_head:
            cursor.entry = tip
        cursor.is_at_head |= not self._stored.row
        self._judge.require_writable(None if cursor.is_at_head or cursor.entry in tips else self._stored.keys(tips))

    def _add(self, parent: int, given: Given) -> int:
        data = self._judge.hide(given.data if given.instead is None else given.instead)
        text = given.text if data is given.data else None
        entry = self._loader.add_entry(parent, given.id, given.kind, data, given.created_at, text=text)
        if self._stored.row:
            self._bases[entry] = self._bases.get(parent, parent)
        self.has_new = True
        return entry

    def _move(self, branch: str, cursor: _Cursor, may_take: bool) -> bool:
        """Returns whether the branch of that name now stands for the source's."""
        end, tips, stored = cursor.entry, self._stored.tips, self._stored
        if branch not in tips:
            if end < 0 or not (cursor.head > 0 or self._judge.has_read_all):  # else someone deleted it
                self._set(branch, end)
            return True
        tip = tips[branch]
        if end >= 0 and stored.is_on_path(end, tip) and (end == tip or cursor.is_list or not stored.is_passed(tip)):
            return end == tip or cursor.head <= 0 or not self._ledger.had(cursor.line)
        if self._judge.has_read_all and stored.is_passed(tip):  # someone has moved it back
            return True
        if stored.is_passed(tip) or self._is_on_path(tip, end):
            self._set(branch, end)
            return True
        if not may_take and end >= 0 and any(stored.is_on_path(end, other) for other in self._tips_of(branch)):
            return False
        other = next(name for name in _variants(branch) if stored.is_passed(tips.get(name, 0)))
        if may_take:
            self.earlier[branch] = other
            self._set(other, tip)
        else:
            self.beside[branch] = other
        self._set(branch if may_take else other, end)
        return may_take

    def _set(self, branch: str, end: int) -> None:
        self._judge.require_writable()
        if (tip := self._stored.tips.get(branch)) and not self._is_on_path(tip, end):
            self._member.left.append(tip)
        self._loader.set_branch(self._member, branch, end)

    def _is_on_path(self, key: int, end: int) -> bool:
        return self._stored.is_on_path(key, self._bases.get(end, end))

    def _entry_at(self, line: int) -> int:
        """That of the line, or if it was erased, of the nearest before it."""
        while line and (key := self._ledger.keys[line]) >= 0 and not self._stored.sees(key):
            line = self._ledger.parents[line]
        return self._ledger.keys[line]

    def _place_of(self, id: str | None) -> tuple[int, int]:
        if id is not None and id not in self._tree:
            raise InvalidInputError(f"no earlier entry has the id {repr(id) if self._may_quote else 'that it names'}")
        return (0, 0) if id is None else self._tree[id]

    @property
    def _may_quote(self) -> bool:
        """An id, which no policy has seen yet."""
        return self._loader.admit.in_force(self._member.name.scope) is None

    def _is_free(self, id: str) -> bool:
        return id not in self._new_ids and not self._stored.key_of(id)

    def _tips_of(self, branch: str) -> list[int]:
        """Of the stored branches that have been that one of a source."""
        names = itertools.takewhile(self._stored.tips.__contains__, _variants(branch))
        return [self._stored.tips[name] for name in names]


def _name(*parts: str) -> str:
    """For the ledger, which outlives the session, and so has no names of its own."""
    return str(mark("\0".join(parts)))


def _variants(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name[:_STEM]}~{number}" for number in itertools.count(2))


def _is_variant(stored: str, name: str) -> bool:
    return stored == name or ("~" in stored and re.fullmatch(rf"{re.escape(name[:_STEM])}~\d+", stored) is not None)
