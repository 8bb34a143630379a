"""Tells the store's own files, which no import may read and no export may write."""

import os
import re

from sessiondb.store import Store

_SUFFIXES = (
    "",
    "-wal",
    "-shm",
    "-journal",
    "-gate",
    "-queue",
    "-presence",
    "-files",
    "-creating.partial",
    "-backup.partial",
)
_MIGRATION_BACKUP = r"\..+\.backup"


def belongs_to_store(db: Store, path: str) -> bool:
    """Such a file must not even be opened: closing it would drop this process's locks on it."""
    if not os.path.isabs(db.location):  # in memory, or on a server
        return False
    (store_folder, store_name), (folder, name) = os.path.split(db.location), os.path.split(os.path.realpath(path))
    # By name, since some exist only now and then; and some file systems ignore case.
    names = f"{re.escape(store_name)}({'|'.join(_SUFFIXES)}|{_MIGRATION_BACKUP})"
    if re.fullmatch(names, name, re.IGNORECASE) and _is_same(folder, store_folder):
        return True
    return os.path.exists(path) and any(_is_same(path, db.location + suffix) for suffix in _SUFFIXES)  # a hard link


def _is_same(path: str, other: str) -> bool:
    try:
        return os.path.samefile(path, other)
    except OSError:
        return False
