"""Where `export` and `dump` write: a file that is safe to write, a pipe, or a terminal."""

import codecs
import contextlib
import io
import json
import os
import re
import sys
from collections.abc import Iterator
from typing import Any, BinaryIO, cast

from sessiondb import StorageError, Store
from sessiondb.cli.exits import Failure


@contextlib.contextmanager
def choose(file: str | None, *, force: bool, store: Store) -> Iterator[str | BinaryIO]:
    if file is not None and file != "-":
        _require_safe(file, force, store)
        yield file
        return
    try:
        yield cast(BinaryIO, _JsonAsAscii()) if sys.stdout.isatty() else sys.stdout.buffer
    except StorageError as error:
        if isinstance(error.__cause__, BrokenPipeError):  # it has an exit status of its own
            raise error.__cause__ from None
        raise


def _require_safe(file: str, force: bool, store: Store) -> None:
    from sessiondb.formats.output import belongs_to_store

    if belongs_to_store(store, file):
        raise Failure(f"{file!r} is one of the store's own files; choose another path")
    # A device could be a terminal, which would get the stored text unescaped.
    if not os.path.basename(file) or (os.path.exists(file) and not os.path.isfile(file)):
        raise Failure(f"{file!r} is not a regular file; name one, or leave out -o to write to standard output")
    if os.path.lexists(file) and not force:
        raise Failure(f"{file!r} exists; choose another path, or pass --force")


class _JsonAsAscii(io.RawIOBase):
    """Takes JSON in UTF-8, and prints the same JSON with nothing in it that a terminal would obey."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        sys.stdout.write(re.sub(r"[^\n -~]+", lambda run: json.dumps(run[0])[1:-1], self._decoder.decode(data)))
        return len(data)
