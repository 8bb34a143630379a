"""Kernel locks on files, a module a system. They end with the process, however it ends."""

import sys

if sys.platform == "win32":
    from sessiondb.system.file_locks.windows import try_lock, unlock
else:
    from sessiondb.system.file_locks.posix import lock as lock
    from sessiondb.system.file_locks.posix import try_lock, unlock

__all__ = ["try_lock", "unlock"]
