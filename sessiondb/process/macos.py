"""What psutil does not tell about a Mac."""

import ctypes


def machine_id() -> str:
    uuid = ctypes.create_string_buffer(16)
    one_second = (ctypes.c_long * 2)(1, 0)  # struct timespec
    return uuid.raw.hex() if ctypes.CDLL(None).gethostuuid(uuid, one_second) == 0 else ""
