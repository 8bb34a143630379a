"""Processes on macOS, Windows and the rest, through psutil.

Start times here follow the wall clock, so they move when it is stepped. The boot time moves with them, and
is recorded to tell a stepped clock from a reused pid.
"""

import functools
import os
import sys

from sessiondb.process.liveness import Context, Liveness, host_identity, is_absent

# Boot times are derived from the clock and the uptime, and vary by about a second.
_JITTER_MS = 2000


def context() -> Context:
    import psutil

    return Context(str(round(psutil.boot_time() * 1000)), sys.platform, _host())


def started(pid: int) -> int | None:
    import psutil

    try:
        return round(psutil.Process(pid).create_time() * 1000)
    except (psutil.Error, OSError):
        if _is_absent(pid):
            raise ProcessLookupError from None
        return None


def liveness(pid: int, started: int, recorded: Context) -> Liveness:
    import psutil

    here = context()
    if (recorded.host, recorded.namespace) != (here.host, here.namespace):
        return Liveness.UNKNOWN
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1:
            return Liveness.DEAD
        moved = abs(round(process.create_time() * 1000) - started)
    except psutil.ZombieProcess:
        return Liveness.DEAD
    except (psutil.Error, OSError):  # psutil calls a process that it may not see missing
        return Liveness.DEAD if _is_absent(pid) else Liveness.UNKNOWN
    if moved == 0:
        return Liveness.ALIVE
    reused = moved > 2 * _JITTER_MS and _same_clock(recorded.boot, here.boot)
    return Liveness.DEAD if reused else Liveness.UNKNOWN


def signal(pid: int, started: int, recorded: Context, number: int) -> bool:
    import psutil

    try:
        process = psutil.Process(pid)  # it checks for a reused pid again when it sends
        if liveness(pid, started, recorded) is not Liveness.ALIVE:
            return False
        if number:  # on Windows 0 is Ctrl-C, not a probe
            process.send_signal(number)
    except (psutil.Error, OSError, ValueError):
        return False
    return True


def _same_clock(boot: str | None, other: str | None) -> bool:
    try:
        return abs(int(boot or "") - int(other or "")) <= _JITTER_MS
    except ValueError:
        return False


def _is_absent(pid: int) -> bool:
    import psutil

    return not psutil.pid_exists(pid) if os.name == "nt" else is_absent(pid)


@functools.cache
def _host() -> str:
    import socket

    if sys.platform == "darwin":
        from sessiondb.process.macos import machine_id
    elif sys.platform == "win32":
        from sessiondb.process.windows import machine_id
    else:
        machine_id = str
    return host_identity(socket.gethostname(), machine_id())
