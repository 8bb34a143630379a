"""A thread that does one of a store's chores."""

import contextlib
import threading
from collections.abc import Callable

from sessiondb.system import atfork, callers
from sessiondb.system.turns import Bell

# A cancelled wait ends far sooner. This bounds a statement on a server that has gone silent.
_STOPPING_PATIENCE = 1.0


class BackgroundThread(atfork.ForkAware):
    """Calls `step` when woken, and again after the seconds that it returns. It starts when it is first woken."""

    def __init__(self, name: str, step: Callable[[], float]) -> None:
        self._name, self._step = name, step
        self._bell = Bell()
        self._thread: threading.Thread | None = None
        self._errand: callers.Errand | None = None
        self._stopped = False
        super().__init__()

    def wake(self) -> None:
        """It takes no lock of ours, so a finalizer may call it."""
        if self._thread is None and not self._stopped:
            self._thread = threading.Thread(target=self._run, name=self._name, daemon=True)
            try:
                self._thread.start()
            except BaseException:
                self._thread = None  # if it did start, it ends by itself
                raise
        self._bell.ring()

    def stop(self) -> None:
        """Cancels its wait for a lock, and waits for it to end."""
        self._stopped = True
        if self._errand:
            self._errand.cancelled = True
        self._bell.ring()
        if thread := self._thread:
            with contextlib.suppress(RuntimeError):  # it is this thread, or is only just being started
                thread.join(_STOPPING_PATIENCE)

    def after_fork(self) -> None:
        self._thread = None

    def _run(self) -> None:
        errand = self._errand = callers.Errand(callers.this_thread())
        errand.asked_at = None
        while not self._stopped and self._thread is threading.current_thread():
            self._bell.wait(errand.run(self._step))
