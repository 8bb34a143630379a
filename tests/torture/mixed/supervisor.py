"""Keeps the workers running, and kills, stops and interrupts them. Their progress sets the pace, not the clock."""

import contextlib
import gc
import os
import random
import select
import signal
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import sessiondb
from tests.torture import transcripts
from tests.torture.mixed import archiving, checker, operations
from tests.torture.mixed.journal import Journal
from tests.torture.mixed.worker import Worker

HUNG = 90  # seconds without a finished call; no worker's timeout comes near it
STOPS = (0.002, 0.01, 0.01, 0.03, 0.15)
SPARED = 0.95  # the share of faults that pass over the eldest worker
CALLS_PER_LINE = 10  # of a transcript


class Plan(NamedTuple):
    workers: int
    kills: int
    calls_per_kill: int
    restarts: int = 0


def run(setup, plan, restart=None):
    for name in ("journals", "backups"):
        (setup.folder / name).mkdir(parents=True)
    sessiondb.connect(setup.target).close()
    warm_up(setup.folder / "warm-up")
    gc.freeze()  # or each worker's collections would copy all of this process's memory
    wanted = operations.CALLS - ({"backup"} if setup.on_server else set())
    with transcripts.in_small_batches(), contextlib.closing(Supervisor(setup, plan, restart)) as supervisor:
        supervisor.abuse(wanted)
        supervisor.finish()
    figures = checker.check(setup.folder, setup.target)
    assert not (missing := wanted - set(supervisor.heard)), f"these calls never succeeded: {sorted(missing)}"
    assert figures["kills inside a call"], "no kill landed inside a call"
    return {"workers": plan.workers, **supervisor.figures, **figures}


def warm_up(folder):
    """Loads the modules that the package imports on first use, which else takes much of each worker's short life."""
    folder.mkdir()
    files = archiving.Tool(folder).files
    with sessiondb.connect(folder / "state.db") as db:
        files.update(db, 0)
        db.redact(files.policy())
        db.search("word")
        db.draft()
        db.prune()
        db.check()


class Supervisor:
    def __init__(self, setup, plan, restart):
        self.setup, self.plan, self.restart = setup, plan, restart
        self.random = random.Random(setup.seed)
        self.journal = Journal(setup.folder, "supervisor")
        self.tool = archiving.Tool(setup.folder)
        self.listening, self.progress = os.pipe()
        self.names, self.stopped = {}, {}  # by pid: its name; when it goes on
        self.started = 0
        self.heard, self.figures, self.unread = Counter(), Counter(), b""

    def abuse(self, wanted):
        plan, figures = self.plan, self.figures
        for _ in range(plan.workers):
            self.start()
        # A short run goes on until chance has made every call succeed, within reason.
        while figures["kills"] < plan.kills or (wanted - set(self.heard) and figures["kills"] < plan.kills + 1000):
            for fault in (self.interrupt, self.stop, self.interrupt, self.kill):
                goal = self.heard.total() + self.random.randint(1, plan.calls_per_kill // 2)
                while self.heard.total() < goal:
                    self.listen()
                if self.heard["fault"]:
                    return
                fault(self.victim())
            if figures["server restarts"] < min(plan.restarts, figures["kills"] * (plan.restarts + 1) // plan.kills):
                self.restart()
                figures["server restarts"] += 1

    def finish(self):
        self.resume(everyone=True)
        for pid in self.names:
            os.kill(pid, signal.SIGTERM)
        os.close(self.progress)
        self.progress = None
        while self.listen():  # the pipe ends with the last process, orphans included
            pass
        for pid in list(self.names):
            name, status = self.names.pop(pid), os.waitpid(pid, 0)[1]
            assert status == 0, f"worker {name} crashed with status {status}"

    def close(self):
        for pid in self.names:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        for fd in filter(None, (self.listening, self.progress, self.journal.fd)):
            os.close(fd)

    def start(self):
        self.started += 1
        # Until the worker has its handlers.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
        if (pid := os.fork()) == 0:
            os.close(self.listening)  # so that it ends with a broken pipe if this process is killed
            Worker(self.setup, str(self.started), self.progress).live(operations.work)
        self.names[pid] = str(self.started)
        signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def listen(self):
        deadline = time.monotonic() + HUNG
        while True:
            self.resume()
            wake = min([deadline, *self.stopped.values()])
            if select.select([self.listening], [], [], max(0, wake - time.monotonic()))[0]:
                break
            assert time.monotonic() < deadline, f"no call has ended for {HUNG} s"
        data = os.read(self.listening, 4096)
        *lines, self.unread = (self.unread + data).split(b"\n")
        self.heard.update(line.decode() for line in lines)
        self.tool.write_until(self.heard.total() // CALLS_PER_LINE)
        return bool(data)

    def victim(self):
        """Most workers are waiting for their turn, so half of the faults go for the one that has it.

        The eldest is mostly spared, or a call of many transactions, as a prune or a redaction, would seldom end.
        """
        writer = self.writer() if self.random.random() < 0.5 else None
        eligible = list(self.names)[1 if self.random.random() < SPARED else 0 :]
        anyone = self.random.choice(eligible)
        return writer if writer in eligible else anyone

    def writer(self):
        with contextlib.suppress(FileNotFoundError):  # a server has no gate, and only Linux lists locks
            inode = os.stat(f"{self.setup.target}-gate").st_ino
            for fields in map(str.split, Path("/proc/locks").read_text().splitlines()):
                if fields[1] == "FLOCK" and fields[5].endswith(f":{inode}"):
                    return int(fields[4])
        return None

    def kill(self, pid):
        name = self.names[pid]
        self.figures["kills"] += 1
        if pid == self.writer():
            self.figures["kills of the gate's holder"] += 1
        self.journal.write("death", process=name)
        os.kill(pid, signal.SIGKILL)
        del self.names[pid]
        self.stopped.pop(pid, None)
        status = os.waitpid(pid, 0)[1]
        assert status in (0, signal.SIGKILL), f"worker {name} crashed with status {status}"  # at 0 it journalled why
        self.start()

    def stop(self, pid):
        os.kill(pid, signal.SIGSTOP)
        self.stopped.setdefault(pid, time.monotonic() + self.random.choice(STOPS))
        self.figures["stops"] += 1

    def resume(self, everyone=False):
        for pid, until in list(self.stopped.items()):
            if everyone or until <= time.monotonic():
                os.kill(pid, signal.SIGCONT)
                del self.stopped[pid]

    def interrupt(self, pid):
        os.kill(pid, signal.SIGINT)
        self.figures["interrupts"] += 1
