"""Truncated, bit-flipped and miswritten stores give a right answer or one of our errors, and prune keeps in doubt."""

import faulthandler
import logging
import os
import random
import shutil
import sqlite3
import traceback
from collections import Counter
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple
from unittest import mock

import sessiondb
from sessiondb import CorruptError, ProcessId, SessionDBError, VersionError, formats
from sessiondb.core.prune import automatic, sweep
from sessiondb.engine.sqlite.pool import PAGE_BYTES
from sessiondb.rows import claims, entries, families, housekeeping, sessions
from tests.support import Clock, by_hand
from tests.support.crossings.files import CLAUDE, SECRETS, Files

DAY, PAGE = 86400, PAGE_BYTES
RIGHT, ERROR, EARLIER = "right", "our error", "an earlier commit"
REPORTED = "wrong, and check reports it"
FAILED = "<our error>"
WRONG_TYPES = ("x'00ff'", "CAST(x'ff41' AS TEXT)")  # for any column that is not a BLOB
WRONG_VALUES = ("NULL", "'garbage'", "''", "1.5", "-1", "0", "1", str(2**63 - 1), str(-(2**63)), "{} + 1", "{} - 1")


class Harm(NamedTuple):
    kind: str
    logged: bool  # whether the store has a WAL left over
    file: str  # its suffix
    how: tuple


def run(seed, folder, long):
    def some_of_each(original, choose):
        kinds = [list(make(original, choose)) for make in (cuts, flips, zeroed_pages, miswritten)]
        return [harm for kind in kinds for harm in (kind if long else choose.sample(kind, 6))]

    return run_trials(seed, folder, some_of_each, trial)


def run_trials(seed, folder, make_harms, trial):
    choose, tally, failures = random.Random(seed), Counter(), []
    logging.getLogger("sessiondb").addHandler(logging.NullHandler())
    with closing(Original(folder / "original" / "state.db", choose)) as original:
        harms = make_harms(original, choose)
        for harm in [Harm("no damage", logged, "", ()) for logged in (False, True)] + harms:
            faulthandler.dump_traceback_later(120, exit=True)  # a hang may be inside SQLite, where no exception goes
            try:
                path = original.copy(folder / "trial", harm)
                trial(original, path, harm, tally)
            except Exception as error:  # go on, so that one run shows every fault
                failures.append(f"after {harm}:\n{''.join(traceback.format_exception(error, limit=-3))}")
            finally:
                faulthandler.cancel_dump_traceback_later()
    assert not failures, "\n".join(failures)
    assert tally["no damage", RIGHT] == 2
    figures = {"damaged stores": len(harms)}
    for group in dict.fromkeys(group for group, _ in sorted(tally)):
        figures[group] = "; ".join(f"{what} {n}" for (of, what), n in tally.most_common() if of == group)
    return figures


class Original:
    """A populated store, kept open so that its claims live. Its files are read before and after its last commits."""

    def __init__(self, path, choose):
        self.path, self.clock = path, Clock()
        self.db = db = self.connect(path)
        me = ProcessId.current()
        db.create("idle").append("to be pruned")
        db.create("dead", owner=replace(me, started=me.started + 1)).extend(range(5))
        db.create("owned", owner=me, data={"port": 9222}).pages["tab"] = {"url": "about:blank"}
        db.create("far", owner=replace(me, host="elsewhere"))
        self.held = db.open("held", create=True), db.claim("reserved", lease=1000 * DAY)
        for id in ("owned", "held", "unused"):
            (db.directory(id, temporary=True) / "file").write_text(id)
        (db.directory("lasting") / "file").write_text("lasting")
        db.create("pinned", labels={"pinned": ""}).append("idle, but kept")
        self.transcripts = Files(path.parent / "tools")
        kept, deleted = (self.transcripts.begin(CLAUDE, "hello", SECRETS["github-token"]) for _ in range(2))
        formats.import_files(db, self.transcripts.folder)
        db.redact(sessiondb.Policy(secrets=True))
        db.delete(deleted.id, scope=self.transcripts.name(deleted)[0])
        self.transcripts.grow(kept, "more")
        db.create("before its move")
        (db.directory("before its move") / "file").write_text("moved")
        db.move("before its move", to_id="moved").label({"pinned": "yes"})
        self.clock.now += 10 * DAY
        for scope in ("", "project"):
            chat = db.create("chat", scope=scope, data={"title": "é" * 30}, protocol=2)
            chat.label({"title": "é" * 30, "user": "u1"})
            chat.pages.update(text="word " * 1000, raw=choose.randbytes(6000), **{f"p{n}": [n] for n in range(4)})
            for turn in range(3):
                added = chat.extend({"turn": turn, "text": "x" * choose.randrange(600)} for _ in range(6))
                chat.append(choose.randbytes(200), id=f"blob{turn}", kind="blob")
                with chat.fork(f"fork{turn}", branch="main" if turn else None) as fork:
                    fork.append("its own")
                chat.set_branch("main", added[3].id)
            chat.set_branch("side", added[1].id)
        db.move("fork2", scope="project", to_id="fork3", to_scope="")  # a family in two scopes
        db.delete("chat")  # its forks go on seeing most of its entries
        db.delete("fork1", scope="project")
        by_hand(path, "PRAGMA wal_checkpoint(TRUNCATE)")
        self.files, self.commits = {False: {"": path.read_bytes()}}, [read_all(db)]
        for write in (
            lambda: chat.append("late"),
            lambda: chat.pages.put("late", choose.randbytes(5000)),
            lambda: chat.label({"late": ""}),
            lambda: db.create("late", data={"n": 1}),
        ):
            write()
            self.commits.append(read_all(db))
        self.files[True] = {end: path.with_name(path.name + end).read_bytes() for end in ("", "-wal", "-shm")}
        with self.connect(self.copy(path.parent.with_name("sound"), Harm("", False, "", ()))) as sound:
            self.removable = removed_if_large(sound)
        assert {what[2] for what in self.removable if what[0] == "session"} == {("", "idle"), ("", "dead")}

    def connect(self, path):
        return sessiondb.connect(path, clock=self.clock, durability="normal", auto_prune=False, timeout=1)

    def copy(self, folder, harm):
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(f"{self.path}-files", folder / "state.db-files")
        os.link(f"{self.path}-presence", folder / "state.db-presence")  # so that the claims' marks count here too
        for end, content in self.files[harm.logged].items():
            (folder / f"state.db{end}").write_bytes(spoil(content, *harm.how) if end == harm.file else content)
        if harm.file is None:
            with closing(sqlite3.connect(folder / "state.db", isolation_level=None)) as shell:
                shell.executescript("PRAGMA synchronous=OFF; PRAGMA ignore_check_constraints=ON")
                assert shell.execute(*harm.how).rowcount == 1
        return folder / "state.db"

    def close(self):
        self.db.close()


def spoil(content, verb=None, at=0, bit=0):
    if verb == "flip":
        return content[:at] + bytes([content[at] ^ 1 << bit]) + content[at + 1 :]
    if verb == "zero":
        return content[:at] + bytes(len(content[at : at + PAGE])) + content[at + PAGE :]
    return content[:at] if verb == "cut" else content


def each_file(original):
    for logged, files in original.files.items():
        for end, content in files.items():
            yield logged, end, f"the {end.lstrip('-') or 'database'}", content


def cuts(original, choose):
    for logged, end, name, content in each_file(original):
        sizes = [size for at in range(0, len(content), PAGE) for size in (at, at + choose.randrange(1, PAGE))]
        for size in [1, 100, *sizes, *(len(content) - short for short in (1, 9, 100, 1000))]:
            if size < len(content) and (size or logged):  # an empty file and no WAL is how every store begins
                yield Harm(f"{name} truncated", logged, end, ("cut", size))


def flips(original, choose):
    for logged, end, name, content in each_file(original):
        used = [at for at, byte in enumerate(content) if byte]  # much of a file is empty space
        places = choose.sample(used, 10 if end == "-shm" else 40 if end else 150)
        if not end:  # the headers of the file and of its pages
            places += choose.sample(range(100), 25) + [at + choose.randrange(16) for at in range(0, len(content), PAGE)]
        for at in places:
            yield Harm(f"a bit of {name} flipped", logged, end, ("flip", at, choose.randrange(8)))


def zeroed_pages(original, choose):
    for logged, end, name, content in each_file(original):
        for at in range(0, len(content), PAGE):
            yield Harm(f"a page of {name} zeroed", logged, end, ("zero", at))


def miswritten(original, choose):
    """Every wrong value in every column, in a row where that column is in use."""
    source = original.copy(original.path.parent / "scratch", Harm("", False, "", ()))
    with closing(sqlite3.connect(source)) as shell:
        shell.execute("PRAGMA ignore_check_constraints=ON")
        for (table,) in shell.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            if table == "checksum_backlog":  # which a store that was never migrated leaves empty
                continue
            columns = shell.execute(f"SELECT name, type, pk FROM pragma_table_info('{table}')").fetchall()
            key = ", ".join(name for name, _, primary in columns if primary) or "rowid"
            for column, declared, _ in columns:
                rows = shell.execute(f"SELECT {key} FROM {table} WHERE {column} IS NOT NULL").fetchall()
                for value in WRONG_TYPES + WRONG_VALUES:
                    row = choose.choice(rows or shell.execute(f"SELECT {key} FROM {table}").fetchall())
                    where = f"({key}) = ({', '.join('?' * len(row))})"
                    how = f"UPDATE {table} SET {column} = {value.format(column)} WHERE {where}", row
                    mistyped = value in WRONG_TYPES or (declared == "INTEGER" and value in ("'garbage'", "''", "1.5"))
                    with suppress(sqlite3.IntegrityError):  # SQLite itself will not store some
                        shell.execute(*how)
                        kind = "type" if mistyped and declared != "BLOB" else "value"
                        yield Harm(f"a column of the wrong {kind}", False, None, how)
                    shell.rollback()


def attempt(action, *given, **options):
    try:
        return action(*given, **options)
    except SessionDBError:
        return FAILED


def read_all(db):
    """The answer to every kind of read, by (scope, id, question)."""
    seen = {
        (None, None, "list"): attempt(lambda: [(s.scope, s.id) for s in db.list(dead=True)]),
        (None, None, "scope"): attempt(lambda: [s.id for s in db.list(scope="project", limit=3)]),
        (None, None, "labelled"): attempt(lambda: [(s.scope, s.id) for s in db.list(labels={"user": "u1"})]),
        (None, None, "children"): attempt(lambda: [(s.scope, s.id) for s in db.list(parent="chat")]),
        (None, None, "scopes"): attempt(db.scopes),
        (None, None, "latest"): attempt(lambda: getattr(db.latest(), "uid", None)),
        (None, None, "claims"): attempt(db.claims),
        (None, None, "rules"): attempt(formats.standing_rules, db),
        (None, None, "stats"): attempt(lambda: db.stats().sessions),
    }
    attempt(db.list, where={"port": 9222})  # it leaves out what is damaged, and logs that
    names = [(scope, id) for scope in ("", "project") for id in ("chat", "fork0", "fork1", "fork2")]
    names += [("", id) for id in ("idle", "dead", "owned", "far", "held", "late", "pinned", "moved", "fork3")]
    for scope, id in names:
        session = attempt(db.get, id, scope=scope, dead=True)
        for question, ask in QUESTIONS.items():
            seen[scope, id, question] = session if session in (None, FAILED) else attempt(ask, session)
    return seen


QUESTIONS = {
    "fields": lambda s: (s.uid, s.revision, s.protocol, s.parent, s.created_at, s.data),
    "standing": lambda s: (s.owner, s.updated_at, "pinned" in s.labels),
    "labels": lambda s: s.labels,
    "pages": lambda s: (len(s.pages), list(s.pages.scan()), s.pages.read("p1")),
    "branches": lambda s: s.branches(),
    "main": lambda s: list(s.entries()),
    "tree": lambda s: list(s.entries(None)),
    "some": lambda s: (s.entry("blob0"), list(s.entries(last=2, kind="blob", reverse=True))),
}


def write_all(db):
    attempt(db.search, "its own word x*", limit=None)
    for scope, id in (("project", "chat"), ("", "fork0"), ("", "owned"), ("", "held")):
        if (session := attempt(db.get, id, scope=scope)) not in (None, FAILED):
            attempt(session.append, "more", id="more")
            attempt(session.pages.put, "p1", b"more")
            attempt(session.modify, lambda data: data.update(more=1))
            attempt(session.label, {"title": "more", "user": None})
            attempt(session.size)
            attempt(session.count)
            attempt(lambda s: s.fork().close(), session)
            attempt(session.set_branch, "main", "blob1")
            attempt(session.trim)
            attempt(session.delete)
    attempt(lambda: db.open(create=True).close())
    attempt(lambda: db.claim().release())
    attempt(lambda: db.claim("reserved").release())
    attempt(db.directory, "owned")
    attempt(db.move, "moved", to_id="moved again")
    if (draft := attempt(db.draft, scope="project")) is not FAILED:
        for id in draft:
            draft[id].pages["drafted"] = 1
        attempt(draft.save)


def trial(original, path, harm, tally):
    truth = original.commits[-1 if harm.logged else 0]
    recovered = recovery(original, path, harm, truth)
    assert harm.kind != "no damage" or recovered == "all saved"
    tally["recover", recovered] += harm.kind != "no damage"
    db = attempt(original.connect, path)
    outcome = ERROR
    if db is not FAILED:
        with db:
            seen, problems = read_all(db), attempt(db.check)
            outcome = judge(seen, problems, truth, original.commits if harm.file == "-wal" else [])
            attempt(db.backup, path.with_name("backup.db"))
            attempt(formats.dump, db, path.with_name("dump"))
            attempt(db.prune, dry_run=True)
            require_kept(original, harm, db, path, truth, seen)
            write_all(db)
            attempt(formats.import_files, db, original.transcripts.folder, update=True)
            attempt(formats.standing_rules, db)
            attempt(db.prune)
            attempt(db.check)
    tally[harm.kind, outcome] += 1
    if harm.file in ("-wal", "-shm"):
        assert outcome in (RIGHT, EARLIER, ERROR), outcome
    elif "truncated" in harm.kind:
        assert outcome in (RIGHT, ERROR), outcome


def judge(seen, problems, truth, earlier_commits):
    if seen == truth:
        return RIGHT
    if seen in earlier_commits:
        return EARLIER
    if all(answer in (FAILED, truth[question]) for question, answer in seen.items()):
        assert problems, "a read failed, and check found nothing"
        return ERROR
    assert problems, f"nothing reported the wrong {[q for q in truth if seen[q] not in (FAILED, truth[q])]}"
    return REPORTED


def prune_automatically(db):
    automatic.Pruner(db._core.engine, db._core.claims, db._core.directories, is_on=True).prune_if_due()


def removed_if_large(db):
    """As if the store were too large to be looked through first. Returns all that any prune went to remove."""
    removed = set()

    def watch(module, name, describe):
        def watched(tx, *given):
            removed.update(describe(*given))
            return delete(tx, *given)

        delete = getattr(module, name)
        stack.enter_context(mock.patch.object(module, name, watched))

    with ExitStack() as stack:
        watch(sessions, "delete", lambda row: [("session", row.uid, tuple(row.name)), ("its rows", row.key)])
        watch(claims, "delete", lambda name, token: [("claim", name)])
        watch(entries, "delete", lambda low, high: [("entry", key) for key in range(low, high + 1)])
        watch(housekeeping, "delete_orphans", lambda key: [("its rows", key)])  # as if a cascade is damaged
        stack.enter_context(mock.patch.object(sweep, "_LARGEST_CHECKED", 0))
        with mock.patch.object(families, "pointers_into_unswept", return_value={}):  # it sees only the newest rows
            prune_automatically(db)
        attempt(db.prune, older_than=timedelta(days=5), max_bytes=100_000)
    return removed


def require_kept(original, harm, db, path, truth, before):
    """No prune removes more than from a sound store. What a live session rightly showed before, it shows after.

    The second holds only of a small file: deleting from a broken B-tree, as any write to it, can cost other rows.
    """
    with original.connect(other := original.copy(path.parent.with_name("large"), harm)) as large:
        assert not (wrongly := removed_if_large(large) - original.removable), f"prune removed {wrongly}"
    prune_automatically(db)
    attempt(db.prune, older_than=timedelta(days=5))
    after = read_all(db)
    for scope, id in {question[:2] for question in truth} - {(None, None), ("", "idle"), ("", "dead")}:
        lost = [q for q in QUESTIONS if truth[scope, id, q] == before[scope, id, q] != after[scope, id, q]]
        assert not lost, f"prune cost {scope}/{id} its {lost}"
    for folder in (path.parent, other.parent):
        assert {"lasting", "moved", "owned", "held"} <= {f.read_text() for f in folder.glob("state.db-files/**/file")}


def values_in(seen):
    pages = (page.value for (_, _, what), answer in seen.items() if what == "pages" and answer for page in answer[1])
    logged = (entry.data for (_, _, what), answer in seen.items() if what == "tree" and answer for entry in answer)
    return set(map(repr, (*pages, *logged)))


def recovery(original, path, harm, truth):
    """The result is sound whatever the damage, the source is untouched, and a loss that can be known is told."""
    files = {file: file.read_bytes() for file in path.parent.glob("state.db*") if file.suffix in (".db", ".db-wal")}
    try:
        report = formats.recover(path, path.with_name("recovered.db"))
    except VersionError:
        assert harm.how[0] == "flip" and not harm.file
        return "refused, as its version reads as a later one"
    except CorruptError:
        assert harm.how[0] == "cut" and harm.how[1] < 16 * PAGE
        return "refused, as no row is left"
    assert files == {file: file.read_bytes() for file in files}
    with original.connect(path.with_name("recovered.db")) as db:
        assert db.check() == []
        seen = read_all(db)
        formats.dump(db, path.with_name("recovered.jsonl"))
    with sessiondb.connect(":memory:") as copy:
        assert formats.restore(copy, path.with_name("recovered.jsonl")).errors == []
    assert FAILED not in seen.values()
    assert values_in(seen) <= set().union(*map(values_in, original.commits)), "recover kept a damaged value"

    def is_like(state):
        return all(seen[question] == state[question] for question in state if question[1])

    if is_like(truth):
        return "all saved" + ", with a doubt" * bool(report.losses)
    if report.losses:
        return "a loss reported"
    assert harm.file == "-wal" and any(map(is_like, original.commits)), "recover passed damage off as sound"
    return EARLIER
