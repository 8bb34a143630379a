"""`ProcessId`: enough about a process to tell it from every other that has had its pid."""

import os
import sys
from dataclasses import dataclass

from sessiondb.errors import InvalidInputError, NotFoundError
from sessiondb.process.liveness import Liveness, Place, System

if sys.platform == "linux":
    from sessiondb.process import linux as _native
else:
    from sessiondb.process import portable as _native

system: System = _native

# No process has this start time, so one recorded with it stays dead when its pid is given out again. Less is damage.
NEVER_STARTED = -1


@dataclass(frozen=True)
class ProcessId:
    """One process on one machine. Get one from `of` or `current`; with a field missing it is UNKNOWN."""

    pid: int
    started: int | None = None
    boot: str | None = None
    namespace: str | None = None
    host: str | None = None

    @classmethod
    def of(cls, pid: int) -> "ProcessId":
        """The process that has `pid` now. Raises `NotFoundError` if there is none."""
        if not _is_possible(pid):
            raise InvalidInputError("a pid must be a whole number from 1 to 2**31 - 1")
        try:
            return cls(pid, system.started(pid), *system.place())
        except ProcessLookupError:
            raise NotFoundError(f"there is no process {pid}; it may have exited already") from None

    @classmethod
    def current(cls) -> "ProcessId":
        return cls.of(os.getpid())

    def liveness(self) -> Liveness:
        """Ask the local kernel about this process. Nothing goes over the network."""
        evidence = self._evidence()
        return system.liveness(*evidence) if evidence else Liveness.UNKNOWN

    def signal(self, sig: int) -> bool:
        """Send `sig` only if the pid is provably still this process. Returns whether it was sent."""
        import signal

        if isinstance(sig, bool) or not isinstance(sig, int) or not 0 <= sig < signal.NSIG:
            raise InvalidInputError("sig must be a signal number, such as signal.SIGTERM")
        evidence = self._evidence()
        return system.signal(*evidence, sig) if evidence else False

    def _evidence(self) -> tuple[int, int, Place] | None:
        place = Place(self.boot, self.namespace, self.host)
        complete = all(isinstance(field, str) and field and "\0" not in field for field in place)
        if complete and _is_possible(self.pid) and isinstance(self.started, int) and self.started >= NEVER_STARTED:
            return self.pid, self.started, place
        return None


class Judge:
    """Asks about each process once, for one pass over many rows."""

    _MOST_REMEMBERED = 4096

    def __init__(self) -> None:
        self._verdicts: dict[ProcessId, Liveness] = {}

    def liveness(self, process: ProcessId) -> Liveness:
        verdict = self._verdicts.get(process)
        if verdict is None:
            if len(self._verdicts) >= self._MOST_REMEMBERED:
                self._verdicts.clear()
            verdict = self._verdicts[process] = process.liveness()
        return verdict

    def is_dead(self, process: ProcessId | None) -> bool:
        return process is not None and self.liveness(process) is Liveness.DEAD


def _is_possible(pid: object) -> bool:
    # To kill(), 0 and below mean a process group, and 2**31 and above overflow.
    return isinstance(pid, int) and not isinstance(pid, bool) and 0 < pid < 2**31
