"""Reads a pi file of versions 1 to 3 into a session.

Damage is mended, with a warning for each line:

    no JSON object, or a second header   It is skipped. A last line that parses needs no line end.
    a parent that is on no earlier line  The entry follows the one before the last skipped line, so the conversation
                                         stays whole. If none was skipped, it is a root.
    no `parentId`                        It follows the line before.
    an id that is missing or used again  The entry is named `line-N`. Later lines mean the id's latest use.
    no type                              Its kind is `unknown`.
    no time                              That of the line before. The header takes the first entry's, else the file's.
    a time without a zone                It is read as UTC.
    no `cwd`                             The scope is empty.
    bytes that are not text              They become U+FFFD.
"""

import contextlib
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from sessiondb.system.text import BAD_BYTES
from sessiondb.tools.pi import wire
from sessiondb.tools.pi.importer.header import Header, finish
from sessiondb.tools.pi.mapping import Origin
from sessiondb.tools.pi.view import PiView
from sessiondb.tools.pi.wire import Record, usable_id
from sessiondb.transfer.importing.job import Job
from sessiondb.transfer.importing.overview import Overview
from sessiondb.transfer.importing.parsing import Line, parse_time, without
from sessiondb.transfer.landing.intake import Intake
from sessiondb.transfer.loading import Description
from sessiondb.transfer.report import BadInput, at_line

_REFERENCES = ("targetId", "fromId", "firstKeptEntryId")


class TreeReader:
    """The file is a tree, a node a line. pi opens such a file however damaged it is, so this does too."""

    def __init__(self, job: Job, intake: Intake, header: Header) -> None:
        self._job, self._intake, self._header = job, intake, header
        self._overview, self._view = Overview(job, intake), PiView()
        self._overview.add(self._view)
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
        self._intake.lines.set_branch("main", self._leaf)
        origin = Origin(without(self._header.fields, "id", "cwd", "timestamp"), last_entry=self._leaf)
        created = self._created or self._job.modified_at()
        self._overview.set_labels()
        data = finish(self._job, self._intake, self._header, self._names, origin)
        self._intake.describe(Description(data, created, self._updated or created, parent=origin.parent))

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
        if not self._intake.lines.add_entry(id, parent, kind := kind or "unknown", node, time):
            self._overview.miss()
        elif self._overview.see(self._view, node, kind):
            self._updated = max(self._updated or time, time)
        elif kind == "session_info":
            self._names.append(node.get("name"))
        self._leaf, self._previous_time = id, time
        self._created = self._created or time

    def _name_first_kept(self, compaction: Record) -> None:
        index = wire.integer(compaction.get("firstKeptEntryIndex"))
        if index and index <= self._index:
            while index in self._skipped:
                index += 1
            compaction["firstKeptEntryId"] = _id_at(index)
            del compaction["firstKeptEntryIndex"]

    def _id(self, given: object) -> str:
        wanted = usable_id(given)
        if wanted is not None and not self._intake.lines.has_entry(wanted):
            return wanted
        id = f"line-{self._index}"
        while self._intake.lines.has_entry(id):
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
        if self._intake.lines.has_entry(parent):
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
