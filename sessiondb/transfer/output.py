"""Where an export or a dump goes."""

import contextlib
import io
import os
import tempfile
from collections.abc import Iterator
from typing import BinaryIO, TypeAlias

from sessiondb import arguments
from sessiondb.engine.sqlite.store_files import StoreFiles
from sessiondb.errors import ExistsError, InvalidInputError
from sessiondb.store import Store
from sessiondb.system import files

Target: TypeAlias = str | os.PathLike[str] | BinaryIO


def require_outside_store(db: Store, target: Target) -> None:
    if isinstance(target, str | os.PathLike):
        StoreFiles(db.location).refuse(arguments.path(target, "target"))


def require_free(path: str, *, overwrite: bool) -> None:
    if os.path.lexists(path) and not overwrite:
        raise _exists(path)


@contextlib.contextmanager
def writing(target: Target, *, overwrite: bool, make_folders: bool = False) -> Iterator[BinaryIO]:
    """A stream as it is. A path gets a 0600 file that appears whole or not at all."""
    if not isinstance(target, str | os.PathLike):
        if isinstance(target, io.TextIOBase) or not hasattr(target, "write"):
            raise InvalidInputError(f"target must be a path or a binary stream, not {type(target).__name__}")
        with files.reporting("write the output"):
            yield target
        return
    path = os.path.abspath(arguments.path(target, "target"))
    require_free(path, overwrite=overwrite)
    # Renaming onto a device or a pipe would put a file in its place.
    special = os.path.exists(path) and not os.path.isfile(path)
    with (
        files.reporting(f"write {path!r}"),
        open(path, "wb") if special else _whole(path, overwrite, make_folders) as file,
    ):
        yield file


@contextlib.contextmanager
def _whole(path: str, overwrite: bool, make_folders: bool) -> Iterator[BinaryIO]:
    path = os.path.realpath(path)  # a link stays a link
    folder = nearest = os.path.dirname(path)
    # Folders are made last, so that a refusal leaves none.
    while make_folders and not os.path.lexists(nearest) and nearest != os.path.dirname(nearest):
        nearest = os.path.dirname(nearest)
    fd, partial = tempfile.mkstemp(".partial", ".sessiondb-", nearest)
    try:
        with open(fd, "wb") as file:
            yield file
            file.flush()
            files.flush(fd)
        if nearest != folder:
            files.make_folders(folder)
        (os.replace if overwrite else files.give_name)(partial, path)
    except FileExistsError:
        raise _exists(path) from None
    finally:
        files.remove(partial)
    files.sync(folder)


def _exists(path: str) -> ExistsError:
    return ExistsError(f"{path!r} exists; choose another path, or ask to overwrite it")
