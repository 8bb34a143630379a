"""Waiting for others' writes. Nothing announces a write, which would cost the writer, so waiting is polling.

`Waiter` and `Follower` each look once and never sleep, so that threads and asyncio tasks can share them.
"""

import math
import time
from collections.abc import Iterator, Sequence

from sessiondb import arguments
from sessiondb.core.handle import Handle
from sessiondb.core.history import reading, tree
from sessiondb.core.history.finding import Finder
from sessiondb.engine import Engine, Transaction
from sessiondb.errors import ConflictError, InvalidInputError, SessionDBError
from sessiondb.records import Entry
from sessiondb.rows import revisions, sessions
from sessiondb.rows.runs import run_of
from sessiondb.system import callers

# A write waits for half of it at the median.
POLL_INTERVAL = 0.08


class Watcher:
    """One call of `wait` or `follow`: its session, its timeout, and the revision that it last saw."""

    def __init__(self, handle: Handle, timeout: float | None) -> None:
        self._handle, self._engine, self.key = handle, handle._core.engine, handle._key
        self._timeout = math.inf if timeout is None or timeout == math.inf else arguments.seconds(timeout, "timeout")
        self.revision = sessions.NEVER_STORED
        self.restart_timeout()

    def restart_timeout(self) -> None:
        self.deadline = time.monotonic() + self._timeout

    def is_overdue(self) -> bool:
        return not callers.next_wait(self.deadline)

    def sleep(self) -> None:
        """Until the session has moved on from `revision` or has gone, or until the deadline."""
        self._require_outside_transaction()
        while left := callers.next_wait(self.deadline):
            time.sleep(min(left, POLL_INTERVAL))
            if with_news(self._engine, [self]):
                return

    def _require_outside_transaction(self) -> None:
        if self._engine.in_block() or self._engine.is_writing():
            raise inside_transaction()


class Waiter(Watcher):
    """Looks for writes that a handle does not know of."""

    def __init__(self, handle: Handle, timeout: float | None) -> None:
        super().__init__(handle, timeout)
        self._times_behind = handle._times_behind

    def refresh_if_behind(self) -> bool:
        self._require_outside_transaction()
        handle = self._handle
        self.revision = handle._read(lambda tx: revisions.of_session(tx, self.key))
        # Another waiter on this handle may have refreshed it first.
        if handle._is_behind(self.revision) or handle._times_behind != self._times_behind:
            handle.refresh()
            return True
        return False


class Follower(Watcher):
    """Looks for the entries of a branch that it has not yet given."""

    def __init__(self, handle: Handle, branch: str, after: str | None, timeout: float | None) -> None:
        super().__init__(handle, timeout)
        self._branch, self._after = arguments.id(branch, "branch name"), arguments.optional_id(after, "after")
        # The last key given of each run. That says all: what comes before a given entry was given too, and no key is
        # ever used again. So it does not matter what has since been rewound or pruned.
        self._given: dict[int, int] = {}

    def start(self) -> None:
        """Count the path to `after` as given, whether or not it is still on the branch."""

        def work(tx: Transaction) -> None:
            if self._after is not None:
                key = Finder(self.key).find(tx, self._after)
                if key is None:
                    raise reading.no_entry(self._handle._name, self._after)
                self._given = {run_of(high): high for _, high in tree.reach(tx, [key])}

        self._require_outside_transaction()
        self._handle._read(work)

    def new_entries(self) -> Iterator[Entry]:
        """Up to the tip that the branch has now."""
        while True:
            self._require_outside_transaction()
            reader = reading.Remainder(self._handle._read, self.key, self._handle._name, self._branch, self._given)
            try:
                yield from reader.stream()
            except ConflictError:  # the rest was rewound, trimmed and pruned, so there is a new path to read
                continue
            self.revision = reader.revision
            return


def with_news(engine: Engine, watchers: Sequence[Watcher]) -> list[Watcher]:
    """One poll: those whose session has moved on or gone. If it fails, all: each then looks, and meets the error."""
    try:
        stored = revisions.peek(engine, {watcher.key for watcher in watchers})
    except SessionDBError:
        stored = {}
    return [watcher for watcher in watchers if stored.get(watcher.key) != watcher.revision]


def wait(waiter: Waiter) -> bool:
    while True:
        is_last_look = waiter.is_overdue()
        if waiter.refresh_if_behind():
            return True
        if is_last_look:
            return False
        waiter.sleep()


def follow(follower: Follower) -> Iterator[Entry]:
    follower.restart_timeout()
    while True:
        is_last_look = follower.is_overdue()
        for entry in follower.new_entries():
            yield entry
            follower.restart_timeout()
            is_last_look = False
        if is_last_look:
            return
        follower.sleep()


def inside_transaction() -> InvalidInputError:
    return InvalidInputError(
        "a transaction or snapshot sees no new writes, so it cannot wait for one; call wait() or follow() outside it"
    )
