"""Kernel locks on files, a module a system. They end with the process, however it ends."""

import sys

if sys.platform == "win32":
    from sessiondb.system.file_locks.windows import lock, try_lock, unlock
else:
    from sessiondb.system.file_locks.posix import lock, try_lock, unlock

__all__ = ["lock", "try_lock", "unlock"]
