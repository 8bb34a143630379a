"""No write to the database or its log is made outside the gate, by any of several processes, however they end."""

import collections
import re
import subprocess
import sys

import sessiondb
from tests.support import PRELUDE, by_hand
from tests.torture import tracing
from tests.torture.scripts import DATABASE, DURABILITIES
from tests.torture.tracing import WRITES

WORK = """
db = connect(auto_prune=True, durability=args[0])
# A thread that renews a lease may hold the gate at any time, and so hide another's write outside it.
session = db.open(lease=None if args[0] == "full" else 0.05)
for _ in range(int(args[1])):
    session.pages["past the size at which a commit checkpoints"] = bytes(900_000)
    with db.transaction():
        session.append(1)
    session.fork().close()
if int(args[1]):
    session.pages.clear(); db.prune(); db.backup(f"{path}.{os.getpid()}.backup"); session.append(2)
"""
ENDINGS = {
    "close": "db.close()",
    "garbage": "session.close(); del db, session",
    "exit": "pass",
    "fork": "os.fork() or (db.create(), sys.exit()); os.wait()",
    "close in a snapshot": "with db.snapshot(): db.close()",
    "close in a transaction": "def go():\n with db.transaction(): db.close()\noutcome(go)",
    "a reader closes last": "reader = connect(); reader.list(); db.close(); reader.close()",
    "a read-only store closes last": "reader = connect(readonly=True); reader.list(); db.close(); reader.close()",
    "exit with a thread writing": "threading.Thread(target=lambda: [*iter(db.create, 0)], daemon=True).start()",
    "write at exit": "import atexit; atexit._run_exitfuncs(); db.create()",
}


def run(seed, folder, long):
    path, figures = folder / DATABASE, collections.Counter()
    endings = list(ENDINGS.values())[: None if long else 3]
    if not long:
        sessiondb.connect(path).close()

    def writes(work):
        return list(_writes(tracing.trace(folder / "trace", work, contents=False), str(path)))

    def work(_):
        _together(path, [(ending, 8 if long else 3) for ending in endings[: None if long else 2]])
        for ending in endings:  # alone as well, since only the last to close checkpoints
            _together(path, [(ending, 0)])

    for call, inside in writes(work):
        assert inside, f"outside the gate: {call.name} on {call.file}"
        figures["writes to the log" if "-wal" in call.file else "writes to the database"] += 1
    assert figures["writes to the log"] and figures["writes to the database"]
    outside = writes(lambda _: by_hand(path, "UPDATE sessions SET revision = revision + 1"))
    assert outside and not any(inside for _, inside in outside), "a writer outside the gate goes unnoticed"
    return {"ways of ending": len(endings), **figures}


def _together(path, group):
    children = [
        subprocess.Popen([sys.executable, "-c", PRELUDE + WORK + ending, path, durability, str(rounds)])
        for (ending, rounds), durability in zip(group, DURABILITIES * len(group), strict=False)
    ]
    assert [child.wait() for child in children] == [0] * len(group)


def _writes(calls, database):
    """Each, and whether its process held the gate from before the call began."""
    parents = {call.result: call.thread for call in calls if "CLONE_THREAD" in call.words}
    holders = {}  # since when

    def process(thread):
        return process(parents[thread]) if thread in parents else thread

    for now, call in enumerate(calls):
        if call.name == "flock" and call.file == database + "-gate" and call.result == 0:
            lock = process(call.thread), call.words[0]
            if "LOCK_EX" in call.words:
                holders[lock] = now
            else:
                holders.pop(lock, None)
        elif call.name in WRITES and re.fullmatch(re.escape(database) + "(-wal)?", call.file):
            yield call, any(who == process(call.thread) and since < call.began for (who, _), since in holders.items())
