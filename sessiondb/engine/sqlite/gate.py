"""The write gate: one writer of a file at a time, in turn, each with a deadline.

SQLite's own lock would do for exclusion, but its waiters poll, and some starve. And up to 3.51.2 it can lose
a commit that resets the WAL while another connection starts a checkpoint; so every commit and every checkpoint
runs inside the gate.

The gate is a lock on `<database>-gate`. On the way to it a writer holds the lock on `<database>-queue`, so one
that has just left cannot keep slipping in ahead of one that waits. Both names and this order are part of the format.
"""

import os
import sys
import threading
import time
import weakref

from sessiondb.engine.sqlite.pace import Pace
from sessiondb.system import atfork, callers, file_locks, files, threads
from sessiondb.system.interrupts import Mutex
from sessiondb.system.threads import FairLock, Wakeup

SUFFIX = "-gate"

# The queue only orders writers. If its holder is stopped, the others find the gate free by trying it now and then.
# That also cuts a running turn short, so a writer first waits twice as long as the queue last took.
_FIRST_BYPASS, _SLOWEST_BYPASS = 0.05, 0.4

_POLL = 0.002
_LAST_WAIT = 0.1  # for a waiter that is still in the queue when its gate is closed

_let_others_run = getattr(os, "sched_yield", lambda: time.sleep(0))
_writers_by_path: "weakref.WeakValueDictionary[str, FairLock]" = weakref.WeakValueDictionary()


class Gate(atfork.Hooks):
    """One store's way in. Call `leave` after every `enter`, whether that succeeded, ran out or was interrupted."""

    _waiter: "_Waiter | None" = None  # for `__del__`, which also runs if `__init__` was interrupted

    def __init__(self, database: str, pace: Pace, store: str | None = None) -> None:
        """If `database` is a side file, the lock files take the access of its `store`."""
        self._database, self._store = database, store or database
        self._files: _LockFiles | None = None
        self._mutex = Mutex()
        self._users: set[callers.Caller] = set()  # between `enter` and `leave`
        self._holder: callers.Caller | None = None  # the one of them whose turn it is in this process
        self.closed = False
        self._last_wait = 0.0  # the last one that went through the queue to its end
        self.pace = pace
        self.sync_has_failed = False  # in any process, as of entering; see wal.py
        with atfork.barrier:
            self.writers = _writers_by_path.setdefault(database, FairLock())  # this process's queue up here first
        super().__init__()

    def enter(self, caller: callers.Caller, deadline: float) -> bool:
        with self._mutex:
            self._users.add(caller)
        if not self.writers.acquire(caller, deadline):
            return False
        self._holder = caller
        try:
            while held := self._lock(deadline):
                if held.gate.is_current():  # else its lock excludes nobody
                    self.sync_has_failed = os.lseek(held.gate.fd, 0, os.SEEK_END) > 0
                    return True
                self._close_files()
        except OSError as error:
            raise files.failure(f"lock {self._database!r}", error) from error
        return False

    def leave(self, caller: callers.Caller) -> None:
        if self._holder is caller:
            self._unlock()
            self._holder = None
            self.pace.depart()
        self.writers.release(caller)
        self._users.discard(caller)
        if self.closed:
            self.close()

    def close(self) -> None:
        """From now on its files are open only while it is in use. Windows cannot delete a file that is open."""
        self.closed = True
        with self._mutex:
            if not self._users:
                self._close_files()

    def after_fork(self) -> None:
        self._files = self._waiter = self._holder = None
        self._mutex, self._users = Mutex(), set()

    def __del__(self) -> None:
        if self._waiter:
            self._waiter.stop()

    def _close_files(self) -> None:
        self._unlock()
        own, waiter, self._files, self._waiter = self._files, self._waiter, None, None
        if waiter:
            waiter.close()
        if own:
            own.close()

    def _lock(self, deadline: float) -> "_LockFiles | None":
        own = self._files = self._files or _LockFiles(self._database, self._store)
        if until := self.pace.arrive():
            while not (entered := file_locks.try_lock(own.gate.fd)) and time.monotonic() < min(until, deadline):
                _let_others_run()
            if entered:
                return own
        if own.try_in_turn():
            self.pace.enter(in_turn=True)
            return own
        held = self._poll(own, deadline) if self.closed else self._wait(own, deadline)
        self.pace.enter(in_turn=held is not own)
        return held

    def _poll(self, own: "_LockFiles", deadline: float) -> "_LockFiles | None":
        """Leaves no waiter behind, which would keep its files open for as long as another process has the gate."""
        while not file_locks.try_lock(own.gate.fd):
            if not callers.next_wait(deadline):
                return None
            time.sleep(_POLL)
        return own

    def _wait(self, own: "_LockFiles", deadline: float) -> "_LockFiles | None":
        interval = min(max(_FIRST_BYPASS, 2 * self._last_wait), _SLOWEST_BYPASS)
        since, self._last_wait = time.monotonic(), 0.0
        bypass_at = since + interval
        while left := callers.next_wait(deadline):
            waiter = self._waiter = self._waiter or _Waiter(_LockFiles(self._database, self._store))
            if waiter.wait(min(left, bypass_at - time.monotonic()), self.pace.head_start()):
                self._last_wait = time.monotonic() - since
                return waiter.files
            if time.monotonic() >= bypass_at:
                if file_locks.try_lock(own.gate.fd):
                    return own
                interval = min(interval * 2, _SLOWEST_BYPASS)
                bypass_at = time.monotonic() + interval
        return own if file_locks.try_lock(own.gate.fd) else None

    def _unlock(self) -> None:
        if self._waiter:
            self._waiter.withdraw()
        if self._files:
            self._files.unlock()


class _LockFiles:
    """Descriptors of the gate and of the queue."""

    def __init__(self, database: str, store: str) -> None:
        self.gate = files.SideFile(store, database.removeprefix(store) + SUFFIX)
        self.queue = files.SideFile(store, database.removeprefix(store) + "-queue")
        self._may_hold_queue = False

    def try_in_turn(self) -> bool:
        self._may_hold_queue = True
        entered = file_locks.try_lock(self.queue.fd) and file_locks.try_lock(self.gate.fd)
        file_locks.unlock(self.queue.fd)
        self._may_hold_queue = False
        return entered

    def unlock(self) -> None:
        if self._may_hold_queue:  # interrupted between the two locks
            file_locks.unlock(self.queue.fd)
        file_locks.unlock(self.gate.fd)

    def close(self) -> None:
        self.gate.close()
        self.queue.close()


class _Waiter:
    """A thread that blocks on the gate for another, as a kernel lock has no timeout and polling is slow.

    It has descriptors of its own, so a lock that arrives too late can be dropped without touching anyone else's.
    """

    def __init__(self, lock_files: _LockFiles) -> None:
        self.files = lock_files
        self._mutex = Mutex()
        self._asked, self._answered = Wakeup(), Wakeup()
        self._wanted = self._holding = self._stopped = False
        self._is_queued = False  # the thread is taking the locks, so their files must stay open
        self._head_start = 0.0
        self._error: OSError | None = None
        self._started_from = threading.get_native_id()
        self._thread = threading.Thread(target=self._run, name="sessiondb-gate", daemon=True)
        try:
            threads.start(self._thread.start)
        except RuntimeError:
            self._stopped = True  # no new threads, as at exit: the caller's own tries remain
        except BaseException:
            self.close()
            raise

    def wait(self, timeout: float, head_start: float) -> bool:
        """Once it has the gate it keeps the queue for `head_start` seconds, in which the others stay asleep."""
        if not self._wanted:
            self._head_start = head_start
            self._wanted = True
            self._asked.set()
        self._answered.wait(timeout)
        if self._error:
            error, self._error = self._error, None
            raise error
        return self._holding

    def withdraw(self) -> None:
        with self._mutex:
            self._wanted = False
            if self._holding:
                self.files.unlock()
                self._holding = False

    def stop(self) -> None:
        self._stopped = True
        self._asked.set()

    def close(self) -> None:
        """Nothing calls a thread back from a lock of the kernel. If it stays in one, its files close when it ends."""
        self.stop()
        if self._is_queued and self._thread is not threading.current_thread():
            self._thread.join(None if sys.platform == "win32" else _LAST_WAIT)
        with self._mutex:
            if not self._is_queued:
                self._leave_queue()
                self.files.close()

    def _run(self) -> None:
        while not self._stopped:
            self._asked.wait()
            with self._mutex:
                if self._holding or self._stopped or not self._wanted:
                    continue
                self._is_queued = True
            try:
                try:
                    self._lock(self.files.queue.fd)
                    self._take_gate()
                finally:
                    self._leave_queue()
            except OSError as error:
                self._error = error
                self._answered.set()

    def _leave_queue(self) -> None:
        with self._mutex:
            self._is_queued = False
            if self.files.queue.fd >= 0:
                file_locks.unlock(self.files.queue.fd)

    def _lock(self, fd: int) -> None:
        # Under gevent this thread is a greenlet. Blocking would stop all the others, the one with the deadline too.
        # On Windows it would keep the file open for as long as another process has the lock.
        if sys.platform != "win32" and threading.get_native_id() != self._started_from and not self._stopped:
            file_locks.lock(fd)
            return
        while not self._stopped and not file_locks.try_lock(fd):
            time.sleep(_POLL)

    def _take_gate(self) -> None:
        self._lock(self.files.gate.fd)
        with self._mutex:
            self._is_queued = False
            self._holding = self._wanted and not self._stopped
            if not self._holding:
                self.files.unlock()
                return
        self._answered.set()
        if self._head_start:
            time.sleep(self._head_start)
