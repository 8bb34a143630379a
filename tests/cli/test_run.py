"""`sessiondb run`, with real processes."""

import json
import os
import signal
import subprocess
import sys

import pytest

from sessiondb import Liveness, ProcessId
from tests.support import KILLED, PRELUDE, eventually, ids
from tests.support.cli import COMMAND, shell, spawn

pytestmark = pytest.mark.posix_only("they use a POSIX shell and signals")

# Says its pid, and lives until its input ends.
WAITER = ("sh", "-c", "echo $$; exec cat")

# Says the number of each signal that it gets.
LISTENER = """
heard = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
signal.pthread_sigmask(signal.SIG_BLOCK, heard)
threading.Thread(target=hear, daemon=True).start()
say()
while True:
    say(signal.sigwait(heard))
"""


@pytest.fixture
def start(path, db, crew):
    """Starts `sessiondb run`, after the Python code `before` has run in its process."""

    def start(*arguments, before="", **options):
        if not before:
            return crew.command([*COMMAND, "--db", path, "run", *arguments], **options)
        code = f"{before}\nsys.argv[1:] = ['--db', path, 'run', *args]\nfrom sessiondb.cli import main; main()"
        return crew.start(code, *arguments, **options)

    return start


def python(code):
    return sys.executable, "-c", PRELUDE + code, ""


def after_each(method, code):
    """For `before`: runs `code` whenever a method of the library has returned or raised."""
    return (
        f"def watched(*a, real=sessiondb.{method}, **k):\n"
        f"    try: return real(*a, **k)\n"
        f"    finally: {code}\n"
        f"sessiondb.{method} = watched"
    )


def end(run):
    run.process.stdin.close()
    return run.process.wait()


def test_the_command_owns_an_unclaimed_session_for_as_long_as_it_lives(db, start):
    run = start("--id", "job", "--scope", "s", "--", *WAITER, "--token=swordfish")
    owner = ProcessId.of(run.hear())
    session = db.get("job", scope="s")
    assert (session.owner, session.data, db.claims()) == (owner, {"program": "sh"}, [])
    assert end(run) == 0
    assert db.list(dead=True) == []


def test_run_makes_a_store_in_which_the_command_can_write_to_its_own_session(tmp_path):
    code = (
        "os.chdir('/')\n"
        "with sessiondb.connect().open(os.environ['SESSIONDB_ID'], scope=os.environ['SESSIONDB_SCOPE']) as own:\n"
        "    own.pages['p'] = 1\n"
        "    say([own.scope, own.id, own.owner.pid == os.getpid()])"
    )
    assert spawn("new/state.db", "run", "--scope", "s", *python(code), cwd=tmp_path).json == ["s", "1", True]


def test_runs_without_an_id_take_different_numbers(db, start):
    db.create("2")
    runs = [start("sh", "-c", "echo $SESSIONDB_ID; exec cat") for _ in range(3)]
    assert sorted(run.hear() for run in runs) == [1, 3, 4]


def test_options_after_the_command_and_its_streams_are_its_own(path, db):
    outcome = spawn(path, "run", "sh", "-c", 'cat; echo "$@" >&2; exit 7', "sh", "--id", "--help", input="in")
    assert outcome == (7, "in", "--id --help\n")


def test_a_command_ended_by_a_signal_gives_128_plus_its_number(db, start):
    run = start(*WAITER)
    run.hear()
    run.process.terminate()
    assert run.process.wait() == 128 + signal.SIGTERM
    assert db.list(dead=True) == []


@pytest.mark.parametrize(("command", "status"), [("no-such-program", 127), ("", 127), (os.devnull, 126)])
def test_a_command_that_cannot_start_leaves_no_session(path, db, command, status):
    assert f"cannot run {command!r}" in spawn(path, "run", command).error(status)
    assert (db.list(dead=True), db.claims()) == ([], [])


@pytest.mark.parametrize(("arguments", "status"), [
    (["no-such-program"], 127),
    ([""], 127),
    ([os.devnull], 126),
    (["/"], 126),
    (["--id", "", "true"], 2),
    (["--scope", "x" * 3000, "true"], 2),
])  # fmt: skip
def test_a_refused_run_makes_no_store(path, arguments, status):
    spawn(path, "run", *arguments).error(status)
    assert not path.parent.exists()


def test_without_a_usable_store_the_command_is_not_run(tmp_path):
    outcome = spawn(tmp_path, "run", "echo", "ran")
    assert "not a regular file" in outcome.error(125)
    assert outcome.out == ""


@pytest.mark.parametrize(
    ("mishap", "status"),
    [
        ("die()", KILLED),
        ("(_ for _ in ()).throw(sessiondb.StorageError())", 125),
    ],
    ids=["killed", "failed"],
)
def test_the_command_never_runs_without_its_session(db, start, mishap, status):
    run = start("echo", "ran", before=f"sessiondb.Claim.publish = lambda *a, **k: (time.sleep(0.1), {mishap})")
    assert run.process.stdout.read() == ""  # to its end, so the forked child is gone too
    assert run.process.wait() == status
    assert db.list(dead=True) == []


def test_a_second_run_names_the_command_even_after_the_first_run_was_killed(path, start):
    first = start("--id", "job", *WAITER)
    owner = ProcessId.of(first.hear())
    assert f"process {owner.pid};" in spawn(path, "run", "--id", "job", "true").error(75)
    first.kill()
    assert f"process {owner.pid};" in spawn(path, "run", "--id", "job", "true").error(75)
    end(first)
    eventually(lambda: owner.liveness() is Liveness.DEAD)
    assert spawn(path, "run", "--id", "job", "echo", "ran") == (0, "ran\n", "")


def test_a_claimed_name_is_refused_when_the_wait_is_over(path, db):
    with db.claim("job"):
        assert f"process {os.getpid()};" in spawn(path, "run", "--id", "job", "--wait", "0.1", "true").error(75)


@pytest.mark.parametrize(("owner", "cause"), [(None, "no owner"), (ProcessId(77), "process 77, which cannot be seen")])
def test_a_session_that_is_not_provably_over_is_never_replaced(path, db, owner, cause):
    uid = db.create("job", owner=owner).uid
    assert cause in spawn(path, "run", "--id", "job", "true").error(75)
    assert db.get("job").uid == uid


def test_a_session_that_took_the_name_meanwhile_is_not_deleted(db, start):
    run = start("--id", "job", *WAITER)
    run.hear()
    db.delete("job")
    db.create("job")
    assert end(run) == 0
    assert ids(db.list()) == ["job"]


def test_a_claim_on_the_ended_session_changes_neither_the_status_nor_the_output(db, start):
    run = start("--id", "job", *WAITER, stderr=subprocess.STDOUT)
    run.hear()
    with db.claim("job"):
        assert (end(run), run.process.stdout.read()) == (0, "")


def test_wait_outlasts_a_claim_and_then_a_living_session(db, crew, start):
    owner = crew.sleeper()
    with db.claim("job") as claim:
        tries = after_each("Store.claim", "say(type(sys.exception()).__name__)")
        run = start("--id", "job", "--wait", "inf", "echo", '"ran"', before=tries)
        assert run.hear() == "ClaimedError"
        claim.publish(owner=owner.pid)
    eventually(lambda: run.hear() == "ExistsError")
    owner.kill()
    eventually(lambda: run.hear() == "ran")
    run.finish()


def test_runs_that_wait_for_one_name_never_overlap(start, tmp_path):
    alone = ("sh", "-c", "mkdir inside && sleep 0.1 && rmdir inside")
    runs = [start("--id", "job", "--wait", "60", *alone, cwd=tmp_path) for _ in range(4)]
    assert [run.process.wait() for run in runs] == [0] * 4


def test_ctrl_c_ends_the_wait(db, start):
    db.create("job")
    run = start(
        "--id", "job", "--wait", "60", "true", before=after_each("Store.claim", "say()"), stderr=subprocess.STDOUT
    )
    run.hear()
    run.process.send_signal(signal.SIGINT)
    assert run.process.stdout.read().replace('"ready"\n', "") == "sessiondb: interrupted\n"
    assert run.process.wait() == 130


def test_signals_sent_to_run_reach_the_command(start):
    run = start(*python(LISTENER), start_new_session=True)
    run.hear()
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        run.process.send_signal(number)
        assert run.hear() == number
    assert end(run) == 0


@pytest.mark.parametrize(
    ("in_run", "in_command"),
    [("", ""), ("vars(signal).pop('sigwaitinfo', None)", ""), ("", "os.setpgrp()")],
    ids=["native", "as on macOS", "command in its own group"],
)
def test_ctrl_c_at_a_terminal_reaches_the_command_once(start, in_run, in_command):
    keys, terminal = os.openpty()
    with open(keys, "r+b", buffering=0) as keyboard, open(terminal, "wb"):
        control = f"import fcntl, termios; fcntl.ioctl({terminal}, termios.TIOCSCTTY); {in_run}"
        run = start(*python(in_command + LISTENER), before=control, start_new_session=True, pass_fds=[terminal])
        run.hear()
        # With `run` stopped the command takes the terminal's signal first, so a second could not merge with it.
        if not in_command:
            run.stop()
        keyboard.write(b"\x03")
        assert run.hear() == signal.SIGINT
        run.resume()
        run.process.terminate()
        assert run.hear() == signal.SIGTERM
        assert end(run) == 0


@pytest.mark.linux_only("it reads /proc")
@pytest.mark.parametrize("ignored", [(), ("SIGHUP", "SIGINT", "SIGCHLD")])
def test_the_command_inherits_the_signals_that_it_would_without_run(path, db, ignored):
    def inherit():
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGALRM})
        for name in ignored:
            signal.signal(getattr(signal, name), signal.SIG_IGN)

    probe = ("grep", "^Sig[BI]", "/proc/self/status")
    expected = subprocess.run(probe, preexec_fn=inherit, capture_output=True, text=True).stdout
    assert "SigIgn" in expected
    assert spawn(path, "run", *probe, preexec_fn=inherit) == (0, expected, "")


def test_the_command_inherits_the_descriptors_that_it_would_without_run(path, db):
    probe = python("os.write(2, json.dumps([n for n in range(99) if os.path.exists(f'/dev/fd/{n}')]).encode())")
    outcome = spawn(path, "run", *probe, under=shell('"$@" >&- 7</dev/null'), stdin=subprocess.DEVNULL)
    assert (outcome.status, json.loads(outcome.err)) == (0, [0, 2, 7])
