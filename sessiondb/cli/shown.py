"""Reads what `show` prints of a session, in memory that does not grow with the session."""

import contextlib
import itertools
import pickle
from collections.abc import Callable, Iterator
from typing import IO, Any

from sessiondb import CorruptError, Entry, Session, Store, arguments, values
from sessiondb.cli import reading, threads
from sessiondb.cli.asides import Asides
from sessiondb.cli.threads import Thread
from sessiondb.core import walk
from sessiondb.engine import Transaction
from sessiondb.rows import pages
from sessiondb.rows.pages import PageRow

_MOST_ASIDES = 50  # to each message


class Shown(reading.Reader):
    """One session and one of its branches. Make it and call its `read` methods inside one snapshot."""

    def __init__(self, db: Store, session: Session, branch: str) -> None:
        super().__init__(db)
        self.handle, self.branch = session, branch
        self.fields = {**self.session(session), "claim": self.claims(session.scope).get((session.scope, session.id))}
        self.branches = session.branches()
        self.log: Iterator[Entry] = iter(())
        self.thread: Thread | None = None
        self.earlier = 0  # the entries, or a thread's messages, that `--last` leaves out
        self.page_records: Iterator[dict[str, Any]] = iter(())
        self.pages_left_out = 0

    def read_log(self, last: int | None) -> None:
        self.log = self.entries(self.handle, self.branch, last)
        if last is not None:
            with self._past_damage("the log"):
                self.earlier = max(0, self.handle.count(self.branch) - last)

    def entries_for(self, last: int) -> int:
        """How many entries it takes to print the last so many that are no asides."""
        asides, said, count = Asides(), 0, 0
        with contextlib.suppress(CorruptError):  # which is reported when they are printed
            for entry in self.handle.entries(self.branch, last=min(last * _MOST_ASIDES, 2**62), reverse=True):
                count += 1
                if (said := said + (not asides.is_aside(entry.data))) == last:
                    break
        return max(count, last)

    def read_thread(self, last: int | None) -> None:
        """If the session is a LangGraph thread, its latest state stands for its pages."""
        with self._past_damage("the latest checkpoint"):
            self.thread = threads.latest(self.handle)
        if self.thread and self.thread.messages and last is not None:
            self.earlier = max(0, len(self.thread.messages) - last)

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
            self.pages_left_out = len(self.thread.other_pages if self.thread else self.handle.pages) - count

    def _page_rows(self, tx: Transaction) -> Iterator[PageRow]:
        key = self.handle._row.key
        if self.thread:
            return (pages.find(tx, key, name) or PageRow(name, None, 0) for name in self.thread.other_pages)
        return walk.pages_of(tx, key, past_damage=True)

    def _page_record(self, row: PageRow, form: Callable[[Any], Any] | None) -> dict[str, Any]:
        try:
            arguments.page_name(row.name)
            value = values.decode(row.stored)
        except ValueError:
            self._damaged.append(f"page {row.name!r}")
            return {"name": row.name, "value": None, "revision": None, "encoding": None}
        encoding = reading.encoding(value)
        return {
            "name": row.name,
            "value": form(value) if form else value,
            "revision": row.revision,
            "encoding": encoding,
        }
