"""Locks on a file's first byte on Windows. They are mandatory: nobody else can read or write that byte."""

import ctypes
import msvcrt
import sys
from ctypes import wintypes

assert sys.platform == "win32"

_FAIL_IMMEDIATELY, _EXCLUSIVE = 1, 2
_ERROR_LOCK_VIOLATION, _ERROR_NOT_LOCKED = 33, 158

_Overlapped = ctypes.c_uint64 * 4  # all zero: offset 0, no event
_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.LockFileEx.argtypes = [wintypes.HANDLE, *[wintypes.DWORD] * 4, wintypes.LPVOID]
_kernel.UnlockFileEx.argtypes = [wintypes.HANDLE, *[wintypes.DWORD] * 3, wintypes.LPVOID]


def try_lock(fd: int) -> bool:
    result = _kernel.LockFileEx(msvcrt.get_osfhandle(fd), _EXCLUSIVE | _FAIL_IMMEDIATELY, 0, 1, 0, _Overlapped())
    return _succeeded(result, _ERROR_LOCK_VIOLATION)


def unlock(fd: int) -> None:
    """Harmless if not locked."""
    result = _kernel.UnlockFileEx(msvcrt.get_osfhandle(fd), 0, 1, 0, _Overlapped())
    _succeeded(result, _ERROR_NOT_LOCKED, _ERROR_LOCK_VIOLATION)  # the second is what Wine says


def _succeeded(result: int, *expected: int) -> bool:
    if not result and (code := ctypes.get_last_error()) not in expected:
        raise ctypes.WinError(code)
    return bool(result)
