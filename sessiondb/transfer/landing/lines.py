"""`Lines`: follows a source's lines through its ledger, and adds those that lie past what has been read.

Branches move with the last batch. An update that is cut short leaves entries on none, which the next takes over.
"""

import dataclasses
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any, Protocol

from sessiondb import arguments, values
from sessiondb.core.ledger import Ledger, mark
from sessiondb.errors import InvalidInputError
from sessiondb.transfer.landing.loader import Loader, Member
from sessiondb.transfer.landing.matching import Given, Matcher, is_variant, variants
from sessiondb.transfer.landing.stored import StoredSession, decoded


class Rewritten(Exception):
    """A file does not go on as its bookmark says, and must be read from its start."""


class Judge(Protocol):
    """What the lines ask of the session's import."""

    ledger: Ledger
    stored: StoredSession
    is_archive: bool
    is_current: bool  # no newer file of the source has been read
    has_read_all: bool  # whatever the session lacks has been erased

    def is_erased(self, line: Given) -> bool: ...
    def hide(self, value: Any) -> Any: ...
    def admitted(self, value: Any) -> object: ...
    def require_writable(self, left_behind: Iterator[int] | None = None) -> None: ...


@dataclasses.dataclass
class _Cursor:
    """How far a branch of the source has come."""

    branch: str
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
        self._match = Matcher(judge.ledger, judge.stored, judge.admitted, judge.is_current)
        # Whether data is a note on its branch, which the source has last, and a stored list may have anywhere.
        self.is_note: Callable[[Any], bool] = lambda data: False
        self.has_new = self.has_replaced = False
        self.passed_over = 0  # new lines that are copies of erased ones
        self.beside: dict[str, str] = {}  # for each branch whose lines went on another, that one
        self.earlier: dict[str, str] = {}  # for each that was rewritten, the one with its earlier form
        self._cursors: dict[str, _Cursor] = {}
        self._moving: list[tuple[_Cursor, Given, int]] = []  # notes to put last again, each with its entry
        self._tree: dict[str, tuple[int, int]] = {}  # by id, each one's line and entry
        self._new_ids: set[str] = set()
        self._bases: dict[int, int] = {}  # for each new entry, the last stored one on its path

    def __bool__(self) -> bool:
        return bool(self._cursors or self._tree)

    # Lists

    def start(self, branch: str, *, after: int = 0, root: str | None = None, is_lost: bool = False) -> None:
        """Begin a list after that line, or else at a root, which is the branch's own unless it is named."""
        if not after:
            after = next(self._ledger.find(0, name := mark(root or branch)), 0) or self._ledger.add(0, 0, name)
        head = self._ledger.heads.get(_name(branch), 0)
        self._cursors[branch] = _Cursor(
            branch, after, self._match.entry_at(after), head, is_lost=is_lost, is_at_head=after == head
        )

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
        if self._stored.row and (has_it := self._follow(cursor, given)) is not None:
            return has_it
        key = 0 if self._is_erased(given) else self._add_to_list(cursor, given)
        cursor.line, cursor.is_lost = self._ledger.add(cursor.line, key, given.mark, given.alias), False
        return bool(key)

    def end_with(self, branch: str, note: Given) -> None:
        """End a list with a note, which stays last as the list grows."""
        cursor, name = self._cursors[branch], _name(branch, "note")
        old = self._ledger.keys[line] if (line := self._ledger.heads.get(name, 0)) else 0
        if line and not self._stored.sees(old):  # it was erased
            return
        self._stored.come_past(old)
        self._next(cursor)
        key = self._match.among(filter(None, (old, *cursor.notes)), note)
        if key and cursor.has_new and not self._is_on_path(key, cursor.entry):
            self._moving.append((cursor, note._replace(instead=decoded(self._stored.entry(key).stored)), key))
            return
        if key and self._stored.parent(key) == cursor.entry:
            cursor.entry = key
        elif not (key or self._judge.has_read_all):
            key = self._add_to_list(cursor, note)
        if key != old or not line:
            self._ledger.heads[name] = self._ledger.add(cursor.line, key, note.mark)

    def _follow(self, cursor: _Cursor, given: Given) -> bool | None:
        """Move past a line that the session has or had. None if it is new."""
        if line := self._match.line(None if cursor.is_lost else cursor.line, given):
            if cursor.is_lost:
                cursor.entry = self._match.entry_at(line)
            key, cursor.is_at_head = self._ledger.keys[line], line == cursor.head
        elif key := self._take_over(cursor, given):
            line = self._ledger.add(cursor.line, key, given.mark, given.alias)
        else:
            if not cursor.has_new:
                values.encode(given.data, "data")  # a line that no store can hold is not lacking
            if cursor.is_resumed and not cursor.is_at_head:
                raise Rewritten
            if not (given.is_repeat and any(self._match.is_on(cursor.branch, key) for key in self._next(cursor))):
                return None
            line = self._ledger.add(cursor.line, key := cursor.entry, given.mark)
        cursor.line, cursor.is_lost = line, False
        if is_there := self._stored.sees(key):
            self._stored.come_past(key)
            cursor.entry = cursor.entry if cursor.has_new else key
        return is_there

    def _take_over(self, cursor: _Cursor, given: Given) -> int:
        """The key of an unrecorded entry that is this line."""
        if cursor.is_at_head and given.id:
            named = self._match.unrecorded([self._stored.key_of(given.id)])
            if key := self._match.among((key for key in named if self._match.is_on(cursor.branch, key)), given):
                return key
        return self._match.among(
            self._match.unrecorded(self._stored.keys()) if cursor.is_lost else self._next(cursor), given
        )

    def _next(self, cursor: _Cursor) -> list[int]:
        """The unrecorded entries that may come next, also behind notes, which it passes. The branch's own first."""
        branch, own, others = cursor.branch, [], []
        waiting = [] if cursor.has_new else [cursor.entry]
        for parent in waiting:
            for key in self._match.children(parent):
                if self._match.is_on(branch, key):
                    own.append(key)
                    if self.is_note(decoded(self._stored.entry(key).stored)):
                        self._stored.come_past(key)
                        cursor.notes.append(key)
                        waiting.append(key)
                elif not cursor.is_at_head and (parent or self._may_share_a_root(cursor)):
                    others.append(key)
        return own + others

    def _may_share_a_root(self, cursor: _Cursor) -> bool:
        """A new subagent may begin with the same line as another, and is no branch of that one."""
        branch = cursor.branch
        return branch == "main" or bool(self._match.tips_of(branch)) or self._ledger.marks[cursor.line] != mark(branch)

    def _add_to_list(self, cursor: _Cursor, given: Given, replaces: int = 0) -> int:
        if not cursor.has_new:
            self._attach(cursor)
        if left_over := cursor.entry >= 0 and self._match.among(self._left_over(cursor), given):
            cursor.entry, self.has_new = left_over, True
        else:
            is_id_taken = given.id and self._stored.row and self._stored.key_of(given.id) not in (0, replaces)
            cursor.entry = self._add(cursor.entry, given._replace(id=None) if is_id_taken else given)
        cursor.has_new = True
        if cursor.is_at_head:
            self._loader.set_branch(self._member, cursor.branch, cursor.entry)
        return cursor.entry

    def _left_over(self, cursor: _Cursor) -> Iterator[int]:
        """What an update that was cut short may have added there."""
        keys = self._match.children(cursor.entry)
        return (key for key in keys if any(self._stored.is_on_path(key, tip) for tip in self._stored.loose_tips))

    def _attach(self, cursor: _Cursor) -> None:
        """Find the place for a list's first new line. If the file has only grown, that is wherever the branch ends."""
        branch, stored = cursor.branch, self._stored
        tip, note = stored.tips.get(branch, 0), self._ledger.keys[self._ledger.heads.get(_name(branch, "note"), 0)]
        if not self._judge.is_archive and not stored.is_passed(tip):
            cursor.is_at_head = False  # a service has gone on from there
        if tip and tip in (note, *cursor.notes) and (cursor.is_at_head or stored.parent(tip) == cursor.entry):
            self._member.left.append(tip)
            cursor.entry, cursor.is_at_head = stored.parent(tip), True
        elif cursor.is_at_head:
            cursor.entry = tip
        cursor.is_at_head |= branch not in stored.tips
        tips = self._match.tips_of(branch)
        goes_on = cursor.is_at_head or self._goes_on(cursor.line, cursor.entry in tips)
        self._judge.require_writable(None if goes_on else stored.keys(tips))

    def _move_notes(self) -> None:
        """A note's entry gives way to a new one of the same id, so the two must not be seen together."""
        self._loader.begin_last_batch()
        for cursor, note, key in self._moving:
            if gives_way := key in self._member.left and self._stored.is_sole_tip(key):
                self._member.left.remove(key)
                self.has_replaced = True
            key = self._add_to_list(cursor, note, key if gives_way else 0)
            self._ledger.heads[_name(cursor.branch, "note")] = self._ledger.add(cursor.line, key, note.mark)

    # Trees

    def has_entry(self, id: str) -> bool:
        """Whether `add_entry` was given that id."""
        return id in self._tree

    def add_entry(self, id: str, parent: str | None, kind: str, data: Any, created_at: datetime) -> bool:
        if self.has_entry(arguments.id(id, "entry id")):
            raise InvalidInputError(f"entry id {id!r} is used twice" if self._may_quote else "its id is used twice")
        given, (above, entry) = Given(data, created_at, mark(id), id, kind=kind), self._place_of(parent)
        if line := self._match.line(above, given):
            key = self._ledger.keys[line] if self._stored.sees(self._ledger.keys[line]) else 0
        else:
            named = (key for key in self._match.children(entry) if is_variant(self._stored.entry(key).id, id))
            if not (key := self._match.among(named, given)) and not self._is_erased(given):
                goes_on = self.has_new or self._goes_on(above, entry in self._stored.tips.values())
                self._judge.require_writable(None if goes_on else self._stored.keys())
                self._new_ids.add(free := next(filter(self._is_free, variants(id))))
                key = self._add(entry, given._replace(id=free))
            line = self._ledger.add(above, key, given.mark)
        self._stored.come_past(max(key, 0))
        self._tree[id] = line, key or entry
        return bool(key)

    def set_branch(self, branch: str, at: str | None) -> None:
        self._loader.admit.branch_name(self._member.name.scope, branch)
        head = self._ledger.heads.get(_name(branch), -1)
        self._cursors[branch] = _Cursor(branch, *self._place_of(at), head, is_list=False)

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

    # Either

    def _goes_on(self, line: int, is_at_tip: bool) -> bool:
        """Whether a new line after that one only adds to what was read. With no ledger, the branches must tell."""
        return self._ledger.is_last(line) and (is_at_tip or bool(self._ledger.heads))

    def _is_erased(self, given: Given) -> bool:
        if self._judge.has_read_all or given.is_echo:
            return True
        self.passed_over += (is_erased := self._judge.is_erased(given))
        return is_erased

    def _add(self, parent: int, given: Given) -> int:
        data = self._judge.hide(given.data if given.instead is None else given.instead)
        text = given.text if data is given.data else None
        entry = self._loader.add_entry(parent, given.id, given.kind, data, given.created_at, text=text)
        if self._stored.row:
            self._bases[entry] = self._bases.get(parent, parent)
        self.has_new = True
        return entry

    def _is_on_path(self, key: int, end: int) -> bool:
        return self._stored.is_on_path(key, self._bases.get(end, end))

    # Branches

    def is_behind(self) -> bool:
        """Whether the session has more than the source, on a branch that was read."""
        grown = (branch for branch, cursor in self._cursors.items() if not cursor.has_new)
        return not all(self._stored.is_passed(self._stored.tips.get(branch, 0)) for branch in grown)

    def settle(self, *, is_recorded: bool) -> None:
        """Move the branches. Only a source's newest file takes a branch from what it had, and only if that was its own.

        `is_recorded` says that all the session's branches are the source's, although the ledger does not know them.
        """
        self._move_notes()
        read = {line for line, _ in self._tree.values()}
        for branch, cursor in self._cursors.items():
            if cursor.is_resumed and not cursor.is_at_head:
                raise Rewritten
            is_own = is_recorded or (cursor.head > 0 and cursor.head not in read)
            may_take = self._judge.is_archive and self._judge.is_current and is_own
            if cursor.is_at_head or (cursor.line != cursor.head and self._move(cursor, may_take)):
                self._ledger.heads[_name(branch)] = cursor.line

    def _move(self, cursor: _Cursor, may_take: bool) -> bool:
        """Returns whether the branch of that name now stands for the source's."""
        branch, end, stored = cursor.branch, cursor.entry, self._stored
        if (tip := stored.tips.get(branch)) is None:
            if end < 0 or not (cursor.head > 0 or self._judge.has_read_all):  # else someone deleted it
                self._set(branch, end)
            return True
        if end >= 0 and stored.is_on_path(end, tip) and (end == tip or cursor.is_list or not stored.is_passed(tip)):
            return end == tip or cursor.head <= 0 or not self._ledger.had(cursor.line)  # it has all of the source
        if self._judge.has_read_all and stored.is_passed(tip):  # someone has moved it back
            return True
        if stored.is_passed(tip) or self._is_on_path(tip, end):  # the source has all of it
            self._set(branch, end)
            return True
        if may_take:
            self.earlier[branch] = next(
                name for name in variants(branch) if name != branch and self._may_keep(name, tip)
            )
            self._set(self.earlier[branch], tip)
            self._set(branch, end)
        elif end < 0 or not self._match.is_on(branch, end):
            self.beside[branch] = next(name for name in variants(branch) if stored.is_passed(stored.tips.get(name, 0)))
            self._set(self.beside[branch], end)
        return may_take

    def _may_keep(self, name: str, earlier: int) -> bool:
        """Whether that branch is free for an earlier form. So is one that has the form which takes its place."""
        tip = self._stored.tips.get(name, earlier)
        is_new_form = self._stored.is_passed(tip) and not self._stored.is_on_path(tip, earlier)
        return tip == earlier or is_new_form

    def _set(self, branch: str, end: int) -> None:
        self._judge.require_writable()
        if (tip := self._stored.tips.get(branch)) and not self._is_on_path(tip, end):
            self._member.left.append(tip)
        self._loader.set_branch(self._member, branch, end)


def _name(*parts: str) -> str:
    """For the ledger, which outlives the session, and so has no names of its own."""
    return str(mark("\0".join(parts)))
