"""A marker that the policy stops goes into every public way to write, and must come out nowhere.

A new public method fails the first test until it has cases here, or is listed as storing no text of the caller's.
"""

import contextlib
import enum
import functools
import inspect
import io
import itertools
import json
import logging
import os
import pickle
import re
import traceback
import warnings
from base64 import b64encode

import pytest

import sessiondb
from sessiondb import Autosave, Policy, ProcessId, RefusedError, SessionDBError, aio, formats
from sessiondb.cli.commands import root
from tests.support import WINDOWS, bytes_on_disk, eventually, need
from tests.support.cli import call, spawn
from tests.support.pi import V3_HEADER, V4_HEADER, entry, node, user, value, write

STEM = "Zq7marker"  # each case has its own marker, this and a number, so that cases can share a store
ACTIONS = ("redact", "withhold", "refuse")
NUMBERS = itertools.count(100_000)

STORES_NO_TEXT = {
    "sessiondb": "connect",
    "Store": "get list latest delete claims snapshot delete_directory prune backup check stats __enter__ __exit__ "
    "scopes redact search usage",
    "Claim": "session release __enter__ __exit__",
    "Session": "refresh mutation close delete entries entry branches delete_branch trim count size __enter__ __exit__ "
    "search wait follow set_protocol messages tail pop usage",
    "Pages": "read scan names get keys items values delete pop popitem clear __delitem__",
    "Draft": "reload edit get keys items values pop popitem clear __delitem__ __enter__",
    "Policy": "from_file",
    "ProcessId": "current of liveness signal",
    "formats": "dump export_session recover standing_rules drop_rule",
    "command": "list search show claims stats check backup recover export dump delete prune migrate scan get rules mcp "
    "usage",
}
# Special methods that cannot be a way to write. Any other counts as public.
PLAIN = {"__post_init__", "__class_getitem__", "__getitem__", "__contains__", "__iter__", "__len__", "__replace__"}
PLAIN |= {"__annotate_func__"}  # since Python 3.14


class World:
    """What one case works with. `m` is its marker."""

    def __init__(self, db, folder, policy_file):
        self.db, self.folder, self.m = db, folder, f"{STEM}{next(NUMBERS)}"
        self.options = ["--policy", policy_file] if policy_file else []
        self.said = []  # the reports and output that came back
        self.new, self.scope = f"new-{next(NUMBERS)}", f"scope-{next(NUMBERS)}"
        self.chat = db.create("chat", scope=self.scope)
        self.chat.pages["old"] = 1
        self.chat.append("hello", id="first")

    def draft(self, **options):
        return self.db.draft(scope=self.scope, **options)

    def file(self, name, *lines):
        (folder := self.folder / self.new).mkdir(exist_ok=True)
        return write(folder / name, *lines)

    def command(self, *arguments, how=call):
        self.said.append(how(self.db.location, *map(str, self.options), *map(str, arguments)))


def owners(m):
    return {field: ProcessId(1, 1, **{field: m}) for field in ("boot", "namespace", "host")}


def publish(w, *given, **options):
    with w.db.claim(w.new) as claim:
        claim.publish(*given, **options)


def in_a_transaction(w, data):
    with w.db.transaction():
        w.chat.replace(data)


def saved(w, change, **options):
    draft = w.db.draft(**{"scope": w.scope, **options})
    change(draft)
    draft.save()


def edited(w, page, **options):
    draft = w.draft(**options)
    with draft.edit():
        draft["chat"].pages["p"] = page
    return draft


def loose(w, data=None):
    """A DraftSession to put under another id."""
    return w.draft().add("loose", data)


def left_by_with(w, page):
    with w.draft() as draft:
        draft["chat"].pages["p"] = page


def autosaved(w, page):
    draft = edited(w, page, autosave=Autosave(changes=1))
    try:
        eventually(lambda: draft.last_error or not draft.pending)
    finally:
        draft.close()  # which waits for the thread, and so for its line in the log


def saved_by_closing_the_store(w, page):
    with sessiondb.connect(w.db.location, policy=w.db._core.policy, durability="normal", auto_prune=False) as db:
        db.draft(scope=w.scope, autosave=Autosave())["chat"].pages["p"] = page


def moved_with_a_directory(w):
    w.db.directory("chat", scope=w.scope, temporary=True)
    w.db.move("chat", scope=w.scope, to_id=w.m)


TAKE_DATA = {
    "Store.create": lambda w, data: w.db.create(w.new, data=data),
    "Store.open": lambda w, data: w.db.open(w.new, create=True, data=data).close(),
    "Store.open with no id": lambda w, data: w.db.open(data=data).close(),
    "Store.transaction": in_a_transaction,
    "Claim.publish": publish,
    "Session.replace": lambda w, data: w.chat.replace(data),
    "Session.modify returned": lambda w, data: w.chat.modify(lambda _: data),
    "Session.update": lambda w, data: w.chat.update(data),
    "Session.modify in place": lambda w, data: w.chat.modify(lambda old: old.update(data)),
    "Draft.add": lambda w, data: saved(w, lambda draft: draft.add("new", data)),
    "Draft.__setitem__": lambda w, data: saved(w, lambda draft: draft.__setitem__("new", loose(w, data))),
    "Draft.save data": lambda w, data: saved(w, lambda draft: draft["chat"].data.update(data)),
}
TAKE_A_VALUE = {
    "Session.append": lambda w, v: w.chat.append(v),
    "Session.extend": lambda w, v: w.chat.extend(iter(["clean", v])),
    "Pages.put": lambda w, v: w.chat.pages.put("p", v),
    "Pages.__setitem__": lambda w, v: w.chat.pages.__setitem__("old", v),
    "Pages.update": lambda w, v: w.chat.pages.update({"clean": 1}, p=v),
    "Pages.setdefault": lambda w, v: w.chat.pages.setdefault("p", v),
    "Draft.save": lambda w, v: edited(w, v).save(),
    "Draft.save overwriting": lambda w, v: edited(w, v).save(overwrite=True),
    "Draft.close": lambda w, v: edited(w, v).close(),
    "Draft.__exit__": left_by_with,
    "Draft.prepare": lambda w, v: edited(w, v).prepare().commit(),
    "Prepared.admit": lambda w, v: edited(w, v).prepare().admit().commit(),
    "Prepared.commit": lambda w, v: edited(w, v).prepare().commit(overwrite=True),
    "Store.draft autosave": autosaved,
    "Store.close": saved_by_closing_the_store,
}
TAKE_LABELS = {
    "Store.create": lambda w, labels: w.db.create(w.new, labels=labels),
    "Store.open": lambda w, labels: w.db.open(w.new, create=True, labels=labels).close(),
    "Store.open with no id": lambda w, labels: w.db.open(labels=labels).close(),
    "Session.label": lambda w, labels: w.chat.label(labels),
    "Session.fork": lambda w, labels: w.chat.fork(labels=labels).close(),
    "Session.fork at an entry": lambda w, labels: w.chat.fork(at="first", labels=labels).close(),
}
LABELS = {
    "in a label": lambda m: {"clean": "", "title": f"it is {m}!"},
    "in a label's key": lambda m: {f"tag:{m}": ""},
    "in a label's key and value": lambda m: {m: m},
}
UNFIT_LABELS = {
    "in a label that is too long": lambda m: {"title": m * 100},
    "in a label with NUL": lambda m: {"title": m + "\0"},
    "in a label of bytes": lambda m: {"title": m.encode()},
    "as the key of a label that is no text": lambda m: {m: 1},
    "in a label's key that is too long": lambda m: {m * 10: ""},
    "in too many labels": lambda m: {f"{m}-{n}": m for n in range(257)},
    "in place of labels": lambda m: m,
}
DATA = {
    "in a field": lambda m: {"clean": 1, "text": f"it is {m}!"},
    "in a list": lambda m: {"items": ["clean", {"deep": (m,)}]},
    "as a key": lambda m: {"outer": {m: 1}},
    "as a key of itself": lambda m: {m: m},
}
VALUES = {**DATA, "as the whole": lambda m: m, "in bytes": lambda m: b"\xff\0" + m.encode()}
UNFIT = {
    "beside what is not JSON": lambda m: {"text": m, "when": object()},
    "as the key of what is not JSON": lambda m: {"outer": {m: [float("nan")]}},
    "in nested bytes": lambda m: {"raw": m.encode()},
    "in a key that is no str": lambda m: {m.encode(): 1},
    "in a set": lambda m: {"tags": {m}},
}
TAKE_A_NAME = {
    "Store.open id": lambda w: w.db.open(w.m, create=True).close(),
    "Store.open scope": lambda w: w.db.open(scope=w.m).close(),
    "Store.open parent": lambda w: w.db.open(parent=w.m).close(),
    "Store.move id": lambda w: w.db.move("chat", scope=w.scope, to_id=w.m),
    "Store.move scope": lambda w: w.db.move("chat", scope=w.scope, to_scope=w.m),
    "Store.move path": lambda w: w.db.move("chat", scope=w.scope, to_id="other", to_scope=w.folder / w.m),
    "Store.move with a directory": moved_with_a_directory,
    "Store.move_scope": lambda w: w.db.move_scope(w.scope, w.m),
    "Store.create id": lambda w: w.db.create(w.m, exist_ok=True),
    "Store.create scope": lambda w: w.db.create(scope=w.m),
    "Store.create path": lambda w: w.db.create(scope=w.folder / w.m),
    "Store.create parent": lambda w: w.db.create(parent=w.m),
    "Store.claim id": lambda w: w.db.claim(w.m).release(),
    "Store.claim scope": lambda w: w.db.claim(scope=w.m).release(),
    "Store.directory id": lambda w: w.db.directory(w.m),
    "Store.directory scope": lambda w: w.db.directory(w.new, scope=w.m, temporary=True),
    "Session.fork id": lambda w: w.chat.fork(w.m).close(),
    "Session.append id": lambda w: w.chat.append(1, id=w.m),
    "Session.append kind": lambda w: w.chat.append(1, kind=w.m),
    "Session.append branch": lambda w: w.chat.append(1, branch=w.m),
    "Session.extend kind": lambda w: w.chat.extend([1], kind=w.m),
    "Session.extend branch": lambda w: w.chat.extend([1], branch=w.m),
    "Session.set_branch name": lambda w: w.chat.set_branch(w.m, "first"),
    "Pages.put name": lambda w: w.chat.pages.put(w.m, 1, if_revision=None),
    "Pages.__setitem__ name": lambda w: w.chat.pages.__setitem__(w.m, 1),
    "Pages.update name": lambda w: w.chat.pages.update([(w.m, 1)]),
    "Pages.setdefault name": lambda w: w.chat.pages.setdefault(w.m),
    "Draft.add id": lambda w: saved(w, lambda draft: draft.add(w.m)),
    "Draft.add scope": lambda w: saved(w, lambda draft: draft.add("new"), scope=w.m),
    "Draft.__setitem__ id": lambda w: saved(w, lambda draft: draft.__setitem__(w.m, loose(w))),
    "Draft.update id": lambda w: saved(w, lambda draft: draft.update({w.m: loose(w)})),
    "Draft.setdefault id": lambda w: saved(w, lambda draft: draft.setdefault(w.m, loose(w))),
    "Draft.save page name": lambda w: saved(w, lambda draft: draft["chat"].pages.update({w.m: 1})),
}
TAKE_AN_OWNER = {
    "Store.create": lambda w, owner: w.db.create(owner=owner),
    "Claim.publish": lambda w, owner: publish(w, owner=owner),
    "Draft.add": lambda w, owner: saved(w, lambda draft: draft.add("new", owner=owner)),
    "DraftSession.owner": lambda w, owner: saved(w, lambda draft: setattr(draft["chat"], "owner", owner)),
}


def crossed(writers, shapes):
    return {
        f"{name} {shape}": lambda w, writer=writer, make=make: writer(w, make(w.m))
        for name, writer in writers.items()
        for shape, make in shapes.items()
    }


OWNERS = {f"owner's {field}": lambda m, field=field: owners(m)[field] for field in owners("")}
API = crossed(TAKE_DATA, DATA) | crossed(TAKE_A_VALUE, VALUES) | crossed(TAKE_AN_OWNER, OWNERS) | TAKE_A_NAME
API |= crossed(TAKE_LABELS, LABELS)


def v3(w, *lines, **header):
    return w.file("v3.jsonl", V3_HEADER | {"id": w.new} | header, *lines)


def v4(w, *lines, **header):
    return w.file("v4.jsonl", V4_HEADER | {"id": w.new} | header, *lines)


def chrome(w, name=None, **fields):
    return w.file("sessions.json", {"browsers": {name or w.new: {"wsEndpoint": "ws://", **fields}}})


def lean_ctx(w, snapshot=b"", **fields):
    fields = {"id": w.new, "version": 1, "started_at": None, "updated_at": None, **fields}
    w.file(f"{fields['id']}_snapshot.txt", snapshot)
    return w.file(f"{fields['id']}.json", fields).parent


def dure(w, **fields):
    id = next(NUMBERS)
    return w.file(f"{id}.json", {"kind": "published", "id": id, "supervisor_pid": 1, **fields})


@functools.cache
def dump_of_one(version):
    with sessiondb.connect(":memory:") as db:
        session = db.create("one", labels={"title": "One"} if version == 2 else None)
        session.pages["p"] = 1
        session.append(1, id="first")
        formats.dump(db, stream := io.BytesIO())
    return stream.getvalue().splitlines()


def dump(w, record="session", /, **fields):
    """With those fields in its record of that kind."""
    lines = list(map(json.loads, dump_of_one(2 if "labels" in fields else 1)))
    for line in lines:
        line |= {"id": w.new} if line.get("record") == "session" else {}
        if line.get("record") == record:
            line.pop("value" if "bytes" in fields else "", None)
            line |= fields
    return w.file("dump.jsonl", *lines)


def dump_across_scopes(w, **fields):
    """Of a session and its fork in another scope, which has those fields."""
    header, family, first, *rest, end = map(json.loads, dump(w, labels={}).read_bytes().splitlines())
    fork = first | {"number": 2, "scope": w.scope, "uid": "0" * 32} | fields
    return w.file("dump.jsonl", header, family, first, fork, *rest, end | {"records": end["records"] + 1})


def owner_record(m, field):
    return {"pid": 1, "started": 1, "boot": None, "namespace": None, "host": None, field: m}


FILES = {
    "pi id": lambda w: w.file(f"2026-01-02T03-04-05-006Z_{w.m}.jsonl", V3_HEADER | {"id": w.m}).parent,
    "pi cwd": lambda w: v3(w, cwd=w.m),
    "pi header": lambda w: v3(w, more=w.m),
    "pi parent": lambda w: v3(w, parentSession=f"/2026-01-02T03-04-05-006Z_{w.m}.jsonl"),
    "pi message": lambda w: v3(w, node("a", None, message=user(w.m))),
    "pi key": lambda w: v3(w, node("a", None, **{w.m: 1})),
    "pi entry id": lambda w: v3(w, node(w.m, None), node(w.m, None)),
    "pi type": lambda w: v3(w, node("a", None, w.m)),
    "pi title": lambda w: v3(w, node("a", None, "session_info", name=w.m)),
    "pi-v4 title": lambda w: v4(w, value(1, "pi.session.name", "", w.m)),
    "lean-ctx title": lambda w: lean_ctx(w, task={"description": w.m}),
    "lean-ctx title that is cleaned": lambda w: lean_ctx(w, task={"description": f"\0{w.m}\ud800"}),
    "lean-ctx title that is cut": lambda w: lean_ctx(w, task={"description": "é" * 506 + w.m}),  # just after the stem
    "pi-v4 parent": lambda w: v4(w, parentSessionId=w.m),
    "pi-v4 message": lambda w: v4(w, entry(1, "a", None, message=user(w.m))),
    "pi-v4 value": lambda w: v4(w, value(1, "space", "key", [w.m])),
    "pi-v4 address": lambda w: v4(w, value(1, "space", w.m, 1)),
    "pi-v4 long address": lambda w: v4(w, value(1, "a/b", w.m, 1)),
    "pi-v4 branch": lambda w: v4(w, value(1, "pi.branch.tip", w.m, None)),
    "pi-v4 usage": lambda w: v4(w, {"kind": "usage", "seq": 1, "id": w.m}),
    "chrome-agent browser": lambda w: chrome(w, w.m),
    "chrome-agent field": lambda w: chrome(w, wsEndpoint=w.m),
    "chrome-agent page": lambda w: chrome(w, pages={"p": {"targetId": w.m}}),
    "chrome-agent page name": lambda w: chrome(w, pages={w.m: {"targetId": "t"}}),
    "dure field": lambda w: dure(w, command=["sh", w.m]),
    "lean-ctx id": lambda w: lean_ctx(w, id=w.m),
    "lean-ctx project": lambda w: lean_ctx(w, project_root=w.m),
    "lean-ctx snapshot": lambda w: lean_ctx(w, w.m.encode()),
    "lean-ctx snapshot of bytes": lambda w: lean_ctx(w, b"\xff" + w.m.encode()),
    "dump": lambda w: dump(w, data={"text": w.m}),
    "dump's label": lambda w: dump(w, labels={"title": w.m}),
}
DUMPS = {
    **{f"session's {f}": lambda w, f=f: dump(w, **{f: w.m}) for f in ("scope", "id", "uid", "parent")},
    **{f"owner's {f}": lambda w, f=f: dump(w, owner=owner_record(w.m, f)) for f in owners("")},
    **{f"page's {f}": lambda w, f=f: dump(w, "page", **{f: w.m}) for f in ("name", "value")},
    **{f"entry's {f}": lambda w, f=f: dump(w, "entry", **{f: w.m}) for f in ("id", "kind", "value")},
    **{f"{r}'s bytes": lambda w, r=r: dump(w, r, bytes=b64encode(w.m.encode()).decode()) for r in ("page", "entry")},
    **{name: lambda w, make=make: dump(w, labels=make(w.m)) for name, make in LABELS.items()},
    "scope of a moved fork": lambda w: dump_across_scopes(w, scope=w.m),
    "label of a moved fork": lambda w: dump_across_scopes(w, labels={"title": w.m}),
    "branch's name": lambda w: dump(w, "branch", name=w.m),
    "data": lambda w: dump(w, data={"items": [w.m]}),
    "key": lambda w: dump(w, data={w.m: 1}),
}


def importing(files, function):
    return {
        f"formats.{function.__name__} {name}": lambda w, make=make: w.said.append(function(w.db, make(w)))
        for name, make in files.items()
    }


def run_a_program_called(w):
    if WINDOWS:
        (program := w.folder / f"{w.m}.cmd").write_text("@echo off\n")
    else:
        os.symlink(need("sh"), program := w.folder / w.m)
    w.command("run", "--", program, "-c", "", how=spawn)


COMMANDS = {
    "command.fork": lambda w: w.command("fork", "chat", w.m, "--scope", w.scope),
    "command.create id": lambda w: w.command("create", w.m),
    "command.create data": lambda w: w.command("create", "--data", json.dumps({"text": w.m})),
    "command.create label": lambda w: w.command("create", "--label", f"title={w.m}"),
    "command.create parent": lambda w: w.command("create", "--parent", w.m),
    "command.append value": lambda w: w.command("append", "chat", json.dumps([w.m]), "--scope", w.scope),
    "command.append kind": lambda w: w.command("append", "chat", "1", "--kind", w.m, "--scope", w.scope),
    "command.put value": lambda w: w.command("put", "chat", "p", json.dumps(w.m), "--scope", w.scope),
    "command.put name": lambda w: w.command("put", "chat", w.m, "1", "--scope", w.scope),
    "command.label value": lambda w: w.command("label", "chat", f"title={w.m}", "--scope", w.scope),
    "command.label key": lambda w: w.command("label", "chat", f"{w.m}=", "--scope", w.scope),
    "command.mv id": lambda w: w.command("mv", "chat", w.m, "--scope", w.scope),
    "command.mv scope": lambda w: w.command("mv", "--all", "--scope", w.scope, "--to-scope", w.m),
    "command.import value": lambda w: w.command("import", FILES["pi message"](w)),
    "command.import id": lambda w: w.command("import", FILES["pi id"](w)),
    "command.restore value": lambda w: w.command("restore", DUMPS["data"](w)),
    "command.restore id": lambda w: w.command("restore", DUMPS["session's id"](w)),
    "command.run name": lambda w: w.command("run", "--id", w.m, "--scope", w.m, "true", how=spawn),
    "command.run program": run_a_program_called,
}
WRITES = API | importing(FILES, formats.import_files) | importing(DUMPS, formats.restore) | COMMANDS


def stale_replace(w):
    w.db.get("chat", scope=w.scope).replace({"theirs": 1})
    w.chat.replace({"text": w.m})


def conflicting_draft(w, page):
    draft = w.draft()
    draft["chat"].pages.update(page, old=2)
    w.chat.pages["old"] = 3
    draft.save()


def add_twice(w):
    draft = w.draft()
    draft.add(w.m), draft.add(w.m)


def twice(w):
    lines = list(map(json.loads, dump(w, id=w.m).read_bytes().splitlines()))
    return w.file("twice.jsonl", *lines[:3], lines[2] | {"number": 2}, *lines[3:])


def too_deep(m):
    return functools.reduce(lambda inner, _: {m: inner}, range(250), {})


BAD_FILES = {
    "not JSON": lambda w: w.file(f"{w.m}.json", b'{"%s' % w.m.encode()).parent,
    "missing": lambda w: w.folder / f"no-{w.m}",
    "pi lost parent": lambda w: v3(w, node("a", w.m), b"{" + w.m.encode() + b"\n"),
    "pi-v4 lost parent": lambda w: v4(w, entry(1, "a", w.m)),
    "pi-v4 id twice": lambda w: v4(w, *({"kind": "usage", "seq": seq, "id": w.m} for seq in (1, 2))),
    "chrome-agent bad browser": lambda w: chrome(w, w.m, wsEndpoint=1),
    "chrome-agent bad page": lambda w: chrome(w, pages={w.m: {}}),
    "chrome-agent stray field": lambda w: w.file("sessions.json", {"browsers": {}, w.m: 1}),
}
BAD_DUMPS = {
    "missing": BAD_FILES["missing"],
    "not JSON": lambda w: w.file(w.m, w.m.encode()),
    "a folder": lambda w: w.file(w.m).parent,
    "a name twice": twice,
    **{
        name: lambda w, make=make: dump(w, labels=make(w.m))
        for name, make in UNFIT_LABELS.items()
        if "bytes" not in name
    },
    "too deep": lambda w: dump(w, data=too_deep(w.m)),
    "a number too large": lambda w: w.file(
        "large.jsonl", dump(w, data={w.m: 0.5}).read_bytes().replace(b": 0.5", b": 1e999")
    ),
}
# Each goes wrong even with no policy. KeyError is not here: a mapping's holds the key that the caller looked up.
FAILURES = {
    **crossed(TAKE_DATA | TAKE_A_VALUE, UNFIT),
    **crossed(TAKE_LABELS, UNFIT_LABELS),
    **importing(BAD_FILES, formats.import_files),
    **importing(BAD_DUMPS, formats.restore),
    "too deep": lambda w: w.chat.append(too_deep(w.m)),
    "name too long": lambda w: w.db.create(w.m * 100),
    "name with NUL": lambda w: w.chat.pages.put(w.m + "\0", 1),
    "name with a surrogate": lambda w: w.db.create(w.m + "\ud800"),
    "name of bytes": lambda w: w.chat.append(1, id=w.m.encode()),
    "owner that is text": lambda w: w.db.create(owner=w.m),
    "name is taken": lambda w: w.db.create("chat", scope=w.scope, data={"text": w.m}, parent=w.m),
    "no such session": lambda w: w.db.open(w.m),
    "no such scope": lambda w: w.db.open("chat", scope=w.m),
    "move of no session": lambda w: w.db.move(w.m, to_id=w.new),
    "move out of no scope": lambda w: w.db.move("chat", scope=w.m, to_id=w.new),
    "move of no session to the marker": lambda w: w.db.move(w.new, to_id=w.m),
    "stale data": stale_replace,
    "stale page": lambda w: w.chat.pages.put(w.m, 1, if_revision=99),
    "unfit page": lambda w: w.chat.pages.put(w.m, object()),
    "unfit page of a draft": lambda w: saved(w, lambda draft: draft["chat"].pages.update({w.m: object()})),
    "entry id is taken": lambda w: w.chat.append([w.m], id="first"),
    "branch is elsewhere": lambda w: w.chat.append(1, branch=w.m, if_tip="first"),
    "append at another tip": lambda w: w.chat.append(1, if_tip=w.m),
    "extend at another tip": lambda w: w.chat.extend([1], if_tip=w.m),
    "new branch at no entry": lambda w: w.chat.set_branch("side", w.m),
    "branch moved to no entry": lambda w: w.chat.set_branch("main", w.m),
    "branch moved from another tip": lambda w: w.chat.set_branch("main", None, if_tip=w.m),
    "fork at no entry": lambda w: w.chat.fork(at=w.m),
    "fork of no branch": lambda w: w.chat.fork(branch=w.m),
    "draft's value conflicts": lambda w: conflicting_draft(w, {"p": [w.m]}),
    "draft's name conflicts": lambda w: conflicting_draft(w, {w.m: 1}),
    "added to a draft twice": add_twice,
    "command forks nothing": lambda w: w.command("fork", w.m),
    "command forks at no entry": lambda w: w.command("fork", "chat", "--scope", w.scope, f"--at={w.m}"),
    "command has a word too many": lambda w: w.command("fork", "a", "b", w.m),
    "command appends no JSON": lambda w: w.command("append", "chat", f'{{"{w.m}": {w.m}', "--scope", w.scope),
    "command puts a key twice": lambda w: w.command("put", "chat", "p", f'{{"{w.m}": 1, "{w.m}": 2}}'),
    "command labels with no value": lambda w: w.command("label", "chat", w.m, "--scope", w.scope),
    "command moves nothing": lambda w: w.command("mv", w.m, "other"),
    "command restores nothing": lambda w: w.command("restore", w.m),
    "command imports nothing": lambda w: w.command("import", w.m),
}


@contextlib.contextmanager
def session_deleted(w):
    w.chat.delete()
    w.db.create("chat", scope=w.scope)
    yield


@contextlib.contextmanager
def rolled_back(w):
    with w.db.transaction():
        yield
        raise SessionDBError("the caller gives up")


@contextlib.contextmanager
def store_closed(w):
    w.db = sessiondb.connect(w.db.location, policy=w.db._core.policy)
    w.chat = w.db.get("chat", scope=w.scope)
    w.db.close()
    yield


TROUBLES = {
    "the session is deleted": session_deleted,
    "the session is claimed": lambda w: w.db.claim("chat", scope=w.scope),
    "in a snapshot": lambda w: w.db.snapshot(),
    "the transaction is rolled back": rolled_back,
    "the store is closed": store_closed,
}


@pytest.fixture(scope="module", params=ACTIONS)
def guarded(request, tmp_path_factory):
    """Makes worlds, all in one store under a policy."""
    folder = tmp_path_factory.mktemp(request.param)
    (file := folder / "policy.toml").write_text(f"[{request.param}]\ntest = '{STEM}\\d+'\n")
    with open_store(folder, Policy.from_file(file)) as db:
        yield lambda: World(db, folder, file)


def open_store(folder, policy):
    return sessiondb.connect(folder / "store" / "state.db", policy=policy, durability="normal", auto_prune=False)


def on_disk(w):
    """While the store is open, so with its write-ahead log."""
    store = w.folder / "store"
    assert (store / "state.db-wal").exists()
    return bytes_on_disk(store) + os.fsencode(" ".join(path.name for path in store.rglob("*")))


def told(error):
    """All that an error gives away to a program that prints it, logs it or sends it to another."""
    texts = traceback.format_exception(error)
    while error:
        texts += [str(error), repr(error), repr(error.args), repr(vars(error)), repr(pickle.dumps(error))]
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return texts


def attempt(w, case, caplog, trouble=lambda w: contextlib.nullcontext()):
    """The error if there was one, and everything that came out."""
    failure = None
    caplog.clear()
    with warnings.catch_warnings(record=True) as warned, caplog.at_level(logging.DEBUG):
        warnings.simplefilter("always")
        try:
            with trouble(w):
                case(w)
        except SessionDBError as error:
            failure = error
    out = [*map(repr, w.said), *map(str, warned), caplog.text, *(repr(record.args) for record in caplog.records)]
    return failure, "\n".join([*out, *(told(failure) if failure else [])])


def leaks(worlds, caplog, cases, **options):
    """The names of the cases whose marker came out. And their errors."""
    leaking, markers, failures = [], {}, {}
    for name, case in cases.items():
        w = worlds()
        markers[name] = w.m.encode()
        failures[name], out = attempt(w, case, caplog, **options)
        if STEM in out:
            leaking.append(f"{name}: {next(line for line in out.splitlines() if STEM in line)}")
    stored = on_disk(w)
    if STEM.encode() in stored:
        leaking += [f"{name}: on the disk" for name, marker in markers.items() if marker in stored] or ["the disk"]
    return leaking, failures


def public_methods(package):
    for name in package.__all__:
        thing = getattr(package, name)
        if inspect.isfunction(thing):
            yield f"{'formats' if package is formats else 'sessiondb'}.{name}"
        elif inspect.isclass(thing) and not issubclass(thing, BaseException | tuple | enum.Enum):
            for member, found in inspect.getmembers(thing):
                special = member.endswith("__") and member not in PLAIN and not hasattr(object, member)
                writes = found.fset if isinstance(found, property) else inspect.isroutine(found)
                if writes and (special or not member.startswith("_")):
                    yield f"{name}.{member}"


def classed():
    covered = {name.split()[0] for name in WRITES}
    return covered | {f"{owner}.{name}" for owner, names in STORES_NO_TEXT.items() for name in names.split()}


def test_every_public_method_is_covered_or_stores_no_text():
    commands = {f"command.{name}" for name in root.commands}
    assert {*public_methods(sessiondb), *public_methods(formats), *commands} == classed()


def test_a_new_method_would_be_noticed(monkeypatch):
    monkeypatch.setattr(sessiondb.Pages, "__ior__", lambda self, other: self, raising=False)
    monkeypatch.setattr(sessiondb.Session.__base__, "note", lambda self, text: None, raising=False)
    monkeypatch.setattr(sessiondb.Claim, "title", property(str, str), raising=False)
    assert set(public_methods(sessiondb)) - classed() == {"Pages.__ior__", "Session.note", "Claim.title"}


def test_asyncio_has_no_way_of_its_own_to_write():
    mirrored = {name.replace("__aenter", "__enter").replace("__aexit", "__exit") for name in public_methods(aio)}
    only_there = {"Pages.count", "Pages.contains", "Pages.__aiter__", "Draft.delete", "Store.run"}  # they add no text
    assert mirrored - classed() == only_there


def test_without_a_policy_every_case_stores_its_marker(tmp_path):
    with open_store(tmp_path, None) as db, sessiondb.connect(db.location) as reader, reader.snapshot():
        reader.stats()  # so that the log is not reused, and keeps what is deleted again
        markers = {}
        for name, case in WRITES.items():
            case(w := World(db, tmp_path, None))
            markers[name] = w.m.encode()
        stored = set(re.findall(STEM.encode() + rb"\d{6}", on_disk(w)))
    assert [name for name, marker in markers.items() if marker not in stored] == []


def test_without_a_policy_every_failure_fails(tmp_path, caplog):
    with open_store(tmp_path, None) as db:
        for name, case in FAILURES.items():
            failure, _ = attempt(w := World(db, tmp_path, None), case, caplog)
            assert failure or any(getattr(said, "status", 0) or said.errors or said.warnings for said in w.said), name


def test_no_write_lets_the_marker_out(guarded, caplog):
    leaking, failures = leaks(guarded, caplog, WRITES)
    assert leaking == []
    assert {type(failure) for failure in failures.values()} == {RefusedError, type(None)}


def test_no_write_that_fails_for_another_reason_lets_it_out(guarded, caplog):
    assert leaks(guarded, caplog, FAILURES)[0] == []


@pytest.mark.parametrize("guarded", ["redact"], indirect=True)  # under which a write gets furthest
@pytest.mark.parametrize("trouble", TROUBLES)
def test_nor_does_one_that_meets_trouble(guarded, caplog, trouble):
    # Those two write from elsewhere than this thread and store.
    writers = {name: case for name, case in TAKE_A_VALUE.items() if name not in ("Store.draft autosave", "Store.close")}
    cases = crossed(TAKE_DATA | writers, {"in a list": DATA["in a list"]}) | TAKE_A_NAME
    cases |= crossed(TAKE_LABELS, LABELS)
    assert leaks(guarded, caplog, cases, trouble=TROUBLES[trouble])[0] == []
