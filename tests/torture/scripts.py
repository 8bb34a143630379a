"""Seeded writes whose every intermediate state is known, and what a trace of them has promised."""

import hashlib
import random
import shutil

import sessiondb
from tests.torture.tracing import note

DATABASE = "state.db"
DURABILITIES = ("full", "group", "normal")


class Script:
    """One writer's steps, each a single write, in a scope of its own."""

    def __init__(self, seed, scope, steps, largest=20_000):
        self.scope, self.steps, self._seed, self._largest = scope, steps, seed, largest
        with sessiondb.connect(":memory:") as db:
            self._states = {self._digest(db): 0}
            for step in range(1, steps + 1):
                self._write(db, step)
                self._states[self._digest(db)] = step
        assert len(self._states) == steps + 1

    def progress(self, db):
        """How many steps the store holds."""
        step = self._states.get(self._digest(db))
        assert step is not None, f"scope {self.scope} holds something that was never written as a whole"
        return step

    def take(self, db, step, durability):
        note("begun", self.scope, step)
        self._write(db, step)
        note("written", self.scope, step, durability)

    def _write(self, db, step):
        choose = random.Random(f"{self._seed}/{self.scope}/{step}")
        text = f"{step} {choose.randbytes(choose.choice([20, 300, self._largest // 2])).hex()}"
        session = db.get("main", scope=self.scope)
        match choose.randrange(6):
            case _ if step == 1:
                db.create("main", scope=self.scope)
            case 0:
                session.append(text)
            case 1:
                session.extend([step, text, text.encode()])
            case 2:
                session.pages[choose.choice("abc")] = text
            case 3:
                session.replace({"text": text})
            case 4:
                session.pages.update(a=step, b=text.encode())
            case 5:
                with db.transaction():
                    db.delete("other", scope=self.scope)
                    db.create("other", scope=self.scope).append(text)
                    session.append(step)

    def _digest(self, db):
        with db.snapshot():
            found = [
                (session.id, session.data, list(session.pages.items()), [entry.data for entry in session.entries()])
                for session in db.list(scope=self.scope)
            ]
        return hashlib.sha256(repr(sorted(found)).encode()).digest()


class Promises:
    """Follows the notes of a trace."""

    def __init__(self, scripts, found=()):
        self._scripts = scripts
        self._written = {script.scope: 0 for script in scripts}
        self._durable = dict(self._written)
        self._earlier = {(script.scope, 0): {} for script in scripts}  # what had returned when a step began
        self._found, self._backups = list(found), {}

    def follow(self, fields):
        match fields:
            case "begun", scope, step:
                self._earlier.setdefault((scope, step), dict(self._written))
            case "written", scope, step, durability:
                self._earlier.setdefault((scope, step), {})
                self._written[scope] = step
                if durability != "normal":
                    self._durable[scope] = step
            case "found", id, durability if durability != "normal":
                self._found.append(id)
            case "backing up", name:
                self._backups[name] = dict(self._written), False
            case "backed up", name:
                self._backups[name] = self._backups[name][0], True

    def verify(self, folder, *, power_was_cut):
        """Returns how many of the writes that had returned are gone."""
        for name, (written, is_promised) in self._backups.items():
            assert (folder / name).exists() or not is_promised, f"the backup {name} is gone"
            if (folder / name).exists():
                with sessiondb.connect(folder / name, readonly=True) as db:
                    self._verify(db, written)
        with sessiondb.connect(folder / DATABASE, durability="normal", auto_prune=False) as db:
            reached = self._verify(db, self._durable if power_was_cut else self._written)
            for id in self._found:
                assert db.get(id, scope="found"), f"{id} had been found there, and is gone"
            db.create(scope="afterwards")
        return sum(max(0, step - reached[scope]) for scope, step in self._written.items())

    def verify_cut(self, platter, folder, pick):
        platter.cut(folder, pick)
        lost = self.verify(folder, power_was_cut=True)
        shutil.rmtree(folder)
        return lost

    def _verify(self, db, least):
        assert (problems := db.check()) == [], problems
        reached = {script.scope: script.progress(db) for script in self._scripts}
        for scope, step in reached.items():
            assert step >= least[scope], f"step {least[scope]} of {scope} had returned, but the store ends at {step}"
            assert (scope, step) in self._earlier, f"step {step} of {scope} is there, but was never begun"
            for other, earlier in self._earlier[scope, step].items():
                assert reached[other] >= earlier, f"step {step} of {scope} is there without step {earlier} of {other}"
        return reached
