"""Processes on Windows, and on systems that have no module of their own, through psutil.

No boot is recorded, since the boot time that psutil gives differs from one process to the next. On Windows a start
time never moves, and is enough. Elsewhere a step of the clock may move it, so another one proves nothing.
"""

import contextlib
import functools
import sys

from sessiondb.process.liveness import ANY_BOOT, NEVER_STARTED, Context, Liveness, host_identity, is_absent

_WINDOWS = sys.platform == "win32"


def context() -> Context:
    return Context(ANY_BOOT, sys.platform, _host())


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
        if not _WINDOWS and process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1:
            return Liveness.DEAD
        if round(process.create_time() * 1000) == started:
            return Liveness.DEAD if _is_absent(pid) else Liveness.ALIVE  # a handle keeps an ended one readable
    except psutil.ZombieProcess:
        return Liveness.DEAD
    except (psutil.Error, OSError):  # psutil calls a process that it may not see missing
        return Liveness.DEAD if _is_absent(pid) else Liveness.UNKNOWN
    return Liveness.DEAD if _WINDOWS or started == NEVER_STARTED else Liveness.UNKNOWN


def signal(pid: int, started: int, recorded: Context, number: int) -> bool:
    import signal

    import psutil

    # Windows can only end a process. Its Ctrl-C, which is 0 too, and its Ctrl-Break go to a whole console.
    if _WINDOWS and (isinstance(number, signal.Signals) or number) and number != signal.SIGTERM:
        return False
    try:
        process = psutil.Process(pid)  # it checks for a reused pid again when it sends
        if liveness(pid, started, recorded) is not Liveness.ALIVE:
            return False
        if number:
            process.send_signal(number)
    except (psutil.Error, OSError, ValueError):
        return False
    return True


def _is_absent(pid: int) -> bool:
    import psutil

    return not psutil.pid_exists(pid) if _WINDOWS else is_absent(pid)


@functools.cache
def _host() -> str:
    import socket

    return host_identity(socket.gethostname(), _machine_id())


def _machine_id() -> str:
    if sys.platform == "win32":
        import winreg

        name, access = r"SOFTWARE\Microsoft\Cryptography", winreg.KEY_READ | winreg.KEY_WOW64_64KEY
        with contextlib.suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, name, 0, access) as key:
            return str(winreg.QueryValueEx(key, "MachineGuid")[0])
    return ""
