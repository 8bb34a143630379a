"""How often a search puts the right session first, on both engines.

`remembered.json` has made-up coding sessions and queries for them, model-written and model-labelled.

LoCoMo is the work of Maharana, Lee, Tulyakov, Bansal, Barbieri and Fang ("Evaluating Very Long-Term Conversational
Memory of LLM Agents", ACL 2024). It is under CC BY-NC 4.0, so it is not here: give `--locomo` the path of a file
with a list of conversations, each {"sessions": {ID: [TURN, ...]}, "questions": [{"question": TEXT, "sessions": [ID]}]}.
A conversation is a store, a turn is an entry, and a question is searched for as it was typed.
"""

import argparse
import importlib
import itertools
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from measuring import Row, report

import sessiondb
from sessiondb import Store

LEAST_LOOSE, LEAST_FIRST, LEAST_IN_FIVE = 0.9, 0.71, 0.91


class Asked(NamedTuple):
    text: str
    right: set[str]


def places(db: Store, questions: Iterable[Asked]) -> list[int | None]:
    """For each question, the place from 1 of the first right session: 6 past the fifth, and None if there is no hit."""
    found = []
    for text, right in questions:
        ids = [hit.id for hit in db.search(text, limit=5)]
        found.append(next((place for place, id in enumerate(ids, 1) if id in right), 6) if ids else None)
    return found


def as_message(speaker: str, text: str) -> dict[str, Any]:
    if speaker == "call":
        return {"role": "assistant", "content": [{"type": "tool_use", "name": "Bash", "input": {"command": text}}]}
    if speaker == "output":
        return {"role": "user", "content": [{"type": "tool_result", "content": text}]}
    return {"role": speaker, "content": text}


def remembered(db: Store) -> dict[str, list[int | None]]:
    """By the kind of query."""
    data = json.loads(Path(__file__).with_name("remembered.json").read_bytes())
    with db.transaction():
        for session in data["sessions"]:
            labels = {"title": session["title"]} if session["title"] else {}
            db.create(session["id"], labels=labels).extend([as_message(*turn) for turn in session["turns"]])
    return {
        kind: places(db, (Asked(each["text"], set(each["right"])) for each in data["queries"] if each["kind"] == kind))
        for kind in ("loose", "exact")
    }


def locomo(new_store: Callable[[], Store], file: Path) -> list[int | None]:
    found = []
    for conversation in json.loads(file.read_bytes()):
        with new_store() as db:
            for id, turns in conversation["sessions"].items():
                db.create(id).extend([as_message("user", turn) for turn in turns])
            found += places(db, (Asked(each["question"], set(each["sessions"])) for each in conversation["questions"]))
    return found


def row(case: str, found: list[int | None], least_first: float, least_in_five: float | None = None) -> Row:
    """With no `least_in_five`, no answer may be empty."""
    first, in_five = (sum(place is not None and place <= most for place in found) / len(found) for most in (1, 5))
    holds = first >= least_first and (None not in found if least_in_five is None else in_five >= least_in_five)
    return Row(f"{case} ({len(found)})", f"{first:.1%}", f"{in_five:.1%}", str(found.count(None)), holds)


def on_engine(new_store: Callable[[], Store], file: Path | None) -> Iterator[Row]:
    with new_store() as db:
        found = remembered(db)
    yield row("Loosely remembered", found["loose"], LEAST_LOOSE)
    yield row("An error's text or a name", found["exact"], 1)
    if file:
        yield row("LoCoMo", locomo(new_store, file), LEAST_FIRST, LEAST_IN_FIVE)


def main() -> int:
    parser = argparse.ArgumentParser(description="Measures how often the right session is found.")
    parser.add_argument("--locomo", type=Path, metavar="FILE")
    file, numbers = parser.parse_args().locomo, itertools.count()

    def on_sqlite(folder: Path) -> Iterator[Row]:
        return on_engine(lambda: sessiondb.connect(folder / f"{next(numbers)}.db"), file)

    def on_postgres(_: Path) -> Iterator[Row]:
        sys.path.append(str(Path(__file__).parent.parent))
        with importlib.import_module("tests.support.postgres").Server() as server:
            yield from on_engine(lambda: sessiondb.connect(server.new_url()), file)

    columns = "First", "In five", "Empty"
    return report([(on_sqlite, ("SQLite", *columns)), (on_postgres, ("PostgreSQL", *columns))])


if __name__ == "__main__":
    sys.exit(main())
