"""One store, several machines."""

import os
import time

import pytest

from sessiondb import ClaimedError, Liveness
from tests.support import by_hand, eventually, ids, unshare
from tests.support.proxy import Proxy

pytestmark = pytest.mark.postgres_only

# Evaluates what it hears, and answers with the value or the name of the error.
HOST = """
    import socket, subprocess
    socket.sethostname(args[0])
    db = sessiondb.connect(args[1], auto_prune=False)
    def leave_dead_owner(id):
        owner = subprocess.Popen(["sleep", "600"])
        db.create(id, owner=owner.pid)
        owner.kill(), owner.wait()
    say()
    while True:
        try:
            say(eval(hear()))
        except sessiondb.SessionDBError as error:
            say(type(error).__name__)
"""


@pytest.fixture
def host(crew, target, tmp_path):
    """Starts a machine with a name, pids and a state directory of its own."""

    def start(name, url=target):
        env = os.environ | {"XDG_STATE_HOME": str(tmp_path / name)}
        return crew.ready(HOST, name, url, under=unshare("--uts", "--pid", "--mount-proc"), env=env)

    return start


def test_a_holder_that_is_cut_off_loses_its_claim_after_the_lease_and_writes_nothing(db, host, postgres, target):
    with Proxy(postgres, target) as proxy:
        north, south = host("north", proxy.url), host("south")
        assert north.ask("(chat := db.open('chat', create=True, lease=1.5)).append('north').data") == "north"
        [first] = db.claims()
        assert first.liveness is Liveness.UNKNOWN
        eventually(lambda: db.claims()[0].expires_at > first.expires_at)
        assert south.ask("db.open('chat')") == "ClaimedError"

        proxy.cut()
        [last] = db.claims()
        assert south.ask("(chat := db.open('chat', wait=60)).append('south').data") == "south"
        assert db.claims()[0].claimed_at >= last.expires_at

        proxy.mend()
        proxy.reset()
        for write in ("chat.append('late')", "chat.pages.put('p', 1)", "chat.replace({'a': 1})", "chat.delete()"):
            assert north.ask(write) == "ClaimLostError"
        assert north.ask("chat.close()") is None
    assert south.ask("chat.append('still south').data") == "still south"
    chat = db.get("chat")
    assert ([e.data for e in chat.entries()], chat.data, dict(chat.pages)) == (
        ["north", "south", "still south"],
        {},
        {},
    )


def test_each_host_prunes_only_its_own_dead_owners(db, host):
    north, south = host("north"), host("south")
    north.ask("leave_dead_owner('n')")
    south.ask("leave_dead_owner('s')")
    assert (db.prune().sessions, ids(db.list())) == ([], ["s", "n"])
    prune = "[(report := db.prune()).sessions, report.unknown_sessions]"
    assert north.ask(prune) == [[["", "n"]], [["", "s"]]]
    assert south.ask(prune) == [[["", "s"]], []]


@pytest.mark.parametrize("order", ["lasting first", "temporary first"])
def test_a_lasting_directory_is_not_pruned_because_another_host_has_it_as_temporary(
    connect, clock, monkeypatch, tmp_path, order
):
    db = connect(clock=clock)

    def on(host):
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / host))
        return db

    hosts = ["lasting", "temporary"] if order == "lasting first" else ["temporary", "lasting"]
    folders = {host: on(host).directory("a", temporary=host == "temporary") for host in hosts}
    scratch = on("temporary").directory("b", temporary=True)
    assert folders["lasting"] != folders["temporary"]
    clock.now += 2 * 24 * 60 * 60
    for host in ("lasting", "temporary", "lasting"):
        on(host).prune()
    assert (folders["lasting"].exists(), scratch.exists()) == (True, False)


def test_a_holder_that_died_on_this_host_is_taken_over_at_once(db, crew):
    holder = crew.ready("session = connect().open('a', create=True, lease=3600); say(); hear()")
    with pytest.raises(ClaimedError):
        db.open("a")
    holder.kill()
    db.open("a").close()


def test_once_its_lease_has_lapsed_any_write_displaces_a_holder_on_another_host(db, connect, target):
    with db.open("a", create=True) as held:
        by_hand(target, "UPDATE claims SET checksum = NULL, holder_host = 'far'")
        theirs = connect().get("a")
        with pytest.raises(ClaimedError):
            theirs.append(1)
        by_hand(target, "UPDATE claims SET checksum = NULL, expires_at = 1")
        theirs.append(1)
        assert (db.claims(), len(list(held.entries()))) == ([], 1)


@pytest.mark.parametrize("error", [-86400, 86400])
def test_leases_and_ages_go_by_the_servers_clock(db, crew, error):
    with db.open("held", create=True):
        db.create("recent")
        code = """
            from datetime import timedelta
            true_time = time.time
            time.time = lambda: true_time() + int(args[0])
            pruned = connect().prune(older_than=timedelta(hours=1), keep_latest=0).sessions
            db = connect()
            claim = db.claim("theirs")
            say([pruned, outcome(lambda: db.open("held"))])
            hear()
        """
        assert crew.start(code, error).hear() == [[], "ClaimedError"]
        assert [abs(claim.expires_at.timestamp() - time.time()) < 3600 for claim in db.claims()] == [True, True]
