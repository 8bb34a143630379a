"""What a folder's files may hold after a power cut, worked out from the system calls that were made on them.

It assumes no more than POSIX promises. Until a sync, each sector may hold any of the contents that it has had, each
file any of its sizes and each name any of its files. As on Linux, what a failed sync left unwritten stays readable,
and no later sync writes it.
"""

import os
from typing import NamedTuple

from tests.torture.tracing import SYNCS

SECTOR = 512


class _Version(NamedTuple):
    value: object
    written: int  # the number of the call
    given_up: bool = False


class _Unsettled(dict):
    """For each thing that a cut may find in several states, those states, oldest first."""

    def change(self, key, old, new, now):
        self.setdefault(key, [_Version(old, -1)]).append(_Version(new, now))

    def sync(self, began):
        for key, versions in list(self.items()):
            safe = [n for n, version in enumerate(versions) if version.written < began and not version.given_up]
            del versions[: max(safe, default=0)]  # none, if a sync that began later has ended first
            if len(versions) == 1:
                del self[key]

    def give_up(self):
        for key, versions in self.items():
            if key != "size":  # which the file system's journal keeps
                versions[1:] = [version._replace(given_up=True) for version in versions[1:]]

    def choose(self, pick):
        return {key: pick(versions).value for key, versions in self.items()}


class _File:
    def __init__(self, content=b""):
        self.cache = bytearray(content)
        self.position = 0
        self.unsettled = _Unsettled()  # by sector, and "size"

    def write(self, offset, content, now):
        self.resize(max(len(self.cache), offset + len(content)), now)
        sectors = range(offset // SECTOR, -(-(offset + len(content)) // SECTOR))
        before = list(map(self._sector, sectors))
        self.cache[offset : offset + len(content)] = content
        for sector, old in zip(sectors, before, strict=True):
            self.unsettled.change(sector, old, self._sector(sector), now)

    def resize(self, size, now):
        old = len(self.cache)
        if size < old:
            self.write(size, bytes(old - size), now)
        if size != old:
            self.cache[size:] = b""
            self.cache += bytes(size - len(self.cache))
            self.unsettled.change("size", old, size, now)

    def after_cut(self, pick):
        chosen = self.unsettled.choose(pick)
        size = chosen.pop("size", len(self.cache))
        content = self.cache.ljust(size, b"\0")
        for sector, value in chosen.items():
            if sector * SECTOR < size:
                content[sector * SECTOR : (sector + 1) * SECTOR] = value
        return content[:size]

    def _sector(self, number):
        return bytes(self.cache[number * SECTOR : (number + 1) * SECTOR]).ljust(SECTOR, b"\0")


class Platter:
    """Takes what is in `folder` now to be safely on the disk."""

    def __init__(self, folder):
        self._folder = str(folder)
        self._files = {str(path): _File(path.read_bytes()) for path in folder.iterdir()}
        self._names = _Unsettled()

    def apply(self, call, now):
        paths = [call.file] if call.file else list(map(os.fsdecode, call.texts))
        if not paths or self._folder not in (paths[0], os.path.dirname(paths[0])):
            return
        file = self._files.get(paths[0])
        if call.name in SYNCS:
            unsettled = self._names if paths[0] == self._folder else file.unsettled if file else _Unsettled()
            if call.result == 0 or not file:  # SQLite ignores a folder's failed sync, so that is not covered
                unsettled.sync(call.began)
            else:
                unsettled.give_up()
        elif call.result < 0:
            return
        elif call.name == "pwrite64" and file:
            file.write(int(call.words[-1]), call.texts[0][: call.result], now)
        elif call.name == "lseek" and file:
            file.position = call.result
        elif call.name == "write" and file:  # the store seeks before each
            file.write(file.position, call.texts[0][: call.result], now)
        elif call.name == "ftruncate" and file:
            file.resize(int(call.words[-1]), now)
        elif call.name == "openat" and "O_CREAT" in call.words and not file:
            self._name(paths[0], _File(), now)
        elif call.name.startswith(("link", "rename", "unlink")):
            if not call.name.startswith("unlink"):
                self._name(paths[1], file, now)
            if not call.name.startswith("link"):
                self._name(paths[0], None, now)

    def cut(self, destination, pick):
        """Writes the files out as they might be. `pick` chooses among states, which come oldest first."""
        destination.mkdir()
        for path, file in {**self._files, **self._names.choose(pick)}.items():
            if file:
                (destination / os.path.basename(path)).write_bytes(file.after_cut(pick))

    def _name(self, path, file, now):
        self._names.change(path, self._files.get(path), file, now)
        self._files[path] = file


def dropped(versions):
    return versions[0]


def landed(versions):
    return versions[-1]


def torn(random):
    """Anything may have reached the disk, or all but the odd sector."""
    share = random.choice([1, 1, 0.01])
    return lambda versions: random.choice(versions) if random.random() < share else versions[-1]
