"""Reads a pi file of version 4 into a session."""

from array import array
from collections.abc import Iterator

from sessiondb import arguments
from sessiondb.tools.pi import mapping, wire
from sessiondb.tools.pi.importer.header import Header, finish
from sessiondb.tools.pi.mapping import Origin
from sessiondb.tools.pi.view import PiView
from sessiondb.tools.pi.wire import Record, usable_id
from sessiondb.transfer.importing.job import Job
from sessiondb.transfer.importing.overview import Overview
from sessiondb.transfer.importing.parsing import Line, required, without
from sessiondb.transfer.landing.intake import Intake
from sessiondb.transfer.loading import Description
from sessiondb.transfer.report import BadInput, at_line


class JournalReader:
    """The file is a journal of writes, replayed in order. As in pi, a bad complete line refuses the file."""

    def __init__(self, job: Job, intake: Intake, header: Header) -> None:
        self._job, self._intake, self._header = job, intake, header
        self._created = self._updated = wire.from_millis(header.fields.get("createdAt"), "the header's createdAt")
        self._overview, self._view = Overview(job, intake), PiView()
        self._overview.add(self._view)
        self._line = header.line
        self._seq, self._read = 0, intake.ledger.notes.get("seq", 0)  # up to which the file was read before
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
        self._intake.ledger.notes["seq"] = max(self._seq, self._read)
        next_seq = max(promised, self._seq + 1)
        if self._ends_in_delete:  # which leaves no record to show that its seq was used
            kept["nextSeq"] = next_seq
        self._overview.set_labels()
        data = finish(self._job, self._intake, self._header, self._names, Origin(kept, next_seq))
        self._intake.describe(Description(data, self._created, self._updated, parent=parent))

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
        data = without(write, "kind", "id", "parentId", "type", "timestamp")
        if not self._intake.lines.add_entry(id, parent, kind, data, time):
            self._overview.miss()
        elif self._overview.see(self._view, data, kind):
            self._updated = max(self._updated, time)

    def _usage(self, write: Record) -> None:
        id = required(write, "id", str)
        if id in self._usage_ids or (usable_id(id) and self._intake.lines.has_entry(id)):
            raise BadInput(f"the id {self._job.quote(id)} is used twice")
        self._usage_ids.add(id)
        self._keep(write)

    def _value(self, write: Record) -> None:
        address = namespace, key = required(write, "namespace", str), required(write, "key", str)
        self._ends_in_delete = _is_delete(write, "set")
        if namespace == mapping.TIP:
            # Set last: a tip moves with every entry, and within a transaction it may come before its entry.
            self._tips.pop(key, None)
            if not self._ends_in_delete:
                self._tips[key] = self._line, write
            return
        if address == (mapping.NAME, ""):
            self._names.append(None if self._ends_in_delete else write.get("value"))
        if replaced := self._values.pop(address, None):
            self._delete(mapping.record_name(replaced))
        if self._ends_in_delete:
            self._delete(mapping.value_name(*address))
        else:
            self._intake.put_page(
                mapping.value_name(*address), write.get("value"), self._updated, is_new=self._seq > self._read
            )
            self._keep(without(write, "value"))
            self._values[address] = self._seq

    def _list(self, write: Record) -> None:
        address = required(write, "namespace", str), required(write, "key", str)
        self._ends_in_delete = _is_delete(write, "append")
        if self._ends_in_delete:
            for seq in self._lists.pop(address, ()):
                self._delete(mapping.record_name(seq))
        else:
            self._keep(write)
            self._lists.setdefault(address, array("q")).append(self._seq)

    def _set_branches(self) -> None:
        for branch, (line, write) in self._tips.items():
            tip = usable_id(write.get("value"))
            if write.get("value") is not None and not (tip and self._intake.lines.has_entry(tip)):
                self._job.warn(line, "a branch's tip is no entry of this file; the branch is now empty")
                tip = None
            with at_line(line):
                self._intake.lines.set_branch(branch, tip)
                self._keep(write | {"value": tip})

    def _keep(self, write: Record) -> None:
        self._intake.put_page(mapping.record_name(write["seq"]), write, self._updated, is_new=write["seq"] > self._read)

    def _delete(self, page: str) -> None:
        self._intake.delete_page(page, is_new=self._seq > self._read)


def _seq(value: object, what: str) -> int:
    if not (seq := wire.integer(value)):
        raise BadInput(f"{what} is not a whole number from 1 to 2**53 - 1")
    return seq


def _is_delete(write: Record, other_op: str) -> bool:
    if (op := write.get("op")) not in (other_op, "delete"):
        raise BadInput(f"op is neither {other_op!r} nor 'delete'")
    return bool(op == "delete")
