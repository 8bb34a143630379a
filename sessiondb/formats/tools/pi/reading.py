"""Reads a pi file into a session."""

import contextlib
from array import array
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from sessiondb import arguments
from sessiondb.core.importing.loader import SessionLoader
from sessiondb.core.loading import Description
from sessiondb.formats.importing.job import Job
from sessiondb.formats.importing.parsing import Line, lines, parse_time, required, without
from sessiondb.formats.report import BadInput, at_line
from sessiondb.formats.titles import set_title
from sessiondb.formats.tools.pi import layout, wire
from sessiondb.formats.tools.pi.layout import Origin, is_header
from sessiondb.formats.tools.pi.wire import Record, usable_id
from sessiondb.system.text import BAD_BYTES

_REFERENCES = ("targetId", "fromId", "firstKeptEntryId")


class _Header(NamedTuple):
    """A file's header, checked and parsed."""

    line: int
    version: int
    scope: str
    id: str
    fields: Record
    title_line: Record | None = None


def load(job: Job) -> None:
    stamp = job.stamp([job.file]) if job.update else None  # else a session has only its file's pages
    with contextlib.closing(lines(job.file)) as first_lines:
        header = _find_header(job, first_lines)
    reader = _JournalReader if header.version == 4 else _TreeReader

    def fill(loader: SessionLoader) -> None:
        with contextlib.closing(lines(job.file, job.on_read)) as every:
            reader(job, loader, header).read(line for line in every if line.number > header.line)

    with at_line(header.line):
        job.add(header.scope, header.id, fill, header.line, stamp=stamp)


def _find_header(job: Job, rest: Iterator[Line]) -> _Header:
    """Before version 4, pi passes over malformed lines even ahead of the header."""
    malformed: BadInput | None = None
    title_line = None
    for line in rest:
        try:
            fields = line.parse()
        except BadInput as error:
            malformed = malformed or error
            continue
        if title_line is None and layout.is_title(fields):
            title_line = fields
            continue
        if malformed and not is_header(fields):
            break
        with at_line(line.number):
            header = _parse_header(fields, line)
        if malformed:
            if header.version == 4:
                break
            job.mask.enter(header.scope, header.id)  # the file is named after them
            job.warn(malformed.line, f"{malformed}; skipped, with all else before the header")
        return header._replace(title_line=title_line)
    raise malformed or BadInput("the file has a title, but no header" if title_line else "the file is empty")


def _finish(job: Job, loader: SessionLoader, header: _Header, names: list[object], origin: Origin) -> Record:
    """Set the title, and return the session's data. `names` has those that the file's lines gave it, in order."""
    data, earlier = origin.to_data(), list(names)
    if header.title_line:  # it is rewritten in place, so only the stored copy tells what it was
        data["pi"]["title_line"] = header.title_line
        names = [*names, header.title_line["title"]] if header.title_line["title"] else names
        match loader.stored_data:
            case {"pi": {"title_line": {"title": title}}}:
                earlier.append(title)
    set_title(job, loader, names[-1] if names else None, earlier)
    return data


def _parse_header(fields: Any, line: Line) -> _Header:
    if not is_header(fields):
        raise BadInput("this is not the header of a pi session")
    version = _version(fields)
    if version == 4 and not line.finished:
        raise BadInput("the header is an unfinished write: it has no line end")
    cwd = "" if version < 4 and fields.get("cwd") is None else fields.get("cwd")
    scope = arguments.text(cwd, "the header's cwd", arguments.MAX_SCOPE, may_be_empty=True)
    return _Header(line.number, version, scope, arguments.id(fields.get("id"), "the header's id"), fields)


def _version(fields: Record) -> int:
    if layout.is_v4_header(fields):
        _require_version("version", fields["v"], (4,))
        _require_version("storageVersion", fields.get("storageVersion"), (1,))
        return 4
    version = 1 if fields.get("version") is None else fields["version"]
    if version == 4 and "storageVersion" not in fields:
        raise BadInput("pi's abandoned draft of version 4, which has no storageVersion, is not supported")
    return _require_version("version", version, (1, 2, 3) if fields.get("type") == "session" else ())


def _require_version(what: str, value: object, supported: tuple[int, ...]) -> int:
    number = wire.integer(value)
    if number is None:
        raise BadInput(f"the header's {what} is not a whole number")
    if number not in supported:
        raise BadInput(
            f"pi {what} {number} is not supported; sessiondb reads versions 1 to 3, and 4 with storageVersion 1"
        )
    return number


class _TreeReader:
    """Reads versions 1 to 3: a tree, a node a line. pi opens such a file however damaged it is, so this does too."""

    def __init__(self, job: Job, loader: SessionLoader, header: _Header) -> None:
        self._job, self._loader, self._header = job, loader, header
        self._line = header.line
        self._index = 0  # counts the lines that pi parses, the header being 0
        self._leaf: str | None = None
        self._names: list[object] = []  # to pi its name is that of the file's last session_info, on any branch
        self._before_gap: str | None = None  # the leaf when a line was last skipped
        # These grow only with damage.
        self._skipped: set[int] = set()
        self._renamed: dict[str, str] = {}
        self._stand_ins: dict[str, str | None] = {}  # for each missing parent, the entry that takes its place
        self._created = self._time(header.fields.get("timestamp"), "the first entry's, or the file's")
        self._previous_time = self._updated = self._created

    def read(self, lines: Iterator[Line]) -> None:
        if self._header.fields.get("cwd") is None:
            self._warn("the header has no cwd; the scope is empty")
        for line in lines:
            self._line = line.number
            if (node := self._node(line)) is None:
                self._before_gap = self._leaf
            else:
                with at_line(line.number):
                    self._add(node)
        self._loader.set_branch("main", self._leaf)
        origin = Origin(without(self._header.fields, "id", "cwd", "timestamp"), last_entry=self._leaf)
        created = self._created or self._job.modified_at()
        data = _finish(self._job, self._loader, self._header, self._names, origin)
        self._loader.describe(Description(data, created, self._updated or created, parent=origin.parent))

    def _node(self, line: Line) -> Record | None:
        try:
            node = self._parse(line)
        except BadInput as error:
            self._warn(f"{error}; skipped" if line.finished else "the last line is unfinished; left out")
            return None
        if node not in (None, False, ""):  # pi passes over what JavaScript takes for false
            self._index += 1
            if isinstance(node, dict) and node.get("type") != "session":
                return node
            self._skipped.add(self._index)
        self._warn("a second header; skipped" if isinstance(node, dict) else "not a JSON object; skipped")
        return None

    def _parse(self, line: Line) -> Any:
        if BAD_BYTES in line.text:  # inside a string, pi replaces them and keeps the line
            with contextlib.suppress(BadInput):
                node = line._replace(text=line.text.replace(BAD_BYTES, "\ufffd")).parse()
                self._warn("bytes that are not text were replaced with U+FFFD")
                return node
        return line.parse()

    def _add(self, node: Record) -> None:
        kind = usable_id(node.pop("type", None))
        if kind is None:
            self._warn("no usable type; its kind is 'unknown'")
        if self._header.version == 1:
            id, parent = _id_at(self._index), self._leaf
            if kind == "compaction":
                self._name_first_kept(node)
        else:
            parent = self._parent(node)  # before this line can rename an id
            id = self._id(node.pop("id", None))
            self._follow_renames(node)
        message = node.get("message") if kind == "message" else None
        if self._header.version < 3 and isinstance(message, dict) and message.get("role") == "hookMessage":
            message["role"] = "custom"
        time = self._time(node.pop("timestamp", None), "that of the line before")
        time = time or self._previous_time or self._job.modified_at()
        self._loader.add_entry(id, parent, kind or "unknown", node, time)
        if kind == "session_info":
            self._names.append(node.get("name"))
        self._leaf, self._previous_time = id, time
        self._created, self._updated = self._created or time, max(self._updated or time, time)

    def _name_first_kept(self, compaction: Record) -> None:
        index = wire.integer(compaction.get("firstKeptEntryIndex"))
        if index and index <= self._index:
            while index in self._skipped:
                index += 1
            compaction["firstKeptEntryId"] = _id_at(index)
            del compaction["firstKeptEntryIndex"]

    def _id(self, given: object) -> str:
        wanted = usable_id(given)
        if wanted is not None and not self._loader.has_entry(wanted):
            return wanted
        id = f"line-{self._index}"
        while self._loader.has_entry(id):
            id += "+"
        if wanted is None:
            self._warn(f"no usable id; it is now {id!r}")
        else:
            self._warn(f"the id {self._job.quote(wanted)} is used again; this entry is now {id!r}")
            self._renamed[wanted] = id  # to pi an id means its latest use
        return id

    def _follow_renames(self, node: Record) -> None:
        for name in _REFERENCES:
            if isinstance(id := node.get(name), str):
                node[name] = self._renamed.get(id, id)

    def _parent(self, node: Record) -> str | None:
        if "parentId" not in node:
            self._warn(f"no parentId; {_placed_under(self._leaf)}")
            return self._leaf
        if (given := node.pop("parentId")) in (None, ""):
            return None
        if (parent := usable_id(given)) is None:
            self._warn(f"no usable parentId; {_placed_under(self._leaf)}")
            return self._leaf
        if self._loader.has_entry(parent):
            return self._renamed.get(parent, parent)
        # The skipped line was most likely this parent, and a child of the line before it.
        stand_in = self._stand_ins.setdefault(parent, self._before_gap)
        self._warn(f"its parent {self._job.quote(parent)} is not on an earlier line; {_placed_under(stand_in)}")
        return stand_in

    def _time(self, given: object, fallback: str) -> datetime | None:
        with contextlib.suppress(BadInput):
            return _iso_time(given) if isinstance(given, str) else wire.from_millis(given, "timestamp")
        if isinstance(given, str):
            with contextlib.suppress(BadInput):
                time = _iso_time(given.strip() + "Z")
                self._warn("the timestamp has no time zone; read as UTC")
                return time
        self._warn(f"no usable timestamp; its time is {fallback}")
        return None

    def _warn(self, cause: str) -> None:
        self._job.warn(self._line, cause)


def _id_at(index: int) -> str:
    """Eight hex digits as pi's own are, but the same on every import."""
    return f"{index:08x}"


def _iso_time(text: str) -> datetime:
    time = parse_time(text, "timestamp")
    if time.year == 9999:
        raise BadInput("timestamp is later than the store can hold")
    return time


def _placed_under(parent: str | None) -> str:
    return "it is now a root" if parent is None else f"it now follows {parent!r}"


class _JournalReader:
    """Reads version 4: a journal of writes, replayed in order. As in pi, a bad complete line refuses the file."""

    def __init__(self, job: Job, loader: SessionLoader, header: _Header) -> None:
        self._job, self._loader, self._header = job, loader, header
        self._created = self._updated = wire.from_millis(header.fields.get("createdAt"), "the header's createdAt")
        self._line = header.line
        self._seq = 0
        self._names: list[object] = []
        self._ends_in_delete = False
        self._unknown_kinds: set[str] = set()
        # What a later write may undo or clash with. No value but the names is held in memory.
        self._values: dict[tuple[str, str], int] = {}
        self._lists: dict[tuple[str, str], array[int]] = {}
        self._tips: dict[str, tuple[int, Record]] = {}  # with its line
        self._usage_ids: set[str] = set()

    def read(self, lines: Iterator[Line]) -> None:
        kept = without(self._header.fields, "id", "cwd", "createdAt")
        promised = 1 if kept.get("nextSeq") is None else _seq(kept["nextSeq"], "the header's nextSeq")
        parent = arguments.optional_id(kept.get("parentSessionId"), "the header's parentSessionId")
        for line in lines:
            self._line = line.number
            if not line.finished:
                self._job.warn(line.number, "the last line is unfinished; left out")
                break
            with at_line(line.number):
                writes = line.parse()
                for write in writes if isinstance(writes, list) else [writes]:
                    self._apply(write)
        self._set_branches()
        next_seq = max(promised, self._seq + 1)
        if self._ends_in_delete:  # which leaves no record to show that its seq was used
            kept["nextSeq"] = next_seq
        data = _finish(self._job, self._loader, self._header, self._names, Origin(kept, next_seq))
        self._loader.describe(Description(data, self._created, self._updated, parent=parent))

    def _apply(self, write: object) -> None:
        if not isinstance(write, dict):
            raise BadInput("a write is not a JSON object")
        seq = _seq(write.get("seq"), "seq")
        if seq <= self._seq:
            raise BadInput("seq is not greater than the one before it")
        self._seq = write["seq"] = seq
        self._ends_in_delete = False
        match required(write, "kind", str):
            case "entry":
                self._entry(write)
            case "value":
                self._value(write)
            case "list":
                self._list(write)
            case "usage":
                self._usage(write)
            case unknown:
                if unknown not in self._unknown_kinds:
                    self._unknown_kinds.add(unknown)
                    self._job.warn(self._line, "a record of an unknown kind; it and others like it are kept as pages")
                self._keep(write)

    def _entry(self, write: Record) -> None:
        id, kind = required(write, "id", str), arguments.id(required(write, "type", str), "type")
        if "parentId" not in write:
            raise BadInput("parentId is missing")
        if id in self._usage_ids:
            raise BadInput(f"the id {self._job.quote(id)} is used twice")
        parent = arguments.optional_id(write["parentId"], "parentId")
        time = wire.from_millis(write.get("timestamp"), "timestamp")
        self._loader.add_entry(id, parent, kind, without(write, "kind", "id", "parentId", "type", "timestamp"), time)
        self._updated = max(self._updated, time)

    def _usage(self, write: Record) -> None:
        id = required(write, "id", str)
        if id in self._usage_ids or (usable_id(id) and self._loader.has_entry(id)):
            raise BadInput(f"the id {self._job.quote(id)} is used twice")
        self._usage_ids.add(id)
        self._keep(write)

    def _value(self, write: Record) -> None:
        address = namespace, key = required(write, "namespace", str), required(write, "key", str)
        self._ends_in_delete = _is_delete(write, "set")
        if namespace == layout.TIP:
            # Set last: a tip moves with every entry, and within a transaction it may come before its entry.
            self._tips.pop(key, None)
            if not self._ends_in_delete:
                self._tips[key] = self._line, write
            return
        if address == (layout.NAME, ""):
            self._names.append(None if self._ends_in_delete else write.get("value"))
        if replaced := self._values.pop(address, None):
            self._loader.delete_page(layout.record_name(replaced))
        if self._ends_in_delete:
            self._loader.delete_page(layout.value_name(*address))
        else:
            self._loader.put_page(layout.value_name(*address), write.get("value"), self._updated)
            self._keep(without(write, "value"))
            self._values[address] = self._seq

    def _list(self, write: Record) -> None:
        address = required(write, "namespace", str), required(write, "key", str)
        self._ends_in_delete = _is_delete(write, "append")
        if self._ends_in_delete:
            for seq in self._lists.pop(address, ()):
                self._loader.delete_page(layout.record_name(seq))
        else:
            self._keep(write)
            self._lists.setdefault(address, array("q")).append(self._seq)

    def _set_branches(self) -> None:
        for branch, (line, write) in self._tips.items():
            tip = usable_id(write.get("value"))
            if write.get("value") is not None and not (tip and self._loader.has_entry(tip)):
                self._job.warn(line, "a branch's tip is no entry of this file; the branch is now empty")
                tip = None
            with at_line(line):
                self._loader.set_branch(branch, tip)
                self._keep(write | {"value": tip})

    def _keep(self, write: Record) -> None:
        self._loader.put_page(layout.record_name(write["seq"]), write, self._updated)


def _seq(value: object, what: str) -> int:
    if not (seq := wire.integer(value)):
        raise BadInput(f"{what} is not a whole number from 1 to 2**53 - 1")
    return seq


def _is_delete(write: Record, other_op: str) -> bool:
    if (op := write.get("op")) not in (other_op, "delete"):
        raise BadInput(f"op is neither {other_op!r} nor 'delete'")
    return bool(op == "delete")
