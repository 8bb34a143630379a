"""What a search of agent transcripts costs beside LIKE and grep, and what its index costs.

LIKE and grep are asked which sessions have the text, in any case, and each leaves a session at its first match:
`EXISTS (... data LIKE '%text%')` for each session, and `grep -rliF` in the C locale. They match any part of a line, so
for them a word and a prefix are the same question. They neither rank nor give a snippet, as a search does. Every file
is in memory. The search and LIKE use a connection that is open already, and grep's time includes its start.
"""

import argparse
import functools
import importlib
import itertools
import os
import random
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import transcripts
from history import peak_bytes
from measuring import Part, Row, Trial, ratio, report, take_turns
from scale import LONGEST_WAIT, beside_a_writer, cached, compare, connect
from transcripts import COMMONEST_WORD, RARE_PHRASE, RARE_WORD

import sessiondb
from sessiondb import Store

MEGABYTES, SAMPLES, LIMIT = 1_000, 7, 20
LEAST_FOR_A_WORD, LEAST_FOR_RARE, LEAST_FOR_COMMONEST, LEAST_FOR_A_QUESTION = 50, 20, 1, 5
MOST_INDEX_SHARE, MOST_MEGABYTES = 0.3, 300
APPENDS, BUSY_SESSIONS, MOST_FOR_CATCHING_UP, MOST_FOR_APPENDS = 100, 10, 2.0, 1.05

LIKE = """SELECT id FROM v_sessions AS s
    WHERE EXISTS (SELECT 1 FROM v_entries AS e WHERE e.scope = s.scope AND e.id = s.id AND e.data LIKE ?) LIMIT ?"""


class Corpus(NamedTuple):
    files: Path
    store: Path  # a copy, so that data which is kept stays as it was made


class Question(NamedTuple):
    case: str
    query: str
    least: float | None  # how many times faster the search should be
    limit: int | None = LIMIT
    their_limit: int | None = None  # to choose the best sessions, one must at least know which there are


QUESTIONS = (
    Question("A rare word", RARE_WORD, LEAST_FOR_A_WORD),
    Question("A rare phrase of common words", f'"{RARE_PHRASE}"', LEAST_FOR_RARE),
    Question("A rare prefix", f"{RARE_WORD[:6]}*", LEAST_FOR_RARE),
    Question(
        f"The commonest word: the best {LIMIT} sessions, beside a list of all", COMMONEST_WORD, LEAST_FOR_COMMONEST
    ),
    Question(f"The same, beside the first {LIMIT} that they meet", COMMONEST_WORD, None, their_limit=LIMIT),
    Question("The same, with no limit on either side", COMMONEST_WORD, None, limit=None),
    Question(f"A common prefix: the best {LIMIT} sessions, beside a list of all", "con*", None),
)

# Each has five small words. The others are among the corpus's 150 commonest, or drawn from its first thousands.
TEN_WORDS = {
    "Ten words, two of them common": "why did the server test {} on {} after {}",
    "Ten words, five of them common": "why did the client request fail with a connection error",
}


def prepare(data: Path, work: Path, megabytes: int) -> Corpus:
    if not (folder := data / f"corpus{megabytes}").exists():
        unfinished = Path(tempfile.mkdtemp(dir=data))
        transcripts.write(unfinished, megabytes)
        unfinished.rename(folder)
    return Corpus(folder / "projects", Path(shutil.copy(folder / "state.db", work / f"{megabytes}.db")))


def index_files(store: Path) -> list[Path]:
    return list(store.parent.glob(f"{store.name}-search*"))


def milliseconds(seconds: list[float]) -> str:
    return f"{statistics.median(seconds) * 1000:,.1f} ms"


# Building the index


def first_search(store: Path) -> tuple[float, int]:
    with connect(store) as db:
        start = time.perf_counter()
        assert db.search(RARE_WORD)
        return time.perf_counter() - start, peak_bytes()


def build_beside_a_writer(store: Path) -> tuple[float, int, float]:
    """Its seconds and peak memory, and the writer's longest wait."""
    assert not index_files(cached(store))
    return beside_a_writer(first_search, store)


def by_building(small: Path, large: Path, _: Path) -> Iterator[Row]:
    seconds, peaks, waits = zip(*map(build_beside_a_writer, (small, large)), strict=True)
    speed = large.stat().st_size / 1e6 / seconds[1]
    yield Row("Time", f"{seconds[0]:.1f} s", f"{seconds[1]:.1f} s", f"{speed:.0f} MB/s", None)
    yield Row(
        "Peak memory", f"{peaks[0] / 1e6:.0f} MB", f"{peaks[1] / 1e6:.0f} MB", "", max(peaks) < MOST_MEGABYTES * 1e6
    )
    longest = f"{waits[0] * 1000:.0f} ms", f"{waits[1] * 1000:.0f} ms"
    yield Row("A writer's longest wait", *longest, "", max(waits) < LONGEST_WAIT)
    few, many = (sum(file.stat().st_size for file in index_files(store)) for store in (small, large))
    share = many / large.stat().st_size
    sizes = f"{few / 1e6:.0f} MB", f"{many / 1e6:.0f} MB"
    yield Row("Size, and its share of the store", *sizes, f"{share:.2f}", 0 < share < MOST_INDEX_SHARE)


# Finding


def grep(files: Path, text: str, limit: int | None) -> set[str]:
    command = ["grep", "-rliF", *(["--line-buffered"] if limit else []), text, str(files)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env={**os.environ, "LC_ALL": "C"}) as process:
        assert process.stdout
        names = list(itertools.islice(process.stdout, limit))
        process.kill()
    return {name.rpartition("/")[2].removesuffix(".jsonl\n") for name in names}


def ask(question: Question, db: Store, sql: sqlite3.Connection, files: Path) -> Row:
    text, limit = question.query.strip('"*'), question.their_limit

    def search() -> set[str]:
        return {hit.id for hit in db.search(question.query, limit=question.limit)}

    def like() -> set[str]:
        return {id for (id,) in sql.execute(LIKE, (f"%{text}%", limit or -1))}

    if not limit:
        found, expected = search(), like()
        assert expected == grep(files, text, None) and expected
        assert found <= expected and len(found) == min(len(expected), question.limit or len(expected))
    trials = [Trial(search), Trial(like), Trial(lambda: grep(files, text, limit))]
    ours, liked, grepped = take_turns(trials, SAMPLES, 1)
    faster = ratio(min(liked, grepped, key=statistics.median), ours)
    holds = None if question.least is None else faster.median >= question.least
    return Row(question.case, milliseconds(ours), f"{milliseconds(liked)}, {milliseconds(grepped)}", str(faster), holds)


def by_question(corpus: Corpus, _: Path) -> Iterator[Row]:
    with (
        connect(cached(corpus.store)) as db,
        closing(sqlite3.connect(f"{corpus.store.as_uri()}?mode=ro", uri=True)) as sql,
    ):
        for question in QUESTIONS:
            yield ask(question, db, sql, corpus.files)


def beside_grep(db: Store, files: Path) -> Iterator[Row]:
    """Which looks for the rare word each time, and so reads all the files."""
    ranked = list(dict.fromkeys(transcripts.Author(0).vocabulary))
    cases = [(case, text.format(*ranked[1_000::1_000]), LEAST_FOR_A_QUESTION) for case, text in TEN_WORDS.items()]
    for case, text, least in [("A rare word", RARE_WORD, LEAST_FOR_A_WORD), *cases]:
        assert db.search(text)
        trials = [Trial(functools.partial(db.search, text)), Trial(lambda: grep(files, RARE_WORD, None))]
        ours, grepped = take_turns(trials, SAMPLES, 1)
        faster = ratio(grepped, ours)
        yield Row(case, milliseconds(ours), milliseconds(grepped), str(faster), faster.median >= least)


def on_sqlite(corpus: Corpus, _: Path) -> Iterator[Row]:
    with connect(cached(corpus.store)) as db:
        yield from beside_grep(db, corpus.files)


def on_postgres(corpus: Corpus, _: Path) -> Iterator[Row]:
    sys.path.append(str(Path(__file__).parent.parent))
    with importlib.import_module("tests.support.postgres").Server() as server, sessiondb.connect(server.url) as db:
        with connect(corpus.store) as source:
            for session in source.list():
                db.create(session.id, scope=session.scope).extend([entry.data for entry in session.entries()])
        stored, start = db.stats().file_bytes, time.perf_counter()
        db.search(RARE_WORD)
        yield Row("Building the index", f"{time.perf_counter() - start:.0f} s", "", "", None)
        server.sql("VACUUM ANALYZE")
        size = db.stats().file_bytes - stored
        shown = f"{size / 1e6:.0f} MB", f"{stored / 1e6:.0f} MB", f"{size / stored:.2f}"
        yield Row("Its size, beside the store's", *shown, size < MOST_INDEX_SHARE * stored)
        yield from beside_grep(db, corpus.files)


# Writing


def new_lines() -> Iterator[transcripts.Line]:
    return (line for transcript in transcripts.transcripts(seed=1) for line in transcript.lines)


def catch_up(db: Store) -> Trial:
    """Appends to some of the first sessions, which every size has, and searches for what the last append said."""
    sessions, lines, words = [each for each in db.list() if each.count()][::-1], new_lines(), []
    numbers, chance = itertools.count(), random.Random(0)

    def append() -> None:
        for _ in range(APPENDS - 1):
            chance.choice(sessions[:BUSY_SESSIONS]).append(next(lines))
        words.append(f"latest{next(numbers)}")
        sessions[0].append({"role": "user", "content": words[-1]})

    def search() -> None:
        assert len(db.search(words[-1])) == 1

    append()
    return Trial(search, append)


def by_catching_up(small: Path, large: Path, _: Path) -> Iterator[Row]:
    with connect(cached(small)) as few, connect(cached(large)) as many:
        yield compare(f"A search after {APPENDS} appends", [catch_up(few), catch_up(many)], 50, MOST_FOR_CATCHING_UP)


def appending(db: Store, count: int) -> Trial:
    session, lines = db.create(), list(itertools.islice(new_lines(), count))
    return Trial(lambda: session.append(lines.pop()))


def by_index(store: Path, folder: Path) -> Iterator[Row]:
    one, other = (Path(shutil.copy(store, folder / name)) for name in ("plain.db", "indexed.db"))
    with connect(one) as plain, connect(other) as indexed:
        assert indexed.search(RARE_WORD) and index_files(other)
        yield compare("Append", [appending(plain, 2_100), appending(indexed, 2_100)], 2_000, MOST_FOR_APPENDS)


def main() -> int:
    parser = argparse.ArgumentParser(description="Measures search beside LIKE and grep.")
    parser.add_argument("--megabytes", type=int, default=MEGABYTES, help="of transcripts; the targets are for 1,000")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the transcripts there, and use them again")
    options = parser.parse_args()
    sizes = max(1, options.megabytes // 10), options.megabytes
    with tempfile.TemporaryDirectory() as work:
        (data := options.keep or Path(work)).mkdir(parents=True, exist_ok=True)
        small, large = (prepare(data, Path(work), size) for size in sizes)
        few, many = (f"{size:,} MB" for size in sizes)
        parts: list[Part] = [
            (functools.partial(by_building, small.store, large.store), ("Building the index", few, many, "Result")),
            (functools.partial(by_question, large), (f"In {many}", "`search`", "`LIKE`, `grep`", "Faster by")),
            (functools.partial(on_sqlite, large), ("On SQLite", "`search`", "`grep`", "Faster by")),
            (functools.partial(by_catching_up, small.store, large.store), ("Catching up", few, many, "Ratio")),
            (functools.partial(by_index, small.store), ("By index", "None", "Built", "Ratio")),
            (functools.partial(on_postgres, large), ("On PostgreSQL", "`search`", "`grep`", "Faster by")),
        ]
        return report(parts)


if __name__ == "__main__":
    sys.exit(main())
