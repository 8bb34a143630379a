"""The operations. After each the store must be as `expected` says, so nothing else changes."""

import contextlib
import copy
import io
import itertools
import re
import shutil
import tempfile
from datetime import timedelta
from pathlib import Path
from unittest import mock

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import sessiondb
from sessiondb import Policy, formats
from sessiondb.cli.mcp.history import History
from sessiondb.transfer.landing.loader import Loader
from tests.support import bytes_on_disk
from tests.support.crossings.files import CLAUDE, CODEX, MAIN, PI, SECRETS, SUBAGENT, TOOLS, Files, Item
from tests.support.crossings.model import Kept, Source, Update, check_again, erased_from

OUTCOMES = {
    "update": "new grown rewritten deleted refused redacted past-erased copy-of-erased echo-of-erased metadata-moved "
    "moved again cut-short",
    "tool": "fork rename delete",
    "redact": "github-token door gate",
    "erase": "session turns branch page",
    "store": "move fork append drop-rule scrub",
    "prune": "spared removed",
    "copy": "restore backup recover",
    "share": "markdown html",
    "usage": "counted",
    "search": "found nothing incomplete narrowed by-id by-an-agent",
}

GATE = Policy(redact={"gate": r"GATE-\d+"})
DOOR = "[redact]\ndoor = 'DOOR-\\d+'\n"

texts = st.lists(st.sampled_from(["", *SECRETS.values()]), min_size=1, max_size=3)
picks = st.integers(0, 59)  # of whatever there is to choose from
# Most changes to a file are followed by an update, or few histories would get far.
updates = st.sampled_from(["plain", "plain", "policy", "cut-short", None])


def pick(among, number):
    return (among := list(among))[number % len(among)]


class Crossings(RuleBasedStateMachine):
    def __init__(self, folder, new_database, reached):
        super().__init__()
        self.calls = set()  # the numbers of the lines that are a model's
        self.folder, self.new_database, self.reached = folder, new_database, reached
        self.files, self.numbers = Files(folder / "tools"), itertools.count()
        self.policy_file = folder / "policy.toml"
        self.policy_file.write_text(DOOR)
        self.expected, self.sources = {}, {}  # by name, and by conversation
        self.standing = set()  # the labels of the rules that later imports apply, if they can be had
        self.scrubbed = None  # what the store had at the last scrub
        self.target = new_database()
        self.db = self.connect()

    def connect(self, **options):
        return sessiondb.connect(self.target, auto_prune=False, durability="normal", **options)

    def teardown(self):
        self.db.close()

    def shown(self):
        return {(session.scope, session.id): Kept.of(session) for session in self.db.list(dead=True)}

    def session(self, number):
        name = pick(sorted(self.expected), number)
        return name, self.db.get(name[1], scope=name[0]), self.expected[name]

    def source_of(self, name):
        return next((source for source in self.sources.values() if source.name == name), Source(None))

    def is_sqlite(self):
        return not str(self.target).startswith("postgresql:")

    @invariant()
    def nothing_else_has_changed(self):
        shown = self.shown()
        assert shown == self.expected
        self.expected = shown
        for source in self.sources.values():
            source.forget_erased(self.expected.get(source.name, Kept()))

    # What the tools do

    @initialize(tool=st.sampled_from([CLAUDE, *TOOLS]), said=texts)
    def start(self, tool, said):
        self.files.begin(tool, *SECRETS.values(), *said)
        if tool == CLAUDE:
            self.delegate(0, said, describes=True, has_result=True, then=None)
        self.update("plain")

    @precondition(lambda self: len(self.files.conversations) < 3)
    @rule(tool=st.sampled_from(TOOLS), said=texts, then=updates)
    def begin(self, tool, said, then):
        self.files.begin(tool, *said)
        self.update(then)

    @rule(which=picks, said=texts, then=updates)
    def grow(self, which, said, then):
        conversation = pick(self.files.conversations, which)
        if conversation.tool == CLAUDE:
            self.files.echo(conversation)
        self.files.grow(conversation, *said)
        self.update(then)

    @precondition(lambda self: any(each.tool == CLAUDE for each in self.files.conversations))
    @rule(which=picks, said=texts, describes=st.booleans(), has_result=st.booleans(), then=updates)
    def delegate(self, which, said, describes, has_result, then):
        conversation = pick((each for each in self.files.conversations if each.tool == CLAUDE), which)
        self.files.grow(conversation, *said, branch=SUBAGENT)
        if describes and not conversation.metadata:
            self.files.describe_subagent(conversation, said[0])
        if has_result:
            self.files.add_result(conversation, said[-1])
        self.update(then)

    @precondition(lambda self: len(self.files.conversations) < 5)
    @rule(which=picks, length=picks, has_new_uuids=st.booleans(), said=texts, then=updates)
    def fork_in_the_tool(self, which, length, has_new_uuids, said, then):
        parent = pick(self.files.conversations, which)
        if parent.tool == CODEX and any(line.form for line in parent.lines[MAIN]):
            return  # its copies are known by their lengths
        length = len(parent.lines[MAIN]) - length % len(parent.lines[MAIN])
        self.files.grow(self.files.fork(parent, length, has_new_uuids=has_new_uuids), *said)
        self.reached["tool", "fork"] += 1
        self.update(then)

    @rule(which=picks, start=picks, said=st.none() | texts, then=updates)
    def rewrite(self, which, start, said, then):
        conversation = pick(self.files.conversations, which)
        lines = conversation.lines[MAIN]
        if not self.is_read(conversation):
            return
        if said:
            self.files.replace_tail(conversation, 1 + start % len(lines), *said)
        else:
            self.files.reformat(conversation, start % len(lines))
        self.update(then)

    def is_read(self, conversation):
        """A file that leads from a fork to its original does so only once it has been read."""
        return all(each in self.sources and self.sources[each].read for each in conversation.ancestors)

    @rule(which=picks, then=updates)
    def rename_a_project(self, which, then):
        self.files.rename_project(pick(self.files.conversations, which).tool)
        self.reached["tool", "rename"] += 1
        self.update(then)

    @precondition(lambda self: len(self.files.conversations) > 1)
    @rule(which=picks, then=updates)
    def delete_a_file(self, which, then):
        if self.is_read(conversation := pick(self.files.conversations, which)):
            self.files.delete(conversation)
            self.reached["tool", "delete"] += 1
            self.update(then)

    # Imports

    @rule(how=updates)
    def update(self, how):
        if how is None:
            return
        if how == "cut-short":  # all but the last batch of each session lands
            with mock.patch.object(Loader, "finish", side_effect=sessiondb.ConflictError("cut short")):
                formats.import_files(self.db, self.files.folder, update=True)
            self.reached["update", "cut-short"] += self.shown() != self.expected
        in_order = sorted(self.files.conversations, key=self.files.path)
        self.run_import(self.files.folder, in_order, has_policy=how == "policy")

    @rule(which=picks, has_policy=st.booleans())
    def import_again(self, which, has_policy):
        if self.is_read(conversation := pick(self.files.conversations, which)):
            self.run_import(self.files.path(conversation), [conversation], has_policy=has_policy, again=True)

    def run_import(self, path, conversations, *, has_policy, again=False):
        with self.connect(policy=GATE) if has_policy else contextlib.nullcontext(self.db) as db:
            report = formats.import_files(db, path, update=True, again=again)
        rules = self.standing - ({"gate"} if self.policy_file.exists() else {"gate", "door"})
        rules |= {"gate"} if has_policy else set()
        shown = self.shown()
        for conversation in conversations:
            error, warnings = (
                " ".join(problem.cause for problem in problems if conversation.id in problem.file)
                for problems in (report.errors, report.warnings)
            )
            for outcome in self.judge(conversation, shown, rules, again, error, warnings):
                self.reached["update", outcome] += 1
        assert all(any(each.id in error.file for each in conversations) for error in report.errors)

    def judge(self, conversation, shown, rules, again, error, warnings):
        source = self.sources.get(conversation)
        if source and not (source.name or again):
            assert not (error or warnings)
            return ["deleted"]
        kin = [each for other, each in self.sources.items() if other.ancestors[-1] is conversation.ancestors[-1]]
        name = (source and source.name) or self.files.name(conversation)
        source, before, after = source or Source(name), self.expected.get(name, Kept()), shown.get(name)
        update = Update(conversation, source, before, erased_from(kin), rules)
        if set().union(*(each.needs for each in kin)) - rules:
            assert error or not update.has_news or again
            if error:
                assert "it gets no new lines" in error
                return ["refused"]
        assert not error
        if "could bring back what was redacted" in warnings:  # by the policy of an earlier import
            assert not (rules or self.standing) and before.has("[REDACTED:") and (update.rewritten or again)
            return []
        if again:
            check_again(conversation, source, before, after, rules)
        else:
            assert update.rewritten or update.outcomes or not warnings
            update.check(after)
        if (title := after.labels.get("title")) and title != before.labels.get("title"):
            assert any(item.text.startswith(title.split()[0]) for item in after.entries.values()), title
            assert not any(SECRETS[label] in title for label in rules)
        is_new, source.name = name not in self.expected, name
        self.sources[conversation], self.expected[name] = source, after
        moved = ["moved"] * (name != self.files.name(conversation))
        return ["again"] if again else [*update.outcomes, *(["new" if is_new else "grown", *moved] * update.has_news)]

    # What someone does to the store

    @rule(label=st.sampled_from(sorted(SECRETS)))
    def redact(self, label):
        self.policy_file.write_text(DOOR)
        policies = {"github-token": Policy(secrets=True), "door": Policy.from_file(self.policy_file), "gate": GATE}
        report = self.db.redact(policies[label])
        assert not report.skipped
        self.standing |= {label} - {"gate"}
        for name, kept in self.expected.items():
            if kept.has(SECRETS[label]):
                self.expected[name] = kept.redacted([label])
                self.source_of(name).needs.add(label)
                self.reached["redact", label] += 1
            elif any(f"[REDACTED:{label}]" in item.text for item in kept.entries.values()):  # so it stands again
                self.source_of(name).needs.add(label)

    @precondition(lambda self: "door" in self.standing)
    @rule()
    def lose_or_find_the_policy_file(self):
        self.policy_file.unlink() if self.policy_file.exists() else self.policy_file.write_text(DOOR)

    @rule(which=picks)
    def drop_a_rule(self, which):
        if rules := formats.standing_rules(self.db):
            formats.drop_rule(self.db, (dropped := pick(rules, which)).name)
            label = {"secrets": "github-token", "file": "door", "code": "gate"}[dropped.kind]
            for labels in (self.standing, *(source.needs for source in self.sources.values())):
                labels.discard(label)
            self.reached["store", "drop-rule"] += 1

    @precondition(lambda self: self.expected)
    @rule(which=picks)
    def delete(self, which):
        name, session, _ = self.session(which)
        assert session.delete()
        self.forget(name)
        self.reached["erase", "session"] += 1

    def forget(self, name):
        del self.expected[name]
        self.source_of(name).name = None

    @precondition(lambda self: self.expected)
    @rule(which=picks, branch=picks, length=picks, trims=st.sampled_from([True, True, False]))
    def rewind(self, which, branch, length, trims):
        _, session, kept = self.session(which)
        if items := kept.branches.get(branch := pick(sorted(kept.branches) or [MAIN], branch)):
            length = len(items) - 1 - length % len(items)
            session.set_branch(branch, session.entry(items[length].id).parent)
            del items[length:]
            if trims:
                self.trim(session, kept)
                self.reached["erase", "turns"] += 1

    @rule(which=picks, said=texts, then=updates)
    def take_back_a_prompt(self, which, said, then):
        """The tool still has it, and goes on."""
        source = self.sources.get(pick(self.files.conversations, which))
        if source and source.name:
            self.rewind(sorted(self.expected).index(source.name), branch=0, length=0, trims=True)
            self.nothing_else_has_changed()
            self.grow(which, said, then)

    def trim(self, session, kept):
        session.trim()
        kept.entries = {item.id: item for items in kept.branches.values() for item in items}

    @precondition(lambda self: self.expected)
    @rule(which=picks, part=picks)
    def delete_a_branch_or_a_page(self, which, part):
        _, session, kept = self.session(which)
        if (name := pick([*sorted(kept.branches.keys() - {MAIN}), *sorted(kept.pages)] or [None], part)) in kept.pages:
            del session.pages[name], kept.pages[name]
            self.reached["erase", "page"] += 1
        elif name:
            session.delete_branch(name)
            del kept.branches[name]
            self.trim(session, kept)
            self.reached["erase", "branch"] += 1

    @precondition(lambda self: self.expected)
    @rule(which=picks)
    def append(self, which):
        _, session, kept = self.session(which)
        if kept.labels["tool"] != PI:  # whose file would then go beside it
            line = self.files.line()
            value = {"n": line.number, "form": "", "description": line.text}
            if kept.labels["tool"] == CLAUDE:  # a call, whose model tells which
                self.calls.add(line.number)
                call = {"id": str(line.number), "model": str(line.number), "usage": {"output_tokens": 1}}
                value |= {"type": "assistant", "message": {"role": "assistant", "content": line.text, **call}}
            item = Item.of(session.append(value))
            kept.branches.setdefault(MAIN, []).append(item)
            kept.entries[item.id] = item
            self.reached["store", "append"] += 1

    @precondition(lambda self: self.expected)
    @rule(which=picks, scope=st.sampled_from([None, "elsewhere"]))
    def move(self, which, scope):
        name, _, _ = self.session(which)
        moved = self.db.move(name[1], scope=name[0], to_id=f"moved-{next(self.numbers)}", to_scope=scope)
        self.source_of(name).name = moved.scope, moved.id
        self.expected[moved.scope, moved.id] = self.expected.pop(name)
        self.reached["store", "move"] += 1

    @precondition(lambda self: 0 < len(self.expected) < 6)
    @rule(which=picks)
    def fork(self, which):
        _, session, kept = self.session(which)
        with session.fork(f"fork-{next(self.numbers)}") as fork:
            self.expected[fork.scope, fork.id] = copy.deepcopy(kept)
        self.reached["store", "fork"] += 1

    @rule(
        tool=st.sampled_from([None, None, None, *TOOLS]),
        by=st.sampled_from([{"older_than": timedelta(0)}, {"max_bytes": 0}]),
    )
    def prune(self, tool, by):
        self.db.prune(keep_latest=0, labels=tool and {"tool": tool}, **by)
        for name, kept in list(self.expected.items()):
            is_removed = kept.labels["tool"] == tool if tool else not self.source_of(name).name
            self.reached["prune", "removed" if is_removed else "spared"] += 1
            if is_removed:
                self.forget(name)

    @precondition(lambda self: self.scrubbed != repr(self.expected))
    @rule()
    def scrub(self):
        self.scrubbed = repr(self.expected)
        self.db.prune(scrub=True)
        self.reached["store", "scrub"] += 1
        if self.is_sqlite():
            stored = bytes_on_disk(Path(self.target).parent)
            words = {line.text.split()[0] for each in self.files.conversations for line in each.lines[MAIN]}
            for text in (*SECRETS.values(), *words, "DOOR-\\d", "GATE-\\d"):
                assert text.encode() not in stored or any(kept.has(text) for kept in self.expected.values()), text

    @rule(how=st.sampled_from(["restore", "restore", "backup", "recover"]))
    def go_on_in_a_copy(self, how):
        how = how if self.is_sqlite() else "restore"
        old, file = self.target, self.folder / f"copy-{next(self.numbers)}" / "state"
        file.parent.mkdir()
        if how != "recover":
            self.db.backup(file) if how == "backup" else formats.dump(self.db, file)
        assert self.db.check() == []
        self.db.close()
        if how == "recover":
            assert formats.recover(old, file).losses == []
        self.target = self.new_database() if how == "restore" else file
        self.db = self.connect()
        if how == "restore":
            assert formats.restore(self.db, file)[1:] == ([], [], [])
        self.reached["copy", how] += 1

    @precondition(lambda self: self.expected)
    @rule(which=picks, format=st.sampled_from(["markdown", "html"]))
    def share(self, which, format):
        (scope, id), _, kept = self.session(which)
        formats.export_session(self.db, id, file := io.BytesIO(), format=format, scope=scope, keep_secrets=True)
        shared = file.getvalue().decode().replace("\\", "")  # without Markdown's escapes
        words = {line.text.split()[0] for each in self.files.conversations for line in each.lines[MAIN]}
        assert [text for text in (*SECRETS.values(), *words) if text in shared and not kept.has(text)] == []
        self.reached["share", format] += any(word in shared for word in words)

    def word(self, which, line):
        return pick(pick(self.files.conversations, which).lines[MAIN], line).text.split()[0]

    def having(self, word):
        """The sessions that must be found for it, and those that may."""
        said = {name for name, kept in self.expected.items() if word in repr(kept.branches.get(MAIN))}
        return said, {name for name, kept in self.expected.items() if kept.has(word)}

    @rule(which=picks, line=picks, exact=st.booleans())
    def search(self, which, line, exact):
        must, may = self.having(word := self.word(which, line))
        found = {(hit.scope, hit.id) for hit in self.db.search(word, exact=exact)}
        assert must <= found <= may
        self.reached["search", "found" if found else "nothing"] += 1

    @precondition(lambda self: self.expected)
    @rule(one=st.tuples(picks, picks), other=st.tuples(picks, picks), within=st.none() | picks)
    def ask(self, one, other, within):
        """What is indexed, whether all, a scope or an older state, changes no answer."""
        words, scope = (self.word(*one), self.word(*other)), None if within is None else self.session(within)[0][0]
        question = "where was {} or {}?".format(*words)
        with self.db.snapshot():
            behind = self.db.search(question, scope=scope, limit=None)
        assert self.db.search(question, scope=scope, limit=None) == behind
        names = {name for name in self.expected if scope in (None, name[0])}
        (must, may), (must_too, may_too) = map(self.having, words)
        assert (must | must_too) & names <= {hit[:2] for hit in behind} <= (may | may_too) & names
        assert must & must_too & names <= {hit[:2] for hit in behind if hit.complete} <= may & may_too
        self.reached["search", "incomplete"] += not all(hit.complete for hit in behind)
        self.reached["search", "narrowed"] += names != self.expected.keys()

    @rule(which=picks, line=picks)
    def look_up_as_an_agent(self, which, line):
        history, word = History(str(self.target), frozenset(), None), self.word(which, line)
        reads = (history.read(f"@{session.uid}") for session in self.db.list())
        told = " ".join([history.list_(), history.search(word), *reads])
        assert SECRETS["github-token"] not in told
        for text in re.findall(r"word\d+x|DOOR-\d+|GATE-\d+", told):
            assert any(kept.has(text) for kept in self.expected.values()), text
        assert word in told or not self.having(word)[0]
        self.reached["search", "by-an-agent"] += word in told

    @rule()
    def usage(self):
        """Each call that a session still sees counts once, for one that sees it."""
        seen = {(name, item.number) for name, kept in self.expected.items() for item in kept.entries.values()}
        rows = self.db.usage(by=["session", "model"])
        counted = [(row.group["session"], int(row.group["model"])) for row in rows for _ in range(row.calls)]
        assert set(counted) <= seen
        assert sorted(number for _, number in counted) == sorted(self.calls & {number for _, number in seen})
        self.reached["usage", "counted"] += bool(rows)

    @rule(which=picks)
    def search_by_id(self, which):
        conversation = pick(self.files.conversations, which)
        if (source := self.sources.get(conversation)) and source.name:
            assert self.db.search(conversation.id)[0][:2] == source.name
            self.reached["search", "by-id"] += 1


def run(number, folder, new_database, reached, *, histories):
    """`number` is the seed. `new_database` returns the target of an empty store, in a folder of its own."""
    folders = (folder / f"{number}-{count}" for count in itertools.count())
    options = settings(
        max_examples=histories,
        stateful_step_count=40,
        phases=[Phase.generate, Phase.shrink],
        report_multiple_bugs=False,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    with (
        # So that short files are read from a bookmark, and written in several batches, as long ones are.
        mock.patch("sessiondb.transfer.importing.transcripts._SMALL", 900),
        mock.patch("sessiondb.transfer.landing.loader._BATCH_RECORDS", 2),
        mock.patch("hypothesis.internal.conjecture.engine.MAX_SHRINKING_SECONDS", 45, create=True),
    ):
        run_state_machine_as_test(
            seed(number)(lambda: Crossings(next(folders), new_database, reached)), settings=options
        )


def new_files(folder):
    """A `new_database` for SQLite. Copying a store is far quicker than migrating one."""
    sessiondb.connect(empty := folder / "empty.db").close()
    return lambda: shutil.copy(empty, tempfile.mkdtemp(dir=folder))
