"""Where an export or a dump goes."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from typing import BinaryIO, TypeAlias

from sessiondb import arguments
from sessiondb.engine import files
from sessiondb.errors import ExistsError

Target: TypeAlias = str | os.PathLike[str] | BinaryIO


@contextlib.contextmanager
def writing(target: Target, *, overwrite: bool) -> Iterator[BinaryIO]:
    """A stream as it is. A path gets a 0600 file that appears whole or not at all."""
    if not isinstance(target, str | os.PathLike):
        with files.reporting("write the output"):
            yield target
        return
    path = os.path.abspath(arguments.path(target, "target"))
    folder = os.path.dirname(path)
    if os.path.lexists(path) and not overwrite:
        raise ExistsError(f"{path!r} exists; choose another path, or ask to overwrite it")
    with files.reporting(f"write {path!r}"):
        fd, partial = tempfile.mkstemp(".partial", ".sessiondb-", folder)
        try:
            with open(fd, "wb") as file:
                yield file
                file.flush()
                os.fsync(fd)
            os.replace(partial, path)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(partial)
        files.sync(folder)
