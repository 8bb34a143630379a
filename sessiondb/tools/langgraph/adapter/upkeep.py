"""Rewriting a thread's log and the references to it: to free what no checkpoint needs, and to copy a thread."""

from collections.abc import Iterable, Iterator
from typing import Any

from sessiondb import Entry
from sessiondb.tools.langgraph.adapter import layout, references
from sessiondb.tools.langgraph.adapter.memory import Item
from sessiondb.tools.langgraph.adapter.references import SIGNS, Reference
from sessiondb.tools.langgraph.adapter.thread import Thread
from sessiondb.tools.langgraph.layout import KIND


def free_unused(thread: Thread) -> None:
    """Drop the entries and the pages of bytes that nothing refers to. Entries after a dropped one are appended anew."""
    session, log = thread.session, thread.log
    found = _references(thread)
    used = _numbers(found)
    tails = {branch: tail for branch in SIGNS if (tail := _tail(thread, branch, used))}
    if tails:
        items = _items(thread, found)  # before the branches move
        for branch, (place, before) in tails.items():
            session.set_branch(branch, before)
            log.counts[branch] = place - 1
        session.trim()
        log.contents.items.clear()
        for branch, (place, _) in tails.items():
            items |= _append(thread, branch, {n: item for n, item in items.items() if SIGNS[branch] * n >= place})
        for name, page in _pages(thread):
            if (renumbered := _renumbered(name, page, items)) != page:
                thread.store(name, renumbered)
    if unused := set(thread.pages.names(layout.BYTES)):
        found += (
            reference for entry in session.entries(None, kind=KIND) for reference in references.within(entry.data)
        )
        for name in unused.difference(reference.get("$page") for reference in found):
            thread.pages.delete(name)


def _tail(thread: Thread, branch: str, used: set[int]) -> tuple[int, str | None] | None:
    """The place of the first entry to drop, and the id before it. All up to an entry of a program's own stays."""
    count = thread.log.count(branch)
    unused = [place for place in range(1, count + 1) if SIGNS[branch] * place not in used]
    entries: Iterable[Entry] = thread.session.entries(branch, last=count - unused[0] + 1) if unused else ()
    tail = None
    for place, entry in enumerate(entries, unused[0] if unused else 1):
        if entry.kind != KIND:
            tail = None
        elif tail is None and SIGNS[branch] * place not in used:
            tail = place, entry.parent
    return tail


def copy(source: Thread, target: Thread) -> None:
    """Entry by entry, for a target that cannot be a fork."""
    target.session.set_protocol(layout.PROTOCOL)
    inherited = {key: value for key, value in source.session.labels.items() if key != "pinned"}  # as by a fork
    target.session.label({**inherited, **target.session.labels})
    for page in source.pages.scan(layout.BYTES):
        target.pages[page.name] = page.value
        target.log.contents.add_bytes(page.value, page.name)
    items = _items(source, _references(source))
    for branch, sign in SIGNS.items():
        items |= _append(target, branch, {number: item for number, item in items.items() if sign * number > 0})
    for name, page in _pages(source):
        target.store(name, _renumbered(name, page, items))


def require_intact(source: Thread, fork: Thread) -> None:
    """A fork's pages have passed the policy anew."""
    for (name, given), (_, stored) in zip(_pages(source), _pages(fork), strict=True):
        if not layout.is_intact(name, given, stored):
            raise layout.unfit(f"page {name!r}")


def _pages(thread: Thread) -> Iterator[tuple[str, Any]]:
    return ((page.name, page.value) for prefix in layout.PAGES_OF_JSON for page in thread.pages.scan(prefix))


def _references(thread: Thread) -> list[Reference]:
    return [found for name, page in _pages(thread) for found in references.within(layout.values_in(name, page))]


def _numbers(found: list[Reference]) -> set[int]:
    ranges = {stretch for one in found if references.is_to_entries(one) for stretch in references.ranges(one)}
    return set().union(*ranges)


def _items(thread: Thread, found: list[Reference]) -> dict[int, Item]:
    """The entries that the references name, by number."""
    return {item.number: item for one in found if references.is_to_entries(one) for item in thread.log.items(one)}


def _append(thread: Thread, branch: str, items: dict[int, Item]) -> dict[int, Item]:
    """Append them in their order, and return the new entry for each old number."""
    numbers = sorted(items, key=abs)
    added = thread.log.append(branch, [items[number].packed for number in numbers])
    return {number: item for number, item in zip(numbers, added, strict=True) if item}


def _renumbered(name: str, page: Any, items: dict[int, Item]) -> Any:
    def renumber(part: Any) -> Reference | None:
        if not references.is_to_entries(part):
            return None
        if "$entries" in part:
            return references.to_items([items[number] for number in references.numbers(part)])
        return {**part, **references.to_item(items[part["$entry"]])}

    return layout.map_values(name, page, lambda value: references.replace(value, renumber))
