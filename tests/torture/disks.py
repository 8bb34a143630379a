"""Bad disks: each write and sync of an operation fails in turn, the program carries on, and then the power is cut."""

import collections
import contextlib
import logging
import random
import shutil
import sqlite3
from collections.abc import Callable
from typing import NamedTuple

from alembic import command
from alembic.config import Config

import sessiondb
from sessiondb.engine import versions
from sessiondb.engine.sqlite import wal
from tests.support import ROOT
from tests.torture import tracing
from tests.torture.platter import Platter, dropped, landed, torn
from tests.torture.scripts import DATABASE, DURABILITIES, Promises, Script
from tests.torture.tracing import SYNCS, WRITES, Fault, note

ERRORS = ("ENOSPC", "EIO")
LABELS, NEW_LABELS = {"pinned": "", "title": "Äpfel"}, {"pinned": "yes", "title": "Birnen " * 100}


class Program:
    """Two stores on one file. The neighbour never syncs, so a failed sync has its commits to lose."""

    def __init__(self, store, scripts, durability):
        self.path, self.durability = store / DATABASE, durability
        self.mine, self.theirs = scripts
        self.db = self.neighbour = None

    def connect(self):
        self.db = self.db or sessiondb.connect(self.path, durability=self.durability, auto_prune=False)

    def write(self):
        self.connect()
        self.mine.take(self.db, self.mine.progress(self.db) + 1, self.durability)

    def neighbour_writes(self):
        self.neighbour = self.neighbour or sessiondb.connect(self.path, durability="normal", auto_prune=False)
        self.theirs.take(self.neighbour, self.theirs.progress(self.neighbour) + 1, "normal")

    def commit(self):
        self.neighbour_writes()
        self.write()
        self.write()

    def fill_log(self):
        """To just short of a checkpoint."""
        self.write()
        ballast = self.db.create("ballast")
        while (self.path.with_name(DATABASE + "-wal")).stat().st_size < wal.CHECKPOINT_BYTES - 40_000:
            ballast.pages["p"] = 1

    def find(self):
        self.neighbour.create("theirs", scope="found")
        self.db.create("theirs", scope="found", exist_ok=True)
        note("found", "theirs", self.durability)

    def close(self):
        self.write()
        for db in filter(None, (self.neighbour, self.db)):
            db.close()
        self.db = self.neighbour = None

    def label(self):
        self.db.get("past", scope="found").label(NEW_LABELS)
        note("labelled")

    def prune(self):
        self.db.prune()

    def back_up(self):
        note("backing up", "copy.backup")
        self.db.backup(self.path.with_name("copy.backup"))
        note("backed up", "copy.backup")


class Operation(NamedTuple):
    before: Callable
    during: Callable
    durabilities: tuple = DURABILITIES
    revision: str | None = versions.HEAD  # of the store that it starts from


OPERATIONS = {
    "commit": Operation(Program.write, Program.commit),
    "first commit": Operation(Program.connect, Program.write),
    "write that changes nothing": Operation(Program.commit, Program.find),
    "checkpoint": Operation(Program.fill_log, Program.commit),
    "close": Operation(Program.commit, Program.close),
    "label": Operation(Program.commit, Program.label),
    "prune": Operation(Program.commit, Program.prune, ("full",)),
    "backup": Operation(Program.commit, Program.back_up, ("full",)),
    "creation": Operation(lambda _: None, Program.connect, ("full",), None),
    **{
        f"migration from {revision}": Operation(lambda _: None, Program.connect, ("full",), revision)
        for revision in versions.REVISIONS[:-1]
    },
}


def run(seed, folder, long):
    logging.getLogger("sessiondb").addHandler(logging.NullHandler())
    choose, figures = random.Random(seed), collections.Counter()
    bench = Bench(seed, folder, choose)
    cases = [(name, durability) for name, operation in OPERATIONS.items() for durability in operation.durabilities]
    for name, durability in cases if long else [("commit", "full"), ("creation", "full"), choose.choice(cases)]:
        points = bench.points(OPERATIONS[name], durability)
        faults = [Fault(*point, error, choose.random() < 0.3) for point in points for error in ERRORS]
        if not long:
            syncs = [fault._replace(lasting=False) for fault in faults if fault.call in SYNCS]
            faults = [*syncs[-3::2], choose.choice(faults)]
        for fault in faults:
            try:
                calls = bench.attempt(OPERATIONS[name], durability, fault)
            except Exception as error:
                error.add_note(f"during: {name}, {durability}, {fault}")
                raise
            figures[f"faults, {name}"] += any(call.injected for call in calls)
            figures["faults that a caller was told of"] += ["failed"] in map(tracing.noted, calls)
    assert figures["faults that a caller was told of"]
    return figures


class Bench:
    def __init__(self, seed, folder, choose):
        self._folder, self._choose = folder, choose
        self._scripts = [Script(seed, scope, 12, largest=6000) for scope in ("mine", "theirs")]
        self._templates = {revision: _store_at(revision, folder) for revision in versions.REVISIONS}

    def points(self, operation, durability):
        """Each write and sync of the operation, when nothing fails."""
        counts, points = collections.Counter(), []
        for call in self.attempt(operation, durability, None):
            assert tracing.noted(call) != ["failed"]
            if tracing.noted(call) == ["carrying on"]:
                return points
            if call.name in WRITES + SYNCS:
                counts[call.name] += 1
                points.append((call.name, counts[call.name]))
        raise AssertionError("the trace ends early")

    def attempt(self, operation, durability, fault):
        store, platters = self._folder / "store", []
        store.mkdir()
        if operation.revision:
            shutil.copy(self._templates[operation.revision], store / DATABASE)
        program = Program(store, self._scripts, durability)

        def prepare():
            operation.before(program)
            return [script.progress(program.db) if program.db else 0 for script in self._scripts]

        def work(reached):
            for script, step in zip(self._scripts, reached, strict=True):
                note("written", script.scope, step, "full")
            _try(operation.during, program)
            note("carrying on")
            for action in (Program.write, Program.neighbour_writes, Program.write):
                _try(action, program)

        calls = tracing.trace(
            self._folder / "trace",
            work,
            prepare=prepare,
            when_prepared=lambda: platters.append(Platter(store)),
            fault=fault,
        )
        self._verify(calls, platters[0], store, has_past=bool(operation.revision))
        if operation.revision:
            _verify_past(store, operation, calls)
        shutil.rmtree(store)
        return calls

    def _verify(self, calls, platter, store, has_past):
        promises = Promises(self._scripts, ["past"] * has_past)
        for now, call in enumerate(calls):
            platter.apply(call, now)
            promises.follow(tracing.noted(call))
        for pick in (dropped, torn(self._choose)):
            promises.verify_cut(platter, self._folder / "cut", pick)
        platter.cut(self._folder / "modelled", landed)
        for name in (DATABASE, DATABASE + "-wal"):
            assert _content(store / name) == _content(self._folder / "modelled" / name), "the trace misses some writes"
        shutil.rmtree(self._folder / "modelled")
        promises.verify(store, power_was_cut=False)


def _verify_past(store, operation, calls):
    """Its labels are the old or the new, never some of each, and the new if the caller was told so."""
    allowed = [LABELS if operation.revision >= "0003" else {}]
    if operation.during is Program.label:
        allowed = [NEW_LABELS] if ["labelled"] in map(tracing.noted, calls) else [LABELS, NEW_LABELS]
    with sessiondb.connect(store / DATABASE, readonly=True) as db:
        assert db.get("past", scope="found").labels in allowed


def _try(action, program):
    try:
        action(program)
    except sessiondb.StorageError:
        note("failed")


def _content(path):
    return path.read_bytes() if path.exists() else None


def _store_at(revision, folder):
    """With one session, which every check looks for."""
    path = folder / f"{revision}.db"
    with sessiondb.connect(path) as db:
        past = db.create("past", scope="found", labels=LABELS)
        past.pages["p"] = "x" * 10_000
        past.append("é" * 3000)
    config = Config(ROOT / "alembic.ini")
    config.cmd_opts = type("Options", (), {"x": [f"db={path}"]})
    command.downgrade(config, revision)
    with contextlib.closing(sqlite3.connect(path)) as connection:  # and the last to close, so the log is folded
        assert connection.execute(versions.READ_VERSION).fetchall() == [(revision,)]
        if revision == "0002":  # which counted characters, so the migration has a row to rewrite
            connection.executescript("UPDATE entries SET size = length(value)")
    return path
