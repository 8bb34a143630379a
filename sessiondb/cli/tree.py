"""The shape of a log: its chains of entries, and where they part."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from sessiondb import Entry


class Chain:
    """Entries that follow one another. A chain ends where the log parts, or where a branch ends."""

    def __init__(self, last: str, branches: list[str], children: list["Chain"]) -> None:
        self.first = self.last = last
        self.parent: str | None = None
        self.entries = 0
        self.branches = branches  # those that end at `last`
        self.children = children  # newest first
        self.on_branch: bool = bool(branches) or any(child.on_branch for child in children)
        self.on_main: bool = "main" in branches or any(child.on_main for child in children)
        self.weight: int = 1 + sum(child.weight for child in children)  # this chain and its descendants


class Tree(NamedTuple):
    """The chains that `show --tree` draws."""

    roots: list[Chain]
    left_out: int  # entries, all on no branch


def survey(newest_first: Iterable[Entry], branches: Mapping[str, str | None], dead_ends: int | None) -> Tree:
    """Keeps the paths to every branch, and to the newest `dead_ends` ends that are on none.

    Children come before their parents, so only the chains are held in memory, not the entries.
    """
    ending_at = defaultdict(list)
    for name, tip in branches.items():
        ending_at[tip].append(name)
    hanging_from: dict[str | None, list[Chain]] = defaultdict(list)
    left_out = ends_kept = 0
    for entry in newest_first:
        children, names = hanging_from.pop(entry.id, []), ending_at.get(entry.id, [])
        if not children and not names:
            if ends_kept == dead_ends:
                left_out += 1
                continue
            ends_kept += 1
        chain = children[0] if len(children) == 1 and not names else Chain(entry.id, names, children)
        chain.first, chain.parent = entry.id, entry.parent
        chain.entries += 1
        hanging_from[entry.parent].append(chain)
    return Tree(hanging_from[None], left_out)


def draw(tree: Tree) -> Iterator[tuple[str, Chain]]:
    """Each chain after its parent, with the lines that lead to it.

    `main` goes straight on, and elsewhere the heaviest child, so the indent grows with the logarithm of the size.
    """
    pending = [("o", "", root) for root in tree.roots]  # its own lines, and those that its children start with
    while pending:
        lines, indent, chain = pending.pop()
        yield lines, chain
        if chain.children:
            straight_on = max(chain.children, key=lambda child: (child.on_main, child.weight, child.on_branch))
            pending.append((indent + "*", indent, straight_on))
            pending += [(indent + "+-*", indent + "| ", child) for child in chain.children if child is not straight_on]
