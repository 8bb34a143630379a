import copy
import dataclasses
import os
import pickle
import signal
import sys
import threading
from dataclasses import astuple, replace

import psutil
import pytest

from sessiondb import InvalidInputError, Liveness, NotFoundError, ProcessId
from sessiondb.process import identity, portable
from tests.support import WINDOWS, eventually, unshare
from tests.support.mac import Mac

ALIVE, DEAD, UNKNOWN = Liveness.ALIVE, Liveness.DEAD, Liveness.UNKNOWN
REPORT_SELF = "import dataclasses; say(dataclasses.astuple(sessiondb.ProcessId.current())); hear()"


needs_linux = pytest.mark.linux_only("it uses /proc, namespaces or pidfds")


@pytest.fixture(params=["native", pytest.param("portable", marks=needs_linux), pytest.param("mac", marks=needs_linux)])
def system(request, monkeypatch):
    if request.param == "portable":
        monkeypatch.setattr(identity, "platform", portable)
    elif request.param == "mac":
        Mac(monkeypatch)
    return request.param


@pytest.mark.usefixtures("system")
class TestEverySystem:
    def test_a_process_lives_until_it_dies(self, crew):
        child = crew.sleeper()
        assert child.id.liveness() is ALIVE
        child.stop()
        assert child.id.liveness() is ALIVE
        child.make_zombie()
        assert child.id.liveness() is DEAD
        child.kill()
        assert child.id.liveness() is DEAD
        with pytest.raises(NotFoundError):
            ProcessId.of(child.pid)

    def test_a_reused_pid_is_not_the_same_process(self, system):
        me = ProcessId.current()
        verdict = UNKNOWN if system == "portable" else DEAD  # there a step of the clock may explain it
        assert replace(me, started=max(me.started - 100_000, 0)).liveness() is verdict  # not before the boot
        assert replace(me, started=me.started + 100_000).liveness() is verdict

    @pytest.mark.parametrize("change", [
        {"started": None}, {"boot": None}, {"namespace": None}, {"host": None},
        {"host": "elsewhere"}, {"host": "elsewhere", "boot": "1"}, {"namespace": "pid:[1]"},
        {"pid": 0}, {"pid": -1}, {"pid": 2**31}, {"pid": 2**70}, {"pid": "1"},
    ], ids=str)  # fmt: skip
    def test_without_proof_a_process_is_unknown(self, dead, change):
        assert replace(dead, **change).liveness() is UNKNOWN

    @pytest.mark.posix_only("Windows has no kill")
    def test_a_process_that_may_not_be_seen_is_not_dead(self, dead, monkeypatch):
        def forbidden(pid, number):
            raise PermissionError

        monkeypatch.setattr(os, "kill", forbidden)
        assert dead.liveness() is UNKNOWN

    def test_only_the_very_process_is_signalled(self, crew):
        child = crew.sleeper()
        for other in (replace(child.id, started=1), replace(child.id, host="elsewhere"), ProcessId(child.pid)):
            assert not other.signal(signal.SIGTERM)
        assert child.id.signal(signal.SIGTERM)
        assert child.process.wait() == (signal.SIGTERM if WINDOWS else -signal.SIGTERM)
        assert not child.id.signal(signal.SIGTERM)


@pytest.mark.parametrize("pid", [0, -1, 2**31, True, "1", None])
def test_an_impossible_pid_is_refused(pid):
    with pytest.raises(InvalidInputError):
        ProcessId.of(pid)


@needs_linux
@pytest.mark.parametrize("system", ["native", "portable"], indirect=True)
def test_a_zombie_with_a_live_thread_lives(system, crew):
    child = crew.ready("""
        import ctypes
        threading.Thread(target=lambda: (say(), hear())).start()
        ctypes.CDLL(None).pthread_exit(0)
    """)
    eventually(lambda: psutil.Process(child.pid).status() == psutil.STATUS_ZOMBIE)
    assert child.id.liveness() is ALIVE


@needs_linux
def test_a_thread_is_not_a_process():
    done = threading.Event()
    thread = threading.Thread(target=done.wait)
    thread.start()
    try:
        with pytest.raises(NotFoundError):
            ProcessId.of(thread.native_id)
    finally:
        done.set()


@needs_linux
def test_a_name_that_looks_like_the_fields_after_it_is_not_misread(crew):
    child = crew.ready("open('/proc/self/comm', 'w').write(') Z 1 (x) Z'); say(); hear()")
    assert child.id.liveness() is ALIVE


@needs_linux
@pytest.mark.parametrize(("machine_id", "verdict"), [("0123", DEAD), ("", UNKNOWN)])
def test_a_reboot_is_proof_only_on_a_machine_with_an_id(monkeypatch, machine_id, verdict):
    from sessiondb.process import linux

    read = linux._read
    monkeypatch.setattr(linux, "_read", lambda path: machine_id if path.endswith("machine-id") else read(path))
    monkeypatch.setattr(linux, "_context", None)
    assert replace(ProcessId.current(), boot="an earlier boot").liveness() is verdict


@needs_linux
@pytest.mark.parametrize("options", [("--pid", "--mount-proc"), ("--pid",), ("--time", "--boottime", "1000")])
def test_across_namespaces_nobody_is_judged(crew, options):
    inside = crew.start(REPORT_SELF, under=unshare(*options))
    assert ProcessId(*inside.hear()).liveness() is UNKNOWN
    judge = crew.start("say(sessiondb.ProcessId(*hear()).liveness().name)", under=unshare(*options))
    assert judge.ask(astuple(ProcessId.current())) == "UNKNOWN"


@needs_linux
def test_a_proc_of_another_namespace_is_not_believed(crew):
    code = "say(sessiondb.ProcessId.current().liveness().name)"
    assert crew.start(code, under=unshare("--pid")).hear() == "UNKNOWN"
    assert crew.start(code, under=unshare("--pid", "--mount-proc")).hear() == "ALIVE"


@needs_linux
def test_a_process_hidden_by_hidepid_is_not_dead(crew):
    if os.geteuid() != 0:
        pytest.skip("only root can become another user")
    mount = ("sh", "-c", 'mount -o remount,hidepid=2 /proc && exec "$@"', "sh")
    code = """
        first = sessiondb.ProcessId.current()
        if os.fork() == 0:
            sessiondb.ProcessId.current()
            os.setgroups([]); os.setgid(65534); os.setuid(65534)
            say([os.path.exists(f"/proc/{first.pid}"), first.liveness().name])
            os._exit(0)
        os.wait()
    """
    assert crew.start(code, under=(*unshare("--pid", "--mount-proc"), *mount)).hear() == [False, "UNKNOWN"]


def test_a_store_works_on_the_portable_path(monkeypatch, db, crew):
    monkeypatch.setattr(identity, "platform", portable)
    owner = crew.sleeper()
    assert db.create("a", owner=owner.pid).owner.namespace == sys.platform
    assert db.prune().sessions == []
    owner.kill()
    assert db.prune().sessions == [("", "a")]


def test_a_process_id_is_a_frozen_dataclass():
    process = ProcessId(1, 2, "boot", host="host")
    assert dataclasses.is_dataclass(ProcessId) and dataclasses.is_dataclass(process)
    assert dataclasses.asdict(process) == {"pid": 1, "started": 2, "boot": "boot", "namespace": None, "host": "host"}
    assert [field.default for field in dataclasses.fields(ProcessId)] == [dataclasses.MISSING, *[None] * 4]
    assert repr(process) == "ProcessId(pid=1, started=2, boot='boot', namespace=None, host='host')"
    assert len({process, pickle.loads(pickle.dumps(process)), copy.deepcopy(process), replace(process)}) == 1
    assert replace(process, pid=3) == ProcessId(3, 2, "boot", None, "host") != process != astuple(process)
    with pytest.raises(dataclasses.FrozenInstanceError):
        process.pid = 3
    with pytest.raises(dataclasses.FrozenInstanceError):
        del process.pid
    match process:
        case ProcessId(pid, started):
            assert (pid, started) == (1, 2)

    @dataclasses.dataclass(frozen=True)
    class Named(ProcessId):
        name: str = ""

    assert astuple(Named(1, name="chrome")) == (1, None, None, None, None, "chrome")


@needs_linux
@pytest.mark.parametrize("missing", ["os.pidfd_open", "signal.pidfd_send_signal"])
def test_a_signal_is_sent_on_a_build_of_python_without_pidfds(crew, monkeypatch, missing):
    monkeypatch.delattr(missing, raising=False)
    sleeper = crew.sleeper()
    assert sleeper.id.signal(signal.SIGTERM)
    assert sleeper.process.wait() == -signal.SIGTERM
    assert not sleeper.id.signal(signal.SIGTERM)
