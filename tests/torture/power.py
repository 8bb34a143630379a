"""Power cuts: three processes write, prune, back up and reconnect, and the files are rebuilt at many points."""

import collections
import functools
import random

import sessiondb
from tests.torture import tracing
from tests.torture.platter import Platter, dropped, landed, torn
from tests.torture.scripts import DATABASE, DURABILITIES, Promises, Script
from tests.torture.tracing import note

# The last crew shares one file, so a durable writer finds rows that nobody has synced.
CREWS = [*((durability,) * 3 for durability in DURABILITIES), (DURABILITIES * 2)[:3]]


def run(seed, folder, long):
    choose, figures = random.Random(seed), collections.Counter()
    steps, cuts = (60, 500) if long else (10, 12)
    scripts = [Script(seed, f"writer {number}", steps) for number in range(3)]
    for number, crew in enumerate(CREWS):
        store = folder / str(number)
        store.mkdir()
        platter = Platter(store)
        calls = tracing.trace(folder / "trace", functools.partial(_work, seed, store, scripts, crew, long))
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
    for now, call in enumerate(calls):
        platter.apply(call, now)
        promises.follow(tracing.noted(call))
        if now in points:
            yield max(promises.verify_cut(platter, scratch, pick) for pick in (dropped, torn(choose)))
    assert not promises.verify_cut(platter, scratch, landed), "the trace misses some writes"


def _concerns(call, store):
    return call.name not in ("flock", "lseek") and (call.file or str(call.texts)).count(str(store))


def _work(seed, store, scripts, crew, long, _):
    writers = [functools.partial(_write, seed, store, *pair, long) for pair in zip(scripts, crew, strict=True)]
    for pid in list(map(tracing.fork, writers)):
        tracing.join(pid)


def _write(seed, store, script, durability, long):
    choose = random.Random(f"{seed}/{script.scope}")
    db = sessiondb.connect(store / DATABASE, durability=durability)
    for step in range(1, script.steps + 1):
        script.take(db, step, durability)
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
