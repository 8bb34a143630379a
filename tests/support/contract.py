"""What holds for every tool: its sessions survive each generic operation, or that is refused and changes nothing."""

from datetime import timedelta

import pytest

from sessiondb import InvalidInputError, Policy, formats
from tests.support.cli import call

ASKED, ANSWERED = "Which quince keeps?", "The Vranja keeps."


class Contract:
    """A tool's tests inherit it, and say how a session with `ASKED` and `ANSWERED` is made and read."""

    tool = ""
    has_log = True  # else it has only data
    is_told_apart = True  # from a session of no tool
    refuses = ()  # of "append" and "cut"

    def make(self, db, folder):
        raise NotImplementedError

    def read(self, db, session):
        """Something that has the session's text, as the tool itself gets it. Without an adapter, what is stored."""
        return [session.data, *(entry.data for entry in session.entries())]

    @pytest.fixture
    def session(self, db, target, tmp_path):
        self.location = lambda store: target if store is db else store.location  # which has no password
        self.make(db, tmp_path / "files")
        [session] = db.list()
        return session

    def check(self, db, session, asked=ASKED):
        session = db.get(session.id, scope=session.scope)
        assert asked in repr(self.read(db, session))
        spoken = [(message.role, message.text) for message in session.messages()]
        assert spoken[:2] == [("user", asked), ("assistant", ANSWERED)] * self.has_log
        shown = call(self.location(db), "show", "--full", session.id, f"--scope={session.scope}")
        assert (shown.status, asked in shown.out, ANSWERED in shown.out) == (0, True, self.has_log)
        assert (session.scope, session.id) in [(hit.scope, hit.id) for hit in db.search("which keeps")]
        assert db.check() == []

    def test_it_reads_the_same_everywhere(self, db, session):
        self.check(db, session)
        if self.is_told_apart:
            assert len(call(self.location(db), "list", "--json", "--tool", self.tool).json) == 1

    def test_its_own_id_finds_it(self, db, session):
        """An import remembers that through a move."""
        if self.is_told_apart:
            assert [hit.id for hit in db.search(session.id)] == [session.id]
        if "tool" in session.labels:
            db.move(session.id, scope=session.scope, to_id="moved")
            assert [hit.id for hit in db.search(session.id)] == ["moved"]

    @pytest.mark.parametrize("command", ["show --full", "export --format markdown", "export --format html"])
    def test_it_is_printed_without_what_a_policy_names(self, db, session, tmp_path, command):
        (policy := tmp_path / "policy.toml").write_text("redact.fruit = 'quince'")
        printed = call(self.location(db), *command.split(), f"@{session.uid}", "--policy", policy)
        assert (printed.status, "quince" in printed.out) == (0, False)
        if self.has_log:
            assert "REDACTED:fruit" in printed.out and ANSWERED in printed.out

    def test_append(self, db, session):
        session.append({"note": "reviewed"}, branch="notes")
        session.pages["note"] = "reviewed"
        if "append" in self.refuses:
            with pytest.raises(InvalidInputError, match="another branch"):
                session.append({"note": "reviewed"})
            with pytest.raises(InvalidInputError, match="another branch"):
                session.extend([{"note": "reviewed"}])
        elif self.has_log:
            session.append({"note": "reviewed"})
        self.check(db, session)

    def test_fork(self, db, session):
        session.fork("copy").close()
        session.delete()
        db.prune()
        self.check(db, db.get("copy", scope=session.scope))

    def test_fork_of_one_path(self, db, session):
        if "cut" in self.refuses:
            with pytest.raises(InvalidInputError, match="fork all of it"):
                session.fork("copy", at=next(session.entries(last=1)).id)
            assert len(db.list()) == 1
        elif self.has_log:
            session.fork("copy", branch="main").close()
            self.check(db, db.get("copy", scope=session.scope))
        self.check(db, session)

    def test_a_fork_and_a_move_add_no_usage(self, db, session):
        before = db.usage(by="model")
        session.fork("copy").close()
        assert db.move(session.id, scope=session.scope, to_id="moved").usage(by="model") == before
        assert (db.usage(by="model"), db.get("copy", scope=session.scope).usage()) == (before, [])

    def test_move(self, db, session):
        self.check(db, db.move(session.id, scope=session.scope, to_id="moved"))

    def test_redact(self, db, session):
        assert db.redact(Policy(redact={"fruit": "quince"})).skipped == []
        self.check(db, session, ASKED.replace("quince", "[REDACTED:fruit]"))
        assert db.search("quince") == []

    def test_trim_and_prune(self, db, session):
        session.trim()
        db.prune(scrub=True)
        self.check(db, session)
        labels = {"tool": self.tool} if "tool" in session.labels else None
        db.prune(older_than=timedelta(microseconds=1), keep_latest=0, labels=labels)
        left = 1 if session.owner else 0  # who may be alive
        assert (len(db.list()), len(db.search("quince")), db.check()) == (left, left, [])

    def test_dump_and_restore(self, db, session, connect, tmp_path):
        formats.dump(db, tmp_path / "dump.jsonl")
        other = connect(tmp_path / "other" / "state.db")
        assert formats.restore(other, tmp_path / "dump.jsonl").errors == []
        self.check(other, session)

    def test_recover(self, db, path, session, connect):
        db.close()
        new = path.with_name("new.db")
        assert formats.recover(path, new).losses == []
        self.check(connect(new), session)
