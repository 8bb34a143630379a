"""For the tests of search: its index seen from outside, and a way to step into a search."""

import contextlib
import sys
from pathlib import Path

from tests.support import by_hand

CROPS = ["tomato", "radish", "barley", "quince"]
STATEMENTS = ("query", "execute", "script")  # the methods of either engine's connection that run one

# Each kind of write. It takes the place of the last of its kind.
WRITES = {
    "append": lambda session, word: (session.set_branch("main", None), session.append(word)),
    "page": lambda session, word: session.pages.put("plan", word),
    "data": lambda session, word: session.update({"note": word}),
    "label": lambda session, word: session.label({"title": word}),
}


def places(hits):
    return [(hit.id, hit.entry, hit.page) for hit in hits]


def found(db, query, **options):
    return sorted(hit.id for hit in db.search(query, **{"limit": None, **options}))


def plant(db, sessions=8, entries=10):
    """Every value has "sown", and the last entry of each session one of the crops. Returns the sessions by crop."""
    with db.transaction():
        for number in range(sessions):
            session = db.create(f"bed{number}", data={"note": "sown early"}, labels={"title": "sown bed"})
            session.pages["plan"] = "sown in rows"
            rows = [f"row {row} of bed {number} was sown and watered " * 3 for row in range(entries - 1)]
            session.extend([*rows, f"sown with {CROPS[number % len(CROPS)]}"])
    every = [f"bed{number}" for number in range(sessions)]
    return {"sown": sorted(every)} | {crop: sorted(every[first :: len(CROPS)]) for first, crop in enumerate(CROPS)}


def answers(db):
    """What `plant` returned, if the searches are right."""
    return {word: found(db, word) for word in ["sown", *CROPS]}


def index_of(path):
    return Path(f"{path}-search")


def index_parts(target):
    """The index's files, or its tables."""
    if isinstance(target, Path):
        return sorted(target.parent.glob(f"{target.name}-search*"))
    tables = by_hand(target, "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
    return sorted(name for (name,) in tables if name.startswith("search_"))


def delete_index(target):
    for part in index_parts(target):
        if isinstance(part, Path):
            part.unlink(missing_ok=True)
        else:
            by_hand(target, f"DROP TABLE IF EXISTS {part} CASCADE")


def uses_index(db, target):
    """Whether a search leaves unread what its index does not point to.

    It changes a planted entry by hand. The index cannot know, so only a search that reads the entry finds the change.
    """
    db.search("sown")
    change = "UPDATE entries SET checksum = NULL, value = replace(value, ?, ?)"
    by_hand(target, change, "row 0 of bed 0", "smuggled in, 0")
    try:
        assert by_hand(target, "SELECT 1 FROM entries WHERE value LIKE ?", "%smuggled%")
        return not db.search("smuggled")
    finally:
        by_hand(target, change, "smuggled in, 0", "row 0 of bed 0")


@contextlib.contextmanager
def before_statement(number, action):
    """Calls `action` just before this thread's SQL statement of that number. Yields a list of those that began."""
    begun = []

    def watch(frame, event, _):
        code = frame.f_code
        if event == "call" and code.co_filename.endswith("connection.py") and code.co_name in STATEMENTS:
            begun.append(code.co_name)
            if len(begun) == number:
                action()

    sys.setprofile(watch)
    try:
        yield begun
    finally:
        sys.setprofile(None)


def moments(db, target, count):
    """The numbers of statements spread over a search that builds the index. It leaves no index."""
    delete_index(target)
    with before_statement(None, None) as begun:
        db.search("sown")
    delete_index(target)
    assert len(begun) > count
    return range(2, len(begun), len(begun) // count)
