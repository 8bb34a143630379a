"""Reads what `show` prints of a session, in memory that does not grow with the session."""

import contextlib
import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

from sessiondb import CorruptError, Entry, Session, Store, Usage, arguments, values
from sessiondb.cli import reading
from sessiondb.core import masking, viewing, walk
from sessiondb.engine import Transaction
from sessiondb.messages.view import Record
from sessiondb.policy.mask import Mask
from sessiondb.rows import pages, runs, sessions
from sessiondb.rows.pages import PageRow
from sessiondb.toolbox import State

_MOST_ASIDES = 50  # to each message
_MOST_COUNTED = 10_000  # entries, whose calls take up to a second or two to add up


class Shown(reading.Reader):
    """One session and one of its branches. Make it and call its `read` methods inside one snapshot.

    `fields`, `log`, `records` and `page_records` are masked. The rest has the names by which things are looked up.
    """

    def __init__(self, db: Store, session: Session, branch: str, mask: Mask) -> None:
        super().__init__(db, mask)
        self.handle, self.branch = session, branch
        self.fields = self.session(session)
        if claim := self.claims(session.scope).get((session.scope, session.id)):
            claim = claim._replace(
                id=self.fields["id"], scope=self.fields["scope"], holder=masking.process(claim.holder, mask)
            )
        self.fields["claim"] = claim
        self.branches = session.branches()
        self.tool = db._core.read(lambda tx: viewing.tool_of(tx, session._row.key))
        self.log: Iterator[Entry] = iter(())
        self.records: Iterable[Record] = ()  # the conversation
        self.state: State | None = None
        self.is_current = False  # `records` is what the tool has in the place of the log
        self.earlier = self.later = 0  # how many records are left out
        self.page_records: Iterator[dict[str, Any]] = iter(())
        self.pages_left_out = 0
        self.usage: tuple[Usage, int] | None = None  # with how many of its calls have no price
        self.is_too_long_to_count = False

    def read_usage(self, *, however_long: bool) -> None:
        """It reads all of the session and its relatives, where the rest of `show` reads only the end."""
        if not self.tool.meter.words:
            return
        from sessiondb.usage import totals

        def work(tx: Transaction) -> None:
            lengths = (sessions.log_state(tx, key).last_seq for key in totals.relatives(tx, self.handle._row))
            if not however_long and sum(length for length in lengths if isinstance(length, int)) > _MOST_COUNTED:
                self.is_too_long_to_count = True
            elif (found := totals.of_session(tx, self.handle._row, ())).damaged:
                raise CorruptError
            else:
                self.usage = next(found.partly_priced(), None)

        with self._past_damage("the log"):
            self._db._core.read(work)

    def masked(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        return (masking.entry(entry, self.mask) for entry in entries)

    def read_log(self, last: int | None, around: Entry | None = None) -> None:
        self.log = self.masked(self._stretch(last, around, with_asides=True))

    def read_conversation(self, last: int | None, around: Entry | None, *, with_asides: bool) -> None:
        """`last` counts only what is printed."""
        current = None
        with self._past_damage("the latest checkpoint"):
            current = self.tool.view.current(self.handle, self.branch)
        ids = [entry and entry.id for entry, _ in current or ()]
        if current is None or (around and around.id not in ids):
            entries = self.masked(self._stretch(last, around, with_asides=with_asides))
            self.records = ((entry, entry.data) for entry in entries)
            return
        last = len(current) if last is None else last
        start = max(0, ids.index(around.id) - last // 2 if around else len(current) - last)
        chosen = current[start : start + max(last, bool(around))]
        self.records = ((entry and masking.entry(entry, self.mask), self.mask.value(value)) for entry, value in chosen)
        self.earlier, self.later, self.is_current = start, len(current) - start - len(chosen), True

    def read_state(self) -> None:
        """If the session's tool has a latest state, that stands for its pages."""
        with self._past_damage("the latest checkpoint"):
            state = self.tool.layout.state(self.handle)
            if state and self.is_current:
                self.state = state._replace(pages=[name for name in state.pages if name != state.conversation])
            elif state and (state.conversation is None or self.handle.count()):
                self.state = state

    def _stretch(self, last: int | None, around: Entry | None, *, with_asides: bool) -> Iterator[Entry]:
        session, branch = self.handle, self.branch
        self.earlier = self.later = 0
        if last is None:
            return self.entries(session, branch, None)
        if around is None:
            last = last if with_asides else max(last, self._span(last, False, reverse=True)[0])
            with self._past_damage("the log"):
                self.earlier = max(0, session.count(branch) - last)
            return self.entries(session, branch, last)
        before, first = self._span(last // 2, with_asides, before=around.id, reverse=True)
        after, _ = self._span((last - 1) // 2, with_asides, after=around.id)
        depth = runs.depth_of(self._db._core.read(lambda tx: session._finder.find(tx, around.id)))
        self.earlier, self.later = depth - before - 1, session.count(branch) - depth - after
        return itertools.islice(session.entries(branch, after=(first or around).parent), before + 1 + after)

    def _span(self, wanted: int, with_asides: bool, **where: Any) -> tuple[int, Entry | None]:
        """How many entries it takes to print so many, and the furthest of them."""
        view, said, count, entry = self.tool.view(), 0, 0, None
        with contextlib.suppress(CorruptError):  # which is reported when they are printed
            found = self.handle.entries(self.branch, **where)
            for entry in itertools.islice(found, min(max(wanted, 0) * _MOST_ASIDES, 2**62)):
                count += 1
                if (said := said + (with_asides or not view.see(entry.data, entry.kind).is_aside)) == wanted:
                    break
        return count, entry

    def read_pages(self, spool: IO[bytes], most: int | None = None, form: Callable[[Any], Any] | None = None) -> None:
        """They wait in `spool` to be printed, each value in that form. A damaged one has only its name."""

        def work(tx: Transaction) -> int:
            count = 0
            for row in itertools.islice(self._page_rows(tx), most):
                pickle.dump(self._page_record(row, form), spool)
                count += 1
            return count

        count = self._db._core.read(work)
        spool.seek(0)
        self.page_records = (pickle.load(spool) for _ in range(count))
        if count == most:
            self.pages_left_out = len(self.state.pages if self.state else self.handle.pages) - count

    def _page_rows(self, tx: Transaction) -> Iterator[PageRow]:
        key = self.handle._row.key
        if self.state:
            return (pages.find(tx, key, name) or PageRow(name, None, 0) for name in self.state.pages)
        return walk.pages_of(tx, key, past_damage=True)

    def _page_record(self, row: PageRow, form: Callable[[Any], Any] | None) -> dict[str, Any]:
        try:
            arguments.page_name(row.name)
            value = self.mask.value(values.decode(row.stored))
        except ValueError:
            self._damaged.append(f"page {row.name!r}")
            return {"name": self.mask.value(row.name), "value": None, "revision": None, "encoding": None}
        encoding = reading.encoding(value)
        return {
            "name": self.mask.text(row.name),
            "value": form(value) if form else value,
            "revision": row.revision,
            "encoding": encoding,
        }
