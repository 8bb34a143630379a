"""Judges a finished run from its journals, its backups and its store.

A view is what one snapshot held: a worker's read, a backup, or the store at the end. All that is known of its instant
is that it lies between the start and the end of its call, so each rule gives the store the benefit of that doubt.

No write may be lost, no batch partial, no name held twice, no live or pinned session pruned and no deleted one back. A
moved session is under exactly one of its names, with its directory. No secret may be half rewritten, or outlast a
redaction that did not report it. A search finds a word from its acknowledgement until it is erased, and a follower
skips nothing.

A transcript has its file's first lines, each once and in order, and at least those of every acknowledged import. Once
redacted it has no secret, whatever is imported later, and once erased it stays so. A search of it agrees with all that.
"""

import bisect
import itertools
import math
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import sessiondb
from tests.torture import transcripts
from tests.torture.mixed import journal
from tests.torture.mixed.journal import IDLE, MOVING, SCRATCH

LOST, PARTIAL, TWO_HOLDERS = "acknowledged write lost", "partial batch", "two holders"
PRUNED, REVIVED, GHOST, BROKEN = "live session gone", "deleted one revived", "write from nowhere", "broken"
MISPLACED, FILE_LOST, GARBLED, LEAKED = "wrong name", "directory lost", "half rewritten", "redacted text still there"
DISORDERED, MISSED, FOUND = "line doubled, skipped or changed", "search missed a word", "search found what is not there"


class View(NamedTuple):
    label: str
    begin: float
    end: float
    covers: object  # the keys of which it would have shown every one that existed
    marks: dict  # key -> marks
    whole: bool = False


@dataclass
class Life:
    """What the journals tell of one session."""

    name: tuple = ()
    owner: str | None = None
    born_by: float = math.inf
    safe_until: float = math.inf  # from then on something was entitled to remove it
    gone_by: float = math.inf
    writes: list = field(default_factory=list)
    moves: list = field(default_factory=list)


@dataclass
class Hold:
    """A span in which a claim was surely its holder's."""

    call: journal.Call
    begin: float
    end: float


@dataclass
class Transcript:
    """What the journals tell of one."""

    imports: list = field(default_factory=list)  # the acknowledged: when each ended, and its file's length
    clean_from: float = math.inf  # from then on a redaction was entitled to change it
    clean_by: float = math.inf
    safe_until: float = math.inf
    gone_by: float = math.inf

    def owed(self, begin, end):
        """How many lines a read in that span must find."""
        return max((length for at, length in self.imports if at < begin), default=0) if end <= self.safe_until else 0


def check(folder, target):
    """Raises AssertionError with the broken promises, or returns the figures."""
    checker = Checker(journal.read(folder))
    checker.read_backups(folder / "backups")
    checker.read_store(target)
    checker.import_again(target, transcripts.Files(folder))
    checker.judge()
    if problems := checker.problems:
        lines = [f"{kind} ({len(texts)}): {text}" for kind, texts in problems.items() for text in texts[:3]]
        raise AssertionError("\n".join(lines))
    return checker.figures()


class Checker:
    def __init__(self, history):
        self.calls, self.deaths = history.calls, history.deaths
        self.by_id = {call.id: call for call in self.calls}
        self.problems = defaultdict(list, {BROKEN: history.faults} if history.faults else {})
        self.sightings = [
            (str(call), call.begin, call.end, call.fields.get("covers"), call.fields["saw"])
            for call in self.having("saw")
        ]
        self.lives, self.holds, self.views = defaultdict(Life), defaultdict(list), []
        self.backups = 0
        self.transcripts, self.searches = defaultdict(Transcript), Counter()
        self.readings = [  # as sightings, of one transcript or else of all
            (str(call), call.begin, call.end, [call.fields["reads"]], call.fields["transcripts"])
            for call in self.having("transcripts")
        ]

    def having(self, name):
        return [call for call in self.calls if call.fields.get(name) is not None]

    def require(self, condition, kind, text):
        if not condition:
            self.problems[kind].append(text)

    def read_backups(self, folder):
        for call in self.having("backup"):
            path = folder / call.fields["backup"]
            if not path.exists():
                self.require(not call.ok, LOST, f"{call} left no file")
                continue
            self.backups += 1
            try:  # also that of a call that died: a backup has its name only once it is whole
                with sessiondb.connect(path, readonly=True) as db:
                    self.require(not (found := db.check() + db.claims()), BROKEN, f"{call} holds {found}")
                    self.sightings.append((str(call), call.begin, call.end, None, journal.survey(db)))
                    self.readings.append((str(call), call.begin, call.end, None, transcripts.survey(db)))
            except sessiondb.SessionDBError as error:
                self.problems[BROKEN].append(f"{call} cannot be read: {error}")

    def read_store(self, target):
        """Every worker is dead by now, so a prune must leave no owner and no claim, and take nothing else."""
        with sessiondb.connect(target, auto_prune=False) as db:
            for label in ("the store at the end", "the store after a last prune"):
                self.require(not (found := db.check()), BROKEN, f"{label} has {found}")
                self.sightings.append((label, time.monotonic(), math.inf, None, journal.survey(db)))
                self.readings.append((label, time.monotonic(), math.inf, None, transcripts.survey(db)))
                report = db.prune()
            moved = [
                journal.contents_and_file(db, session) for session in db.list() if session.scope.startswith(MOVING)
            ]
            self.sightings.append(("a directory at the end", time.monotonic(), math.inf, [MOVING, ""], moved))
            left = [*db.claims(), *(session for session in db.list(dead=True) if session.owner)]
            self.require(not left, BROKEN, f"a prune left {left}")
            self.require(not (report.sessions or report.claims or report.entries), BROKEN, f"pruned again: {report}")

    def import_again(self, target, files):
        """With nobody in its way, an import must finish whatever the killed ones left."""
        with sessiondb.connect(target, auto_prune=False) as db:
            for number in range(len(list(files.folder.iterdir()))):
                self.require(files.update(db, number), BROKEN, f"a last import of transcript {number} gave up")
                self.transcripts[number].imports.append((time.monotonic(), files.length(number)))
            label = "the store after a last import"
            self.readings.append((label, time.monotonic(), math.inf, None, transcripts.survey(db)))

    def judge(self):
        self.find_lives()
        self.find_holds()
        self.find_excuses()
        self.find_views()
        self.judge_holds()
        self.judge_absences()
        self.judge_revivals()
        self.judge_contents()
        self.judge_moves()
        self.judge_redactions()
        self.find_transcripts()
        self.judge_transcripts()
        self.judge_searches()

    def find_lives(self):
        known = [(call.end, call.fields["session"]) for call in self.having("session")]
        known += [(end, session) for _, _, end, _, saw in self.sightings for session in saw]
        for at, session in known:
            life = self.lives[session["key"]]
            life.name, life.owner, life.born_by = tuple(session["name"]), session["owner"], min(life.born_by, at)
        for call in self.having("marks"):
            for key in call.fields["marks"]:
                self.lives[key].writes.append(call)
        for call in self.having("moves"):
            for key in call.fields["moves"]:
                self.lives[key].moves.append(call)

    def find_holds(self):
        released = {call.fields["releases"]: call.begin for call in self.having("releases")}
        used = defaultdict(list)
        for call in self.having("under"):
            used[call.fields["under"]].append(call)
        for call in self.having("holds"):
            lapses = call.begin + (call.fields["lease"] or math.inf)
            for use in used[call.id]:
                self.require(use.outcome != "ClaimLostError" or use.end >= lapses, TWO_HOLDERS, f"{use} was displaced")
            # A claim that is lost never comes back, so a write that went through proves it for all the time before.
            proven = max([lapses, *(use.begin for use in used[call.id] if self.changed(use))])
            end = min(proven, released.get(call.id, math.inf), self.deaths[call.process])
            if call.end < end:
                self.holds[tuple(call.fields["holds"])].append(Hold(call, call.end, end))
        for holds in self.holds.values():
            holds.sort(key=lambda hold: hold.begin)

    def changed(self, call):
        """The keys of the sessions that a call is known to have made, written or deleted."""
        fields = call.fields
        if not call.ok or call.refused or "fork" in fields:
            return []
        made = [fields["session"]["key"]] if fields.get("creates") else []
        return [*made, *fields.get("marks", ()), *([fields["deletes"]] if "deletes" in fields else [])]

    def find_excuses(self):
        written = {}
        for call in self.calls:
            for key in self.changed(call):
                written[key] = max(written.get(key, call.begin), call.begin)
        for key, life in self.lives.items():
            if life.owner:
                life.safe_until = self.deaths[life.owner]
            elif life.name and life.name[0] in IDLE:  # such names are used once
                idle = written.get(key, -math.inf) + IDLE[life.name[0]]
                life.safe_until = max([idle, *(hold.end for hold in self.holds[life.name])])
        unpinned = {call.fields["unpins"]: call.begin for call in self.having("unpins") if not call.refused}
        for call in self.having("pins"):
            if call.ok:  # so no prune had removed it before, either
                self.lives[call.fields["pins"]].safe_until = unpinned.get(call.fields["pins"], math.inf)
        for call in self.having("deletes"):
            life = self.lives[call.fields["deletes"]]
            if not call.refused:
                life.safe_until = min(life.safe_until, call.begin)
            if call.fields.get("done"):
                self.require(life.gone_by == math.inf, REVIVED, f"{call} deleted {life.name} a second time")
                life.gone_by = call.end

    def find_views(self):
        by_name, everything = defaultdict(list), list(self.lives)
        for key, life in self.lives.items():
            if not life.moves:  # or else its absence from one name means nothing
                by_name[life.name].append(key)
        for label, begin, end, name, saw in self.sightings:
            marks = {session["key"]: session["marks"] for session in saw}
            covers = by_name[tuple(name)] if name else everything
            self.views.append(View(label, begin, end, covers, marks, whole=not name))
        for call in self.having("marks"):
            keys = list(call.fields["marks"])
            if call.outcome == "NotFoundError" and len(keys) == 1 and not self.lives[keys[0]].moves:
                self.views.append(View(str(call), call.begin, call.end, keys, {}))
            if fork := self.by_id.get(call.fields.get("fork")):  # a fork is a view of its source
                marks = {fork.fields["source"]: call.fields["marks"][keys[0]]}
                self.views.append(View(str(fork), fork.begin, fork.end, [], marks))
        for call in self.having("pruned"):
            for name in map(tuple, call.fields["pruned"]):
                # Of a number's sessions there may be one that nobody saw; the views judge those.
                entitled = name[0] == "owned" or all(self.lives[key].safe_until < call.end for key in by_name[name])
                self.require(entitled, PRUNED, f"{call} reported {name}")

    def judge_holds(self):
        for name, holds in self.holds.items():
            for one, later in itertools.pairwise(holds):
                self.require(one.end <= later.begin, TWO_HOLDERS, f"{one.call} and {later.call} both held {name}")
        for call in self.calls:
            names = [] if call.fields.get("labels") else [self.lives[key].name for key in self.changed(call)]
            for name in [*names, *map(tuple, call.fields.get("changed", ()))]:
                holds = self.holds.get(name, [])
                if at := bisect.bisect(holds, call.begin, key=lambda hold: hold.begin):
                    hold = holds[at - 1]
                    entitled = call.end > hold.end or call.fields.get("under") == hold.call.id
                    self.require(entitled, TWO_HOLDERS, f"{call} wrote to {name} while {hold.call} held it")

    def judge_absences(self):
        for view in self.views:
            for key in view.covers:
                life = self.lives[key]
                if life.born_by < view.begin and key not in view.marks:
                    if view.end <= life.safe_until:
                        self.problems[PRUNED].append(f"{view.label} lacks {life.name}, {key}")
                    if view.end < life.gone_by:
                        life.gone_by = view.end

    def judge_revivals(self):
        met = [(view.label, view.begin, key) for view in self.views for key in view.marks]
        met += [(call, call.begin, call.fields["session"]["key"]) for call in self.having("session")]
        met += [(call, call.begin, key) for call in self.calls for key in self.changed(call)]
        for witness, begin, key in met:
            if begin > self.lives[key].gone_by:
                self.problems[REVIVED].append(f"{witness} found {self.lives[key].name}, {key}")

    def judge_contents(self):
        possible = {
            mark
            for call in self.having("marks")
            if not call.refused and "fork" not in call.fields
            for marks in call.fields["marks"].values()
            for mark in marks
        }
        erased = {
            (key, mark): call.end
            for call in self.having("erases")
            if call.ok
            for key, marks in call.fields["erases"].items()
            for mark in marks
        }
        for view in self.views:
            present = {key: set(marks) for key, marks in view.marks.items()}
            for key, marks in present.items():
                self.require(len(marks) == len(view.marks[key]), GHOST, f"{view.label} has a write twice in {key}")
                for mark in marks - possible:
                    self.require(mark.startswith(SCRATCH), GHOST, f"{view.label} has {mark} in {key}")
                    self.require(view.begin < erased.get((key, mark), math.inf), REVIVED, f"{view.label} has {mark}")
            for call in {call.id: call for key in present for call in self.lives[key].writes}.values():
                self.judge_write(call, view, present)

    def judge_write(self, call, view, present):
        landed = []
        for key, marks in call.fields["marks"].items():
            if key in present:
                landed += [mark in present[key] for mark in marks]
            elif view.whole and view.end <= self.lives[key].safe_until:
                landed.append(False)  # a session that the batch was to make, and that nothing removed
        if any(landed) and not all(landed):
            self.problems[PARTIAL].append(f"{view.label} has some of {call}")
        elif call.ok and call.end < view.begin and not all(landed):
            self.problems[LOST].append(f"{view.label} lacks {call}")

    def judge_moves(self):
        for label, begin, end, _, saw in self.sightings:
            names = {session["key"]: session["name"] for session in saw}
            self.require(len(names) == len(saw), MISPLACED, f"{label} has a session under two names")
            for session in saw:
                self.require(not session.get("lacks_file"), FILE_LOST, f"{label} lacks the file of {session['name']}")
            for call in {call.id: call for key in names for call in self.lives[key].moves}.values():
                moves = [(names[key], old, new) for key, (old, new) in call.fields["moves"].items() if key in names]
                stayed = [name == old for name, old, _ in moves]
                self.require(all(stayed) or not any(stayed), PARTIAL, f"{label} has some of {call}")
                if call.ok and call.end < begin:
                    self.require(not any(stayed), MISPLACED, f"{label} has a name from before {call}")
                elif call.refused or end < call.begin:
                    self.require(all(name != new for name, _, new in moves), MISPLACED, f"{label} has {call}")

    def judge_redactions(self):
        """Each session is judged by the last redaction to end that had it in scope and did not skip it."""
        done = sorted((call for call in self.having("redacts") if call.ok), key=lambda call: call.end)

        def has_cleaned(call, key, name):
            moves = (move.fields["moves"][key] for move in self.lives[key].moves)
            skipped = any(each in call.fields["skipped"] for each in itertools.chain([name], *moves))
            return call.fields["redacts"][0] in (None, name[0]) and not skipped

        for label, begin, _, _, saw in self.sightings:
            before = done[: bisect.bisect(done, begin, key=lambda call: call.end)]
            for session in saw:
                key, leaks = session["key"], set(session["leaks"])
                self.require(not session["garbled"], GARBLED, f"{label} has {session['garbled']} in {key}")
                if last := next((call for call in reversed(before) if has_cleaned(call, key, session["name"])), None):
                    for call in self.lives[key].writes:
                        if call.ok and call.end < last.begin and leaks.intersection(call.fields["marks"][key]):
                            self.problems[LEAKED].append(f"{label} has the text of {call} after {last}")

    def find_transcripts(self):
        for call in self.having("imports"):
            if call.fields.get("whole"):
                self.transcripts[call.fields["imports"]].imports.append((call.end, call.fields["length"]))
        for call in self.having("cleans"):
            known = self.transcripts[call.fields["cleans"]]
            known.clean_from = min(known.clean_from, call.begin)  # one that timed out may have done a part
            if call.fields.get("whole"):
                known.clean_by = min(known.clean_by, call.end)
        for call in self.having("removes"):
            known = self.transcripts[call.fields["removes"]]
            if not call.refused:
                known.safe_until = min(known.safe_until, call.begin)
            if call.fields.get("done"):
                known.gone_by = min(known.gone_by, call.end)

    def judge_transcripts(self):
        for label, begin, end, covers, saw in self.readings:
            lengths = {number: len(contents["lines"]) for number, contents in saw}
            for number in covers or list(self.transcripts):
                owed = self.transcripts[number].owed(begin, end)
                self.require(lengths.get(number, 0) >= owed, LOST, f"{label} lacks lines of transcript {number}")
            for number, contents in saw:
                known, has = self.transcripts[number], f"{label} has, of transcript {number},"
                self.require(begin < known.gone_by, REVIVED, f"{has} what was erased")
                for line, text in itertools.chain(*map(enumerate, contents.values())):
                    whole = transcripts.text(number, line)
                    if text == whole:
                        self.require(begin < known.clean_by, LEAKED, f"{has} {text!r}")
                    else:
                        redacted = whole.replace(transcripts.secret(number, line), transcripts.MARKER)
                        self.require(text == redacted and end > known.clean_from, DISORDERED, f"{has} {line}: {text!r}")

    def judge_searches(self):
        for call in self.having("hits"):
            number, hits, known = call.fields["seeks"], call.fields["hits"], self.transcripts[call.fields["seeks"]]
            clean_from, clean_by = (known.clean_from, known.clean_by) if call.fields["is_secret"] else (math.inf,) * 2
            if call.begin > min(known.gone_by, clean_by):
                self.searches["searches for what was erased"] += 1
                self.require(not hits, FOUND, f"{call} found {hits}")
            elif call.end <= clean_from and call.fields["line"] < known.owed(call.begin, call.end):
                self.searches["searches for what was acknowledged"] += 1
                self.require(number in hits, MISSED, f"{call} did not find transcript {number}")
            self.require(hits in ([], [number]), FOUND, f"{call} found {hits}")

    def figures(self):
        outcomes = Counter(call.outcome for call in self.calls)
        return {
            "kills inside a call": outcomes[None],
            "calls interrupted": outcomes["KeyboardInterrupt"],
            "calls cancelled": outcomes["CancelledError"],
            "calls in tasks": sum(call.op.startswith("task ") for call in self.calls),
            "abandoned generators": sum(call.ok and call.op.startswith("abandon") for call in self.calls),
            "forked children": sum("-" in process for process in self.deaths),
            "calls": len(self.calls),
            "acknowledged writes": sum(bool(self.changed(call)) for call in self.calls),
            "sessions": sum(bool(life.name) for life in self.lives.values()),
            "sessions in prune reports": sum(len(call.fields["pruned"]) for call in self.having("pruned")),
            "pins that held": sum(call.ok for call in self.having("pins")),
            "pins that came too late": sum(call.outcome == "NotFoundError" for call in self.having("pins")),
            "moves": sum(call.ok for call in self.having("moves")),
            "kills inside a move": sum(call.outcome is None for call in self.having("moves")),
            "sessions in redaction reports": sum(len(call.fields["changed"]) for call in self.having("changed")),
            "kills inside a redaction": sum(call.outcome is None for call in self.having("redacts")),
            "imports": sum(bool(call.fields.get("whole")) for call in self.having("imports")),
            "kills inside an import": sum(call.outcome is None for call in self.having("imports")),
            "transcripts read with an update half done": sum(
                contents["lines"] != contents["entries"] for *_, saw in self.readings for _, contents in saw
            ),
            "transcripts redacted": sum(known.clean_by < math.inf for known in self.transcripts.values()),
            "transcripts erased": sum(known.gone_by < math.inf for known in self.transcripts.values()),
            **self.searches,
            "kills inside a search": sum(call.outcome is None and "search" in call.op for call in self.calls),
            "claims": len(self.having("holds")),
            "writes refused to displaced holders": sum(c.outcome == "ClaimLostError" for c in self.having("under")),
            "calls that timed out": outcomes["BusyError"],
            "calls with StorageError": outcomes["StorageError"],
            "views checked": len(self.views),
            "backups checked": self.backups,
        }
