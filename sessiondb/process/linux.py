"""Processes on Linux, from /proc. Start times are ticks since boot, which no clock step moves."""

import contextlib
import os
import sys
from typing import NamedTuple

from sessiondb.process.liveness import Context, Liveness, host_identity, is_absent

assert sys.platform == "linux"


class _Stat(NamedTuple):
    """What we use of /proc/PID/stat."""

    started: int
    exited: bool


_context: Context | None = None


def context() -> Context:
    global _context
    if _context is not None:
        return _context
    found = Context(
        _read("/proc/sys/kernel/random/boot_id") or None,
        _namespaces() if _proc_is_ours() else None,
        host_identity(os.uname().nodename, _read("/etc/machine-id") or _read("/var/lib/dbus/machine-id")),
    )
    if all(found):  # a part may be missing only for now, as when descriptors have run out
        _context = found
    return found


def _forget_context() -> None:
    global _context
    _context = None


os.register_at_fork(after_in_child=_forget_context)  # a child may be born into other namespaces


def started(pid: int) -> int | None:
    stat = _stat(pid) if context().namespace else None
    if stat is None:
        if is_absent(pid):
            raise ProcessLookupError
        return None
    if _status(str(pid), "Tgid") not in ([str(pid)], []):
        raise ProcessLookupError  # a thread, whose end would pass for the end of its process
    return stat.started


def liveness(pid: int, started: int, recorded: Context) -> Liveness:
    here = context()
    if recorded.host != here.host or here.boot is None:
        return Liveness.UNKNOWN
    if recorded.boot != here.boot:
        # Without a machine id this could be another machine of the same name.
        return Liveness.DEAD if here.host and "/" in here.host else Liveness.UNKNOWN
    if recorded.namespace != here.namespace:
        return Liveness.UNKNOWN  # from another pid namespace a live pid looks absent
    stat = _stat(pid)
    if stat is None:  # hidepid hides other users' processes
        return Liveness.DEAD if is_absent(pid) else Liveness.UNKNOWN
    return Liveness.DEAD if stat.exited or stat.started != started else Liveness.ALIVE


def signal(pid: int, started: int, recorded: Context, number: int) -> bool:
    import signal

    # Opened before the check, a pidfd keeps meaning that process even if the pid is then reused.
    # Some builds of Python lack the functions, and some kernels and sandboxes refuse them.
    pidfd = None
    if hasattr(os, "pidfd_open") and hasattr(signal, "pidfd_send_signal"):
        with contextlib.suppress(OSError):
            pidfd = os.pidfd_open(pid)
    try:
        if liveness(pid, started, recorded) is not Liveness.ALIVE:
            return False
        if pidfd is None:
            os.kill(pid, number)
        else:
            signal.pidfd_send_signal(pidfd, number)
    except OSError:
        return False
    finally:
        if pidfd is not None:
            os.close(pidfd)
    return True


def _stat(pid: int) -> _Stat | None:
    # The name in brackets may itself hold spaces and brackets.
    fields = _read(f"/proc/{pid}/stat").rpartition(")")[2].split()
    if len(fields) < 20:
        return None
    state, threads, ticks = fields[0], int(fields[17]), int(fields[19])
    # A leader that has exited shows as a zombie while its other threads run on.
    return _Stat(ticks, exited=state in ("Z", "X") and threads <= 1)


def _proc_is_ours() -> bool:
    """A /proc mounted in another pid namespace describes other processes under our pids."""
    return _status("self", "NSpid") == [str(os.getpid())]


def _namespaces() -> str | None:
    """Pids hold within a pid namespace, and start ticks within a time namespace."""
    try:
        names = os.readlink("/proc/self/ns/pid")
    except OSError:
        return None
    with contextlib.suppress(FileNotFoundError):  # before Linux 5.6
        names += " " + os.readlink("/proc/self/ns/time")
    return names


def _status(process: str, field: str) -> list[str]:
    return _read(f"/proc/{process}/status").partition(f"\n{field}:")[2].partition("\n")[0].split()


def _read(path: str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode("latin-1").strip()
    except OSError:
        return ""
