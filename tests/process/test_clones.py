"""Machines from one image have one host name and machine id, and differ only in their boot."""

import pickle
from dataclasses import replace

import pytest

from sessiondb import ClaimedError, ExistsError, Liveness, ProcessId
from sessiondb.cli.reading import Reader
from sessiondb.process import SharedProcessId, identity, portable
from tests.support import by_hand, ids
from tests.support.mac import Mac

pytestmark = pytest.mark.linux_only("it changes what /proc says")


@pytest.fixture
def clone(monkeypatch):
    """A process on a copy of this machine."""
    from sessiondb.process import linux

    read = linux._read
    monkeypatch.setattr(linux, "_read", lambda path: "0123" if path.endswith("machine-id") else read(path))
    monkeypatch.setattr(linux, "_context", None)
    return replace(ProcessId.current(), boot="the boot of the copy")


@pytest.mark.postgres_only
class TestOnAServer:
    def test_a_clone_keeps_its_claim(self, db, connect, target, clone):
        with connect().open("chat", create=True) as chat:
            by_hand(target, "UPDATE claims SET checksum = NULL, holder_boot = ?", clone.boot)
            [claim] = db.claims()
            assert claim.liveness is claim.holder.liveness() is Liveness.UNKNOWN
            with pytest.raises(ClaimedError):
                db.open("chat")
            assert db.prune().unknown_claims == [("", "chat")]
            chat.append("still mine")

    def test_a_clone_keeps_its_session(self, db, clone, dead):
        db.create("1", owner=clone)
        assert db.prune().sessions == []
        assert (ids(db.list()), db.scopes()) == (["1"], [""])
        owner = db.get("1").owner
        assert owner.liveness() is pickle.loads(pickle.dumps(owner)).liveness() is Liveness.UNKNOWN
        assert owner == clone and clone == owner and {owner} == {clone}
        with pytest.raises(ExistsError):
            db.create("1")
        with db.claim() as claim:
            assert claim.id == "2"
        db.create("gone", owner=replace(clone, pid=dead.pid))
        assert not db.delete("gone", if_owner=dead.pid)
        assert db.delete("1", if_owner=clone)

    def test_a_draft_keeps_a_clones_session(self, db, clone):
        db.create("theirs", owner=clone)
        with db.draft() as draft:
            draft.add("given", {"n": 1}, owner=clone)
            db.create("given")
            assert draft.save(overwrite=True).pruned == []
            assert sorted(draft) == ["given", "theirs"]
        assert db.get("given").data == {"n": 1}

    def test_the_command_does_not_call_a_clone_dead(self, db, clone):
        assert Reader(db).session(db.create("a", owner=clone))["liveness"] is Liveness.UNKNOWN

    def test_an_owner_of_this_boot_still_dies(self, db, crew):
        owner = crew.sleeper()
        db.create("a", owner=owner.pid)
        owner.kill()
        assert db.prune().sessions == [("", "a")]


def test_on_sqlite_another_boot_is_a_reboot(db, clone):
    db.create("a", owner=clone)
    assert db.prune().sessions == [("", "a")]


def test_another_boot_of_a_mac_is_no_proof_on_a_server(monkeypatch):
    mac = Mac(monkeypatch)
    before = ProcessId.current()
    mac.reboot()
    assert before.liveness() is Liveness.DEAD
    assert SharedProcessId(**vars(before)).liveness() is Liveness.UNKNOWN


def test_without_a_boot_id_an_absent_pid_is_no_proof_on_a_server(monkeypatch, crew):
    monkeypatch.setattr(identity, "platform", portable)
    child = crew.sleeper()
    shared = SharedProcessId(**vars(child.id))
    assert shared.liveness() is Liveness.ALIVE
    child.kill()
    assert (child.id.liveness(), shared.liveness()) == (Liveness.DEAD, Liveness.UNKNOWN)
