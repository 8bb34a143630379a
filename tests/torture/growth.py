"""One long-lived process creates and writes sessions whose owners die. Nothing about it or its store may keep growing.

In the first half only the automatic pass prunes, as `prune` rewrites the file and would hide what that pass leaves.
"""

import contextlib
import gc
import os
import random
import shutil
import signal
import sys
import time
import traceback
from collections import Counter

import psutil

import sessiondb

ROUNDS_PER_PRUNE = 50
ROUNDS_PER_HOLDER = 100

# What chance may add to a peak. In a long run, a leak of a hundred bytes a round is past each of them.
SLACK = {
    "file bytes": 128 * 1024,
    "WAL bytes": 256 * 1024,
    "resident bytes": 1024 * 1024,
    "Python blocks": 600,  # each sqlite3 connection remembers up to 200 closed cursors
    "threads": 0,
    "descriptors": 0,
    "rows": 0,
}


def run(seed, folder, long):
    path, per_quarter = folder / "state.db", 12_500 if long else 100
    figures, peaks = Counter(), {}
    with nursery(path) as die_holding, contextlib.closing(Rounds(path, seed, die_holding, figures)) as rounds:
        for half, by_hand in (("automatic", False), ("explicit", True)):
            # The first quarter warms up.
            _, early, _, late = (rounds.play(per_quarter, by_hand) for _ in range(4))
            for what, slack in SLACK.items():
                peaks[f"{half} prunes, peak {what}"] = change = f"{early[what]:,} early, {late[what]:,} late"
                assert late[what] <= early[what] + slack, f"with {half} prunes, {what} grew: {change}"
        rounds.db.prune()
        stats = rounds.db.stats()
        assert (stats.sessions, stats.claims, stats.pages, stats.entries) == (1, 0, 1, 0), stats
        assert rounds.db.check() == []
    assert figures["owners that died holding a claim"]
    return {**figures, **peaks}


class Rounds:
    def __init__(self, path, seed, die_holding, figures):
        self.random, self.die_holding, self.figures = random.Random(seed), die_holding, figures
        self.now, self.sleep, self.process = int(time.time()), shutil.which("sleep"), psutil.Process()
        self.db = sessiondb.connect(path, durability="normal", clock=lambda: self.now)
        self.close = self.db.close
        self.db.create("lasting")

    def play(self, count, by_hand):
        """Returns the peak of each measure."""
        peaks = Counter()
        for number in range(1, count + 1):
            self.figures["rounds"] += 1
            id = f"round {self.figures['rounds']}"  # never the same, or a successor would do the pruning
            if number % ROUNDS_PER_HOLDER:
                self.live_and_die(id)
            else:
                self.die_holding(id)
                assert self.db.get(id, dead=True) and id in [claim.id for claim in self.db.claims()]
                self.figures["owners that died holding a claim"] += 1
                with self.db.open("lasting", lease=3600) as lasting:
                    lasting.pages["last"] = id
            if number % ROUNDS_PER_PRUNE == 0:
                assert self.db.latest().id == "lasting"
                peaks |= self.measure()
                if by_hand:
                    self.db.prune()
                    self.figures["explicit prunes"] += 1
                    assert self.db.stats().sessions == 1
                else:
                    self.now += 60  # the next write brings the automatic pass
        gc.collect()
        sys._clear_type_cache()
        peaks["Python blocks"] = sys.getallocatedblocks()
        return peaks

    def live_and_die(self, id):
        pid = os.posix_spawn(self.sleep, ["sleep", "60"], {})
        try:
            session = self.db.create(id, owner=pid)
            text = "x" * self.random.randrange(1000)
            if self.figures["rounds"] % 2:
                session.pages["tab"] = text
            else:
                session.append(text)
        finally:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)

    def measure(self):
        stats = self.db.stats()
        return Counter(
            {
                "file bytes": max(stats.file_bytes, os.stat(stats.location).st_size),
                "WAL bytes": stats.wal_bytes,
                "resident bytes": self.process.memory_info().rss,
                "threads": self.process.num_threads(),
                "descriptors": self.process.num_fds(),
                "rows": stats.sessions + stats.claims + stats.pages + stats.entries,
            }
        )


@contextlib.contextmanager
def nursery(path):
    """Forks the claims' holders. The measured process must not: a fork closes its connections, leaks and all."""
    (requests, ask), (answers, answer) = os.pipe(), os.pipe()
    if (pid := os.fork()) == 0:
        with exiting():
            os.close(ask)
            for id in os.fdopen(requests):
                if (holder := os.fork()) == 0:
                    hold_and_die(path, id.strip())
                os.write(answer, b"y" if os.waitpid(holder, 0)[1] == signal.SIGKILL else b"n")
    os.close(requests)
    os.close(answer)

    def die_holding(id):
        os.write(ask, f"{id}\n".encode())
        assert os.read(answers, 1) == b"y", "a holder failed before it could be killed"

    try:
        yield die_holding
    finally:
        os.close(ask)
        os.close(answers)
        os.waitpid(pid, 0)


def hold_and_die(path, id):
    with exiting(), sessiondb.connect(path, durability="normal", auto_prune=False) as db, db.claim(id) as claim:
        claim.publish(owner=os.getpid()).append("last words")
        os.kill(os.getpid(), signal.SIGKILL)


@contextlib.contextmanager
def exiting():
    """A forked child must never return into its parent's code."""
    try:
        yield
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)
