"""Processes on macOS, from sysctl.

The kernel fixes a start time at fork. psutil shifts it when the clock is stepped, by an amount that depends on who
asks, so it is not used for that. The host's name follows the network, so it is left out too.
"""

import ctypes
import functools
import hashlib
import os
import socket
import struct
from typing import NamedTuple

from sessiondb.process.liveness import NEVER_STARTED, Context, Liveness, host_identity, is_absent

_KERN_PROC_PID = (1, 14, 1)
# Of struct kinfo_proc, on Intel and on Apple silicon: the start's seconds and microseconds, the state, and the pid.
_PROCESS = struct.Struct("=qi24xb3xi604x")
_ZOMBIE = 5
_SAME_BOOT_MS = 2000


class _Process(NamedTuple):
    """What we use of the kernel's record."""

    started: int
    exited: bool


def context() -> Context:
    machine = _machine_id()
    host = f"mac/{hashlib.sha256(machine.encode()).hexdigest()[:16]}" if machine else _named_host()
    return Context(_boot_session(), "darwin", host)


def started(pid: int) -> int | None:
    if process := _process(pid):
        return process.started
    if is_absent(pid):
        raise ProcessLookupError
    return None


def liveness(pid: int, started: int, recorded: Context) -> Liveness:
    here = context()
    is_exact = not (recorded.boot or "").isdecimal()  # a number is a boot time, and came with psutil's start time
    if recorded.namespace != here.namespace or here.boot is None:
        return Liveness.UNKNOWN
    if not (recorded.host == here.host if is_exact else _is_this_host_by_name(recorded)):
        return Liveness.UNKNOWN
    if is_exact and recorded.boot != here.boot:
        # Copies of a virtual machine share its id, so what began after our boot may be running on another.
        return Liveness.DEAD if _machine_id() and started < _boot_time() else Liveness.UNKNOWN
    process = _process(pid)
    if process is None:
        return Liveness.DEAD if is_absent(pid) else Liveness.UNKNOWN
    if process.exited or started == NEVER_STARTED:
        return Liveness.DEAD
    if process.started == started:
        return Liveness.ALIVE
    return Liveness.DEAD if is_exact else Liveness.UNKNOWN


def signal(pid: int, started: int, recorded: Context, number: int) -> bool:
    if liveness(pid, started, recorded) is not Liveness.ALIVE:
        return False
    try:
        os.kill(pid, number)
    except OSError:
        return False
    return True


def _is_this_host_by_name(recorded: Context) -> bool:
    """For what earlier releases stored. If the name has changed since, the machine's id and boot time must agree."""
    if recorded.host == (host := _named_host()):
        return True
    same_id = bool(_machine_id()) and (recorded.host or "").endswith(host[host.rfind("/") :])
    return same_id and abs(int(recorded.boot or 0) - _boot_time()) <= _SAME_BOOT_MS


def _named_host() -> str:
    return host_identity(socket.gethostname(), _machine_id())


def _boot_time() -> int:
    import psutil

    return round(psutil.boot_time() * 1000)


def _process(pid: int) -> _Process | None:
    name = (ctypes.c_int * 4)(*_KERN_PROC_PID, pid)
    record, size = ctypes.create_string_buffer(_PROCESS.size), ctypes.c_size_t(_PROCESS.size)
    if _libc().sysctl(name, len(name), record, ctypes.pointer(size), None, ctypes.c_size_t(0)):
        return None
    seconds, microseconds, state, its_pid = _PROCESS.unpack(record.raw)
    if size.value != _PROCESS.size or its_pid != pid:  # there is none, or the record is not laid out as we think
        return None
    return _Process(round((seconds + microseconds / 1e6) * 1000), exited=state == _ZOMBIE)


def _boot_session() -> str | None:
    uuid, size = ctypes.create_string_buffer(64), ctypes.c_size_t(64)
    failed = _libc().sysctlbyname(b"kern.bootsessionuuid", uuid, ctypes.pointer(size), None, ctypes.c_size_t(0))
    return None if failed else uuid.value.decode() or None


@functools.cache
def _machine_id() -> str:
    uuid = ctypes.create_string_buffer(16)
    one_second = (ctypes.c_long * 2)(1, 0)  # struct timespec
    return uuid.raw.hex() if _libc().gethostuuid(uuid, one_second) == 0 else ""


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)
