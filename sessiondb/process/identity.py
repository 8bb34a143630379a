"""`ProcessId`: enough about a process to tell it from every other that has had its pid."""

import os
import sys
from dataclasses import dataclass

from sessiondb.errors import InvalidInputError, NotFoundError
from sessiondb.process.liveness import ANY_BOOT, NEVER_STARTED, Context, Liveness, Platform

if sys.platform == "linux":
    from sessiondb.process import linux as _native
elif sys.platform == "darwin":
    from sessiondb.process import macos as _native
else:
    from sessiondb.process import portable as _native

platform: Platform = _native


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
            return cls(pid, platform.started(pid), *platform.context())
        except ProcessLookupError:
            raise NotFoundError(f"there is no process {pid}; it may have exited already") from None

    @classmethod
    def current(cls) -> "ProcessId":
        return cls.of(os.getpid())

    def liveness(self) -> Liveness:
        """Ask the local kernel about this process. Nothing goes over the network."""
        identity = self._if_complete()
        return platform.liveness(*identity) if identity else Liveness.UNKNOWN

    def signal(self, sig: int) -> bool:
        """Send `sig` only if the pid is provably still this process. Returns whether it was sent."""
        import signal

        if isinstance(sig, bool) or not isinstance(sig, int) or not 0 <= sig < signal.NSIG:
            raise InvalidInputError("sig must be a signal number, such as signal.SIGTERM")
        identity = self._if_complete()
        return platform.signal(*identity, sig) if identity else False

    def _if_complete(self) -> tuple[int, int, Context] | None:
        context = Context(self.boot, self.namespace, self.host)
        complete = all(isinstance(field, str) and field and "\0" not in field for field in context)
        if complete and _is_possible(self.pid) and isinstance(self.started, int) and self.started >= NEVER_STARTED:
            return self.pid, self.started, context
        return None


class SharedProcessId(ProcessId):
    """A `ProcessId` from a store that machines share. It equals the plain one, and is judged more strictly.

    Copies of one image have the same host name and machine id, so another boot may be another machine's.
    """

    def liveness(self) -> Liveness:
        verdict = super().liveness()
        if verdict is not Liveness.DEAD or self.started == NEVER_STARTED:
            return verdict
        is_of_this_boot = self.boot != ANY_BOOT and self.boot == platform.context().boot
        return verdict if is_of_this_boot else Liveness.UNKNOWN

    def __eq__(self, other: object) -> bool:
        return vars(self) == vars(other) if isinstance(other, ProcessId) else NotImplemented

    __hash__ = ProcessId.__hash__

    def __repr__(self) -> str:
        return repr(ProcessId(**vars(self)))


class Judge:
    """A cache of processes' liveness, for one pass over many rows."""

    _MAX_CACHED = 4096

    def __init__(self) -> None:
        self._verdicts: dict[ProcessId, Liveness] = {}

    def liveness(self, process: ProcessId) -> Liveness:
        verdict = self._verdicts.get(process)
        if verdict is None:
            if len(self._verdicts) >= self._MAX_CACHED:
                self._verdicts.clear()
            verdict = self._verdicts[process] = process.liveness()
        return verdict

    def is_dead(self, process: ProcessId | None) -> bool:
        return process is not None and self.liveness(process) is Liveness.DEAD


def _is_possible(pid: object) -> bool:
    # To kill(), 0 and below mean a process group, and 2**31 and above overflow.
    return isinstance(pid, int) and not isinstance(pid, bool) and 0 < pid < 2**31
