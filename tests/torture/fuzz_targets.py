"""What is fuzzed, and what must hold afterwards. A target takes a file's content and says whether it was accepted."""

import contextlib
import io
import json
import os
import random
import re
import sqlite3
import zlib

import sessiondb
from sessiondb import InvalidInputError, Policy, ProjectPolicy, RefusedError, VersionError, formats
from tests.torture import fuzz_seeds
from tests.torture.mutating import parse_line

POLICY = {"redact": {"r": "redact me"}, "withhold": {"w": "withhold me"}, "refuse": {"x": "refuse me"}}
STOPPED = [pattern for table in POLICY.values() for pattern in table.values()]
AT_A_LIMIT = r"200 levels|2\*\*53"
FORMATS = ["pi", *fuzz_seeds.TRANSCRIBING, "chrome-agent", "dure", "lean-ctx", "dump"]
# dure's files must be named for their ids; the other names are those that a format is guessed from.
FILE_NAMES = ["1.json", "1.json", "4.json", "sessions.json", "20261006-091500.json", "2026-01-02T03-04Z_s.jsonl"]
UUID = "01900000-0000-7000-8000-000000000004"
TRANSCRIPT_NAMES = [f"{UUID}.jsonl", "agent-1.jsonl", f"rollout-2026-09-07T11-00-00-{UUID}.jsonl", "rollout.json"]
TRANSCRIPT_NAMES += [
    "events.jsonl",
    "session-2026-11-02T01-00-aaaaaaaa.jsonl",
    "session-2025-12-01T01-00-bbbbbbbb.json",
]


def connect(policy=None, now=fuzz_seeds.NOW):
    return sessiondb.connect(":memory:", policy=policy, auto_prune=False, clock=lambda: now)


class Loading:
    """The stores are emptied after each input, as making one costs far more."""

    toml = False
    names = FILE_NAMES

    def __init__(self, folder):
        self.folder = folder
        self.plain, self.guarded = connect(), connect(Policy(**POLICY, keep=()))
        self.copy = connect(now=fuzz_seeds.NOW + 1)  # later, or it would move the newest sessions back to its present

    def __call__(self, content):
        rng = random.Random(zlib.crc32(content))  # so that the saved input is all that a replay needs
        db = self.guarded if rng.random() < 0.3 else self.plain
        file = self.folder / rng.choice(self.names)
        file.write_bytes(content)
        os.utime(file, (fuzz_seeds.NOW, fuzz_seeds.NOW))
        imported, said = self.load(db, file, rng)
        assert file.read_bytes() == content, "the source was changed"
        file.unlink()
        stored = [(session.scope, session.id) for session in db.list(dead=True)]
        assert sorted(stored) == sorted(imported), "the store does not hold the sessions that were reported"
        if imported:
            said += self.read_back(db).decode()
            empty(db)
        require_empty(db)
        assert db is self.plain or not any(text in said for text in STOPPED), "text got past the policy"
        return bool(imported)

    def read_back(self, db):
        assert db.check() == []
        for session in db.list(dead=True):
            assert isinstance(session.data, dict)
            session.usage(by="day")
            assert list(dict(session.pages)) == session.pages.names()
            every = {entry.id for entry in session.entries(None)}
            for branch, tip in session.branches().items():
                path = [entry.id for entry in session.entries(branch)]
                assert set(path) <= every
                list(session.messages(branch))
                assert path[-1:] == ([tip] if tip else [])
            for format in ("pi", "pi-v4", "json"):
                self.export_and_import(db, session, format)
        dump = dumped(db)
        (file := self.folder / ".dump").write_bytes(dump)
        formats.restore(self.copy, file)
        assert dumped(self.copy) == dump, "a restored copy differs"
        empty(self.copy)
        return dump

    def export_and_import(self, db, session, format):
        formats.export_session(db, session.id, stream := io.BytesIO(), format=format, scope=session.scope)
        (file := self.folder / ".export").write_bytes(stream.getvalue())
        errors = formats.import_files(self.copy, file).errors
        assert format != "json" or [copy.labels for copy in self.copy.list(dead=True)] == [session.labels]
        empty(self.copy)
        # An export for pi wraps what pi cannot read and numbers what it adds, which takes a value at a limit past it.
        errors = [error for error in errors if format == "json" or not re.search(AT_A_LIMIT, error.cause)]
        assert not errors, f"its export as {format} cannot be imported: {errors}"


class Importers(Loading):
    seeds = staticmethod(fuzz_seeds.for_importers)

    def load(self, db, file, rng):
        """Whatever is wrong with a file goes into the report, so here not even our own errors may come out."""
        format = rng.choice(FORMATS) if rng.random() < 0.1 else None
        (self.folder / "1_snapshot.txt").write_bytes(rng.choice((b"notes\r\n", b"\xff", b"refuse me")))
        path = rng.choice((file, self.folder))
        report = formats.import_files(db, path, format=format, local_pids=rng.random() < 0.2)
        assert report.imported or report.errors, "the file was passed over in silence"
        return report.imported, repr(report)


class Transcripts(Loading):
    seeds = staticmethod(fuzz_seeds.for_transcripts)
    names = TRANSCRIPT_NAMES

    def load(self, db, file, rng):
        """Its first lines, then all of it as an update. After that the store must lack nothing that the file has."""
        content = file.read_bytes()
        file.write_bytes(b"".join(content.splitlines(keepends=True)[: rng.randrange(12)]))
        first = formats.import_files(db, file, update=True)
        file.write_bytes(content)
        report = formats.import_files(db, file, update=True)
        assert report.imported or report.existing or report.errors, "the file was passed over in silence"
        os.utime(file, (fuzz_seeds.NOW, fuzz_seeds.NOW))  # so that it is compared, line by line
        assert not formats.import_files(db, file, update=True).imported, "the same file added something twice"
        return list({*first.imported, *report.imported}), repr((first, report))


class OpenCode(Loading):
    seeds = staticmethod(fuzz_seeds.for_opencode)

    def load(self, db, file, rng):
        """Its lines become the rows of a database: the first of them, then all as an update."""
        rows = [row for row in map(parse_line, file.read_bytes().splitlines()) if isinstance(row, dict)]
        reports = []
        for some in (rows[: rng.randrange(12)], rows, rows):
            write_rows(database := self.folder / "opencode.db", some)
            reports.append(formats.import_files(db, database, update=True))
        assert any(reports[1]), "the file was passed over in silence"
        assert not reports[2].imported, "the same rows added something twice"
        return list({name for report in reports for name in report.imported}), repr(reports)


def write_rows(file, rows):
    """Those that SQLite takes."""
    file.unlink(missing_ok=True)
    with contextlib.closing(sqlite3.connect(file)) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        for release in (fuzz_seeds.SAMPLES / "opencode").iterdir():
            for create in re.findall(r"^CREATE TABLE (.*?;)", release.read_text(), re.M):
                database.execute(f"CREATE TABLE IF NOT EXISTS {create}")
        for row in rows:
            with contextlib.suppress(sqlite3.Error, ValueError, OverflowError, RecursionError):
                names = [
                    name for (name,) in database.execute("SELECT name FROM pragma_table_info(?)", [row.get("table")])
                ]
                fields = [json.dumps(each) if isinstance(each, dict | list) else each for each in map(row.get, names)]
                database.execute(f"INSERT INTO {names and row['table']} VALUES ({', '.join('?' * len(names))})", fields)


class Restore(Loading):
    seeds = staticmethod(fuzz_seeds.for_restore)

    def load(self, db, file, rng):
        try:
            report = formats.restore(db, file)
        except (InvalidInputError, VersionError) as error:
            return [], str(error)
        return report.imported, repr(report)


class PolicyFiles:
    toml = True
    data = {"notes": ["redact me", "withhold me", "café 😀 \ud83d\0", "first\nsecond", "[REDACTED:r] 123456"], "n": 1}  # noqa: RUF012

    def __init__(self, folder):
        self.folder, self.file = folder, folder / ".sessiondb" / "policy.toml"
        self.file.parent.mkdir(exist_ok=True)
        self.db = connect(ProjectPolicy())

    @staticmethod
    def seeds():
        return fuzz_seeds.POLICIES

    def __call__(self, content):
        self.file.write_bytes(content)
        try:
            Policy.from_file(self.file)
        except InvalidInputError:
            assert not self.write(), "a file that is invalid let a write through"
            return False
        self.write()
        return True

    def write(self):
        db = self.db
        try:
            created = db.create("_", scope=self.folder, data=self.data)
        except RefusedError:
            require_empty(db)
            return False
        assert db.get("_", scope=self.folder).data == created.data
        for values in ([b"\xff caf\xe9"], [*self.data["notes"][::2], "password=ghp_" + "a1B2" * 9]):
            before = list(created.entries())
            try:
                written = created.extend(values)
            except RefusedError:
                written = []
            assert list(created.entries()) == before + written
        assert db.check() == []
        dumped(db)
        empty(db)
        return True


TARGETS = {
    "importers": Importers,
    "transcripts": Transcripts,
    "opencode": OpenCode,
    "restore": Restore,
    "policy": PolicyFiles,
}


def dumped(db):
    formats.dump(db, file := io.BytesIO())
    return file.getvalue()


def empty(db):
    for session in db.list(dead=True):
        assert session.delete()
    db.prune()
    with db._core.engine.transaction() as tx:  # or the next input would be passed over, as one that was deleted
        tx.execute("DELETE FROM sources")
        tx.execute("DELETE FROM standing_rules")


def require_empty(db):
    stats = db.stats()
    assert (stats.sessions, stats.pages, stats.entries) == (0, 0, 0), f"something was left behind: {stats}"
