"""Whether a process lives, and what each platform's module must supply to tell."""

import enum
import os
from binascii import crc32
from typing import NamedTuple, Protocol

# No process has this start time, so one recorded with it stays dead when its pid is reused. Lower is invalid.
NEVER_STARTED = -1
ANY_BOOT = "any"  # recorded where the system gives a boot no id


class Liveness(enum.Enum):
    """DEAD and ALIVE need proof. Everything else is UNKNOWN, and what is UNKNOWN is kept."""

    ALIVE = "alive"
    DEAD = "dead"
    UNKNOWN = "unknown"


class Context(NamedTuple):
    """The boot, namespace and host within which a pid and a start time identify a process."""

    boot: str | None
    namespace: str | None
    host: str | None


class Platform(Protocol):
    """The functions of `linux`, `macos` and `portable`."""

    def context(self) -> Context: ...

    def started(self, pid: int) -> int | None:
        """None if it cannot be read. Raises ProcessLookupError if there is no such process."""

    def liveness(self, pid: int, started: int, recorded: Context) -> Liveness: ...

    def signal(self, pid: int, started: int, recorded: Context, number: int) -> bool: ...


def host_identity(name: str, machine_id: str) -> str:
    """Host names repeat, so a digest of the machine's id is added; the id itself is confidential."""
    name = ascii(name)[1:-1]
    return f"{name}/{crc32(machine_id.encode()):08x}" if machine_id else name


def is_absent(pid: int) -> bool:
    """For POSIX. Only ESRCH proves absence: EPERM means the process exists under another user."""
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
