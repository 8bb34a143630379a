"""A Mac's kernel, faked over this machine's real processes.

As in XNU, a start time is fixed at fork, and the boot time moves when the clock is set.
"""

import ast
import ctypes
import socket
import struct
from pathlib import Path
from zlib import crc32

import psutil

from sessiondb import ProcessId
from sessiondb.process import identity, macos

BOOTED = 1_700_000_000.0


class Mac:
    def __init__(self, monkeypatch):
        self.name, self.machine, self.session, self.booted = "laptop.local", bytes(range(16)), "B00T-1", BOOTED
        self._first_seen = {}
        monkeypatch.setattr(identity, "platform", macos)
        monkeypatch.setattr(macos, "_libc", lambda: self)
        monkeypatch.setattr(macos, "_machine_id", macos._machine_id.__wrapped__)
        monkeypatch.setattr(socket, "gethostname", lambda: self.name)
        monkeypatch.setattr(psutil, "boot_time", lambda: self.booted)

    def step_clock(self, seconds):
        self.booted += seconds

    def reboot(self):
        self.session, self.booted = "B00T-2", self.booted + 86_400

    def start_of(self, pid):
        return self._first_seen.setdefault(pid, self.booted + 60.25)

    def reuse(self, pid):
        self._first_seen[pid] += 30

    def as_first_released(self, pid, *, recorder_saw_boot=None):
        """What the first release stored: psutil's start time, which depends on the boot time its caller first saw."""
        source = ast.parse((Path(psutil.__file__).parent / "_psosx.py").read_text(encoding="utf-8"))
        [adjust] = [node for node in source.body if getattr(node, "name", "") == "adjust_proc_create_time"]
        names = {"boot_time": psutil.boot_time, "INIT_BOOT_TIME": recorder_saw_boot or self.booted, "debug": id}
        exec(compile(ast.Module([adjust], []), "_psosx.py", "exec"), names)
        started = round(names[adjust.name](self.start_of(pid)) * 1000)
        host = f"{self.name}/{crc32(self.machine.hex().encode()):08x}"
        return ProcessId(pid, started, str(round(self.booted * 1000)), "darwin", host)

    def sysctl(self, name, length, record, size, *_):
        assert list(name)[: length - 1] == [1, 14, 1]  # CTL_KERN, KERN_PROC, KERN_PROC_PID
        pid = name[3]
        try:
            is_zombie = psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            size.contents.value = 0
            return 0
        seconds, fraction = divmod(self.start_of(pid), 1)
        struct.pack_into("qi", record, 0, int(seconds), round(fraction * 1e6))  # kp_proc.p_starttime
        struct.pack_into("b", record, 36, 5 if is_zombie else 2)  # kp_proc.p_stat
        struct.pack_into("i", record, 40, pid)  # kp_proc.p_pid
        size.contents.value = 648  # sizeof(struct kinfo_proc)
        return 0

    def sysctlbyname(self, name, value, *_):
        assert name == b"kern.bootsessionuuid"
        value.value = self.session.encode()
        return 0

    def gethostuuid(self, uuid, _):
        ctypes.memmove(uuid, self.machine, 16)
        return 0
