"""Processes on macOS, against a fake kernel."""

import signal
from dataclasses import replace

import pytest

from sessiondb import ClaimedError, Liveness, ProcessId
from tests.support import by_hand, ids
from tests.support.mac import BOOTED, Mac

pytestmark = pytest.mark.linux_only("the fake kernel stands on Linux's processes")
ALIVE, DEAD, UNKNOWN = Liveness.ALIVE, Liveness.DEAD, Liveness.UNKNOWN
STEPS = [-86_400, -30, -3, 3, 10, 30, 86_400]


@pytest.fixture
def mac(monkeypatch):
    return Mac(monkeypatch)


def hand_over(path, id, process):
    """Leaves a claim whose holder is that process, which on a Mac has no lock file to show that it lives."""
    columns = ", ".join(f"holder_{field}" for field in vars(process))
    insert = f"INSERT INTO claims (scope, id, token, claimed_at, {columns}) VALUES ('', ?, 'theirs', 0, ?, ?, ?, ?, ?)"
    by_hand(path, insert, id, *vars(process).values())


@pytest.mark.parametrize("step", STEPS)
def test_a_step_of_the_clock_costs_the_living_nothing(mac, db, path, crew, step):
    before = crew.sleeper()
    mac.step_clock(step)
    after = crew.sleeper()
    db.create("before", owner=before.id)
    db.create("after", owner=after.id)
    hand_over(path, "chat", after.id)
    mac.step_clock(step)
    assert (ProcessId.of(before.pid), ProcessId.of(after.pid)) == (before.id, after.id)
    assert [before.id.liveness(), after.id.liveness()] == [ALIVE, ALIVE]
    pruned = db.prune()
    assert (pruned.sessions, pruned.claims, ids(db.list())) == ([], [], ["after", "before"])
    with pytest.raises(ClaimedError):
        db.claim("chat")


def test_another_network_strands_no_claim(mac, db, path, crew):
    holder = crew.sleeper()
    hand_over(path, "chat", holder.id)
    mac.name = "dhcp-10-1-2-3.office.example"
    assert holder.id.liveness() is ALIVE
    holder.kill()
    db.claim("chat").release()


def test_a_reused_pid_is_dead_and_gets_no_signal(mac, crew):
    child = crew.sleeper()
    mac.reuse(child.pid)
    assert child.id.liveness() is DEAD
    assert not child.id.signal(signal.SIGKILL)


def test_a_reboot_ends_what_began_before_it(mac, crew):
    child = crew.sleeper()
    mac.reboot()
    assert child.id.liveness() is DEAD
    on_a_copy_of_this_machine = replace(child.id, started=round(mac.booted * 1000) + 1)
    assert on_a_copy_of_this_machine.liveness() is UNKNOWN


def test_another_mac_of_the_same_name_is_not_judged(mac, crew):
    child = crew.sleeper()
    old = mac.as_first_released(child.pid)
    child.kill()
    mac.machine = bytes(16)
    assert [child.id.liveness(), old.liveness()] == [UNKNOWN, UNKNOWN]


@pytest.mark.parametrize("later", [0, *STEPS])
@pytest.mark.parametrize("earlier", [0, *STEPS])
def test_a_living_process_that_the_first_release_recorded_is_never_dead(mac, earlier, later):
    mac.step_clock(earlier)
    old = mac.as_first_released(ProcessId.current().pid, recorder_saw_boot=BOOTED)
    mac.step_clock(later)
    assert old.liveness() is (UNKNOWN if earlier else ALIVE)
    mac.name = "another.network"
    assert old.liveness() is not DEAD


@pytest.mark.parametrize("name", ["laptop.local", "another.network"])
def test_an_ended_process_that_the_first_release_recorded_is_dead(mac, db, crew, name):
    child = crew.sleeper()
    for id in "ab":
        db.create(id, owner=mac.as_first_released(child.pid))
    mac.name = name
    assert db.delete("a", if_owner=child.pid)
    child.kill()
    assert db.prune().sessions == [("", "b")]
