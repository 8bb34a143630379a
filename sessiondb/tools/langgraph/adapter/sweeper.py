"""The thread that sweeps a store's expired items, with the methods that LangGraph's own stores have for it."""

import abc
import contextlib
import logging
import threading
from concurrent.futures import Future, InvalidStateError

from langgraph.store.base import BaseStore

from sessiondb import ClosedError

_USUAL_MINUTES = 5


class SweepingStore(BaseStore):
    """A store whose items may have a TTL."""

    supports_ttl = True
    _sweeper: tuple[threading.Thread, Future[None]] | None = None

    @abc.abstractmethod
    def sweep_ttl(self) -> int: ...

    def start_ttl_sweeper(self, sweep_interval_minutes: float | None = None) -> Future[None]:
        """Sweep from time to time, if the store was given `ttl`, until the result is cancelled or the store closed."""
        if self._sweeper and not self._sweeper[1].done():
            return self._sweeper[1]
        running: Future[None] = Future()
        if not self.ttl_config:
            running.set_result(None)
            return running
        minutes = sweep_interval_minutes or self.ttl_config.get("sweep_interval_minutes") or _USUAL_MINUTES
        thread = threading.Thread(
            target=self._sweep_every, args=(minutes * 60, running), name="ttl-sweeper", daemon=True
        )
        self._sweeper = thread, running
        thread.start()
        return running

    def stop_ttl_sweeper(self, timeout: float | None = None) -> bool:
        """False if a sweep is still under way after `timeout` seconds."""
        if self._sweeper is None:
            return True
        thread, running = self._sweeper
        _end(running)
        thread.join(timeout)
        return not thread.is_alive()

    def _sweep_every(self, seconds: float, running: Future[None]) -> None:
        ended = threading.Event()
        running.add_done_callback(lambda _: ended.set())
        while not ended.wait(seconds):
            try:
                self.sweep_ttl()
            except ClosedError:
                _end(running)
            except Exception as error:
                logging.getLogger("sessiondb").warning("expired items were not swept this time: %s", error)


def _end(running: Future[None]) -> None:
    with contextlib.suppress(InvalidStateError):
        running.set_result(None)
