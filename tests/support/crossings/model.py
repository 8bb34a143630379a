"""The archive's five rules, as what an update must make of the store as it was before."""

import dataclasses
from collections import defaultdict

from tests.support.crossings.files import MAIN, PI, SECRETS, Item


@dataclasses.dataclass
class Kept:
    """A session, as the store shows it."""

    branches: dict = dataclasses.field(default_factory=dict)
    entries: dict = dataclasses.field(default_factory=dict)  # by id, also those on no branch
    pages: dict = dataclasses.field(default_factory=dict)
    labels: dict = dataclasses.field(default_factory=dict)
    paths: dict = dataclasses.field(default_factory=dict, compare=False, repr=False)  # to each entry, by its id

    @classmethod
    def of(cls, session):
        items, paths = {}, {None: []}
        for entry in session.entries(None):
            paths[entry.id] = paths[entry.parent].copy()
            if item := Item.of(entry):
                items[entry.id] = item
                paths[entry.id].append(item)
        branches = {name: paths[tip].copy() for name, tip in session.branches().items()}
        pages = {page.name: page.value for page in session.pages.scan()}
        return cls(branches, items, pages, dict(session.labels), paths)

    def has(self, text):
        return text in repr(self)

    def has_lines_of(self, other):
        return {item[1:3] for item in other.entries.values()} <= {item[1:3] for item in self.entries.values()}

    def redacted(self, labels):
        entries = {id: item._replace(text=hidden(item.text, labels)) for id, item in self.entries.items()}
        branches = {name: [entries[item.id] for item in items] for name, items in self.branches.items()}
        texts = ({key: hidden(text, labels) for key, text in part.items()} for part in (self.pages, self.labels))
        return Kept(branches, entries, *texts)


def hidden(text, labels):
    for label in labels:
        text = text.replace(SECRETS[label], f"[REDACTED:{label}]")
    return text


def without_ids(items):
    return [item[1:] for item in items]


@dataclasses.dataclass
class Source:
    """What has been read of a conversation."""

    name: tuple | None  # of its session, unless that was deleted
    read: dict = dataclasses.field(default_factory=dict)  # by branch, each line and the id of the entry that it became
    ids: dict = dataclasses.field(default_factory=lambda: defaultdict(set))  # by number, of every form of each line
    results: set = dataclasses.field(default_factory=set)
    needs: set = dataclasses.field(default_factory=set)  # the labels of the rules that changed it

    def forget_erased(self, kept):
        """Else an id that is used again would pass for the entry that was erased."""
        self.read = {
            name: [(line, id if id in kept.entries else None) for line, id in pairs]
            for name, pairs in self.read.items()
        }
        for ids in self.ids.values():
            ids.intersection_update(kept.entries)


def erased_from(kin):
    """The numbers of the lines that were read of a conversation or its forks, and that none of them has."""
    read = {number for source in kin for number in source.ids}
    return read - {number for source in kin for number, ids in source.ids.items() if ids}


class Update:
    """What an update owes one session. `rules` has the labels of those that it applies."""

    def __init__(self, conversation, source, before, erased, rules):
        self._conversation, self._source, self._before = conversation, source, before
        self._erased = erased | erased_from([source])  # its own stay erased, whatever its forks have
        self._rules, self._read = rules, {}
        self.branches, self.rewritten, self.outcomes = dict(before.branches), set(), set()
        for branch, lines in conversation.lines.items():
            self._follow(branch, lines)
        new = {name: hidden(text, rules) for name, text in conversation.results.items() if name not in source.results}
        self.pages = before.pages | new
        self.has_news = (self.branches, self.pages) != (before.branches, before.pages)

    def _follow(self, branch, lines):
        before, read = self._before, self._source.read.get(branch, [])
        same = 0  # nobody can tell that a line which was erased has changed since
        for (old, id), line in zip(read, lines, strict=False):
            if old.number != line.number or (id and old != line):
                break
            same += 1
        items = [before.entries.get(id) for _, id in read[:same]]
        for line in lines[same:]:
            items.append(self._new(line, lines, items))
        self._read[branch], new = list(zip(lines, items, strict=True)), list(filter(None, items[same:]))
        in_common = next((before.paths[item.id] for item in reversed(items[:same]) if item), [])
        if same < len(read):
            self.rewritten.add(branch)
            self.outcomes.add("rewritten")
            self.branches[branch] = [*in_common, *new]
        elif new and self._conversation.tool == PI:  # each line names the one that it follows
            self.branches[branch] = [*in_common, *new]
        elif new:
            self.branches[branch] = [*before.branches.get(branch, ()), *new]
        if new and not all(items[:same]):
            self.outcomes.add("past-erased")
        if branch != MAIN and (metadata := self._conversation.metadata):
            self._end_with(branch, metadata, bool(new))

    def _new(self, line, lines, items):
        if line.number in self._erased:
            self.outcomes.add("copy-of-erased")
            return None
        if line.kind == "echo" and not items[[each.text for each in lines].index(line.text)]:
            self.outcomes.add("echo-of-erased")
            return None
        text = hidden(line.text, self._rules)
        self.outcomes.update(["redacted"] * (text != line.text))
        return Item(None, line.number, line.form, text)

    def _end_with(self, branch, line, has_new):
        if line.number not in self._source.ids:
            last = Item(None, line.number, line.form, hidden(line.text, self._rules))
        elif has_new and (ids := self._source.ids[line.number]):
            last = Item(None, line.number, line.form, hidden(self._before.entries[min(ids)].text, self._rules))
            self.outcomes.add("metadata-moved")
        else:
            return
        self.branches[branch] = [*(item for item in self.branches.get(branch, ()) if item.number != line.number), last]

    def check(self, after):
        """And record what it has read."""
        before, allowed = self._before, set(self._before.entries.values())
        for branch, items in self.branches.items():
            found = after.branches.get(branch, [])
            if "~" in branch and self.rewritten and items == after.branches[MAIN][: len(items)]:
                continue  # the file is back at that form, and the two may change places
            assert without_ids(found) == without_ids(items), branch
            assert all(item.id in (None, got.id) for item, got in zip(items, found, strict=True)), branch
            allowed.update(found)
        added = {name: items for name, items in after.branches.items() if items and name not in self.branches}
        assert all(name.partition("~")[0] in self.rewritten for name in added), added
        for branch in self.rewritten:  # its earlier form stays
            earlier = before.branches.get(branch, [])
            assert any(items[: len(earlier)] == earlier for items in after.branches.values()), branch
        assert set(after.entries.values()) <= allowed, "an entry that no line accounts for"
        assert after.has_lines_of(before)
        assert after.pages == self.pages
        for branch, pairs in self._read.items():
            new = {item.number: item.id for item in after.branches.get(branch, ())}
            ids = [(line, item and (item.id or new[line.number])) for line, item in pairs]
            record(self._conversation, self._source, branch, ids, after)


def check_again(conversation, source, before, after, rules):
    """The session has every line, and has lost none."""
    source.read, source.ids = {}, defaultdict(set)
    for branch, lines in conversation.lines.items():
        metadata = conversation.metadata
        items = [item for item in after.branches[branch] if not (metadata and item.number == metadata.number)]
        assert [item[1:3] for item in items[: len(lines)]] == [(line.number, line.form) for line in lines], branch
        for line, item in zip(lines, items, strict=False):
            assert item in before.entries.values() or item.text == hidden(line.text, rules)
        record(conversation, source, branch, [(line, item.id) for line, item in zip(lines, items, strict=False)], after)
    assert after.has_lines_of(before)
    assert after.pages.keys() >= conversation.results.keys()


def record(conversation, source, branch, pairs, after):
    source.read[branch], source.results = pairs, set(conversation.results)
    for line, id in pairs:
        source.ids[line.number].update(filter(None, [id]))
    if line := conversation.metadata:
        source.ids[line.number] = {id for id, item in after.entries.items() if item.number == line.number}
