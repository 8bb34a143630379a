"""Seeded writes whose every intermediate state is known, and what a trace of them has promised."""

import asyncio
import hashlib
import random
import shutil

import sessiondb
from sessiondb import aio
from tests.torture import transcripts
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

    def go_on(self, db, step):
        """Writes to a store that a cut left at `step`. Returns words, each with whether a search must now find it.

        These writes get the keys and revisions of those that the cut undid, which the search index may still have.
        """
        words = [f"{part}{self.scope.encode().hex()}z" for part in ("entry", "page")]
        session = db.create("main", scope=self.scope, exist_ok=True)
        session.append(words[0])
        session.pages["a"] = words[1]
        return dict.fromkeys(words, True)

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


class Tasks(Script):
    """Through asyncio: each step is a transaction, beside a task that reads."""

    def _write(self, db, step):
        async def write(store):
            async with store.transaction():
                session = await store.create("main", scope=self.scope, exist_ok=True)
                await session.append(f"step{step}z")
                await session.pages.put("a", step)

        async def both(store):
            await asyncio.gather(write(store), store.get("main", scope=self.scope))

        asyncio.run(both(aio.Store(db)))

    def go_on(self, db, step):
        return {**super().go_on(db, step), f"step{step}z": step > 0, f"step{step + 1}z": False}


class Archive(Script):
    """Transcripts that are imported as they grow, redacted, and erased. A step takes several transactions."""

    STEPS = ("import", "import", "redact", "import", "erase the one before")  # for each transcript
    LINES = 6  # that a step adds to the file: more than a batch

    def __init__(self, seed, scope, steps, files):
        self._files = files
        super().__init__(seed, scope, steps)

    def go_on(self, db, step):
        """Runs again the step that the cut fell in, and imports a transcript that was erased before."""
        step = min(step + 1, self.steps)
        if step > self.progress(db):
            self._write(db, step)
        number, place = divmod(step - 1, len(self.STEPS))
        if number >= 2:
            assert self._files.update(db, number - 2)
        assert self.progress(db) == step, f"{self.scope} does not go on to step {step}"
        return {
            transcripts.word(number, 0): True,
            transcripts.secret(number, 0): place < self.STEPS.index("redact"),
            transcripts.word(max(0, number - 1), 1): number == 0 or place < self.STEPS.index("erase the one before"),
        }

    def _write(self, db, step):
        number, place = divmod(step - 1, len(self.STEPS))
        self._files.write(number, range(self.LINES * (place + 1)), "w")
        match self.STEPS[place]:
            case "redact":
                assert not db.redact(self._files.policy(), scope=transcripts.name(number)["scope"]).skipped
            case "erase the one before" if number:
                assert db.delete(**transcripts.name(number - 1))
            case _:
                assert self._files.update(db, number)

    def _digest(self, db):
        return repr(sorted((number, contents["lines"]) for number, contents in transcripts.survey(db)))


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

    def verify(self, folder, *, power_was_cut, goes_on=False):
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
            if goes_on:
                self._go_on(db, folder, reached)
            db.create(scope="afterwards")
        return sum(max(0, step - reached[scope]) for scope, step in self._written.items())

    def verify_cut(self, platter, folder, pick, *, goes_on=False):
        platter.cut(folder, pick)
        lost = self.verify(folder, power_was_cut=True, goes_on=goes_on)
        shutil.rmtree(folder)
        return lost

    def _go_on(self, db, folder, reached):
        # The seal names the index's inode, which no copy has. With no seal, the index is trusted as the cut left it.
        (folder / f"{DATABASE}-search-seal").unlink(missing_ok=True)
        words = [item for script in self._scripts for item in script.go_on(db, reached[script.scope]).items()]
        for word, is_there in words:
            assert len(hits := db.search(word)) == is_there, f"a search for {word} gives {hits}"

    def _verify(self, db, least):
        assert (problems := db.check()) == [], problems
        reached = {script.scope: script.progress(db) for script in self._scripts}
        for scope, step in reached.items():
            assert step >= least[scope], f"step {least[scope]} of {scope} had returned, but the store ends at {step}"
            assert (scope, step) in self._earlier, f"step {step} of {scope} is there, but was never begun"
            for other, earlier in self._earlier[scope, step].items():
                assert reached[other] >= earlier, f"step {step} of {scope} is there without step {earlier} of {other}"
        return reached
