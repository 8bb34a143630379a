"""Power cuts: three processes work on a store, and its files are rebuilt at many points.

One writes plainly, one through asyncio, and one on two threads, of which one imports and redacts. All of them search,
prune, back up and reconnect.
"""

import collections
import functools
import random
from concurrent.futures import ThreadPoolExecutor

import sessiondb
from tests.torture import tracing, transcripts
from tests.torture.platter import Platter, dropped, landed, torn
from tests.torture.scripts import DATABASE, DURABILITIES, Archive, Promises, Script, Tasks
from tests.torture.tracing import note

# The last crew shares one file, so a durable writer finds rows that nobody has synced.
CREWS = [*((durability,) * 3 for durability in DURABILITIES), (DURABILITIES * 2)[:3]]


@transcripts.in_small_batches()
def run(seed, folder, long):
    choose, figures = random.Random(seed), collections.Counter()
    steps, cuts = (60, 1250) if long else (10, 12)
    one, two, three = (Script(seed, f"writer {number}", steps) for number in range(3))
    tasks, archive = Tasks(seed, "tasks", steps), Archive(seed, "archive", steps, transcripts.Files(folder).create())
    for number, crew in enumerate(CREWS):
        # The scripts of each process. A short run has time for imports and tasks only once.
        writers = [[one], [two, archive], [tasks]] if long or crew is CREWS[-1] else [[one], [two], [three]]
        scripts = [script for writer in writers for script in writer]
        store = folder / str(number)
        store.mkdir()
        platter = Platter(store)
        calls = tracing.trace(folder / "trace", functools.partial(_work, seed, store, writers, crew, long))
        name = " + ".join(dict.fromkeys(crew))
        for lost in _cut(calls, store, platter, folder / "cut", scripts, choose, cuts):
            figures[f"cuts, {name}"] += 1
            figures[f"cuts, {name}, that lost a returned write"] += bool(lost)
    # Were this not so, the cuts would be too gentle to prove anything.
    assert figures["cuts, normal, that lost a returned write"]
    return figures


def _cut(calls, store, platter, scratch, scripts, choose, count):
    promises = Promises(scripts)
    # Most calls are plain writes. The moments around everything else are rarer, and more telling.
    ours = [n for n, call in enumerate(calls) if tracing.noted(call) or _concerns(call, store)]
    rare = [n for n in ours if calls[n].name != "pwrite64"]
    first = ours[: count // 6]  # the store's creation
    points = {*first, *choose.sample(ours, count // 3)}
    rest = sorted({*rare, *(n - 1 for n in rare)} - points)
    points.update(choose.sample(rest, min(len(rest), count - len(points))))
    points.update(choose.sample(sorted({*ours} - points), count - len(points)))
    for now, call in enumerate(calls):
        platter.apply(call, now)
        promises.follow(tracing.noted(call))
        if now in points:
            used = choose.choice(picks := (dropped, torn(choose)))  # only one, as going on takes as long again
            yield max(promises.verify_cut(platter, scratch, pick, goes_on=pick is used) for pick in picks)
    assert not promises.verify_cut(platter, scratch, landed), "the trace misses some writes"


def _concerns(call, store):
    return call.name not in ("flock", "lseek") and (call.file or str(call.texts)).count(str(store))


def _work(seed, store, writers, crew, long, _):
    lives = [functools.partial(_write, seed, store, *pair, long) for pair in zip(writers, crew, strict=True)]
    for pid in list(map(tracing.fork, lives)):
        tracing.join(pid)


def _write(seed, store, scripts, durability, long):
    script, *others = scripts  # each of the others has a thread, and they share the store
    choose = random.Random(f"{seed}/{script.scope}")
    db = sessiondb.connect(store / DATABASE, durability=durability)
    for step in range(1, script.steps + 1):
        with ThreadPoolExecutor() as threads:
            taken = [threads.submit(other.take, db, step, durability) for other in others]
            script.take(db, step, durability)
        for future in taken:
            future.result()
        if choose.random() < 0.2:
            db.search("word")  # which indexes what a cut may undo
        if step % 3 == 0:
            db.create(str(step), scope="found", exist_ok=True)
            note("found", str(step), durability)
        if long and step == 40:  # past the size at which a commit checkpoints
            db.create(script.scope, scope="ballast").pages["large"] = bytes(1_500_000)
        if long and step == 50:
            db.delete(script.scope, scope="ballast")
        match choose.randrange(40 if long else 20):
            case 0:
                db.prune()
            case 1 if step < 20:
                note("backing up", name := f"{script.scope} {step}.backup")
                db.backup(store / name)
                note("backed up", name)
            case 2 | 3:
                db.close()
                db = sessiondb.connect(store / DATABASE, durability=durability)
    db.close()
