"""What labels add to an append, and what a move and a redaction cost as the history grows.

Every entry of the redacted log has a match. A fresh process redacts it while another writes every 10 ms. Memory is the
peak of the whole process, and grows by 8 bytes for each entry that has a match.
"""

import itertools
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from history import peak_bytes
from measuring import MESSAGE, Part, Row, Trial, ratio, report
from scale import LONGEST_WAIT, MOST_MEGABYTES, MOST_NONLINEARITY, beside_a_writer, compare, connect

import sessiondb
from sessiondb import Store

LABELS, MOST_FOR_LABELS = 20, 1.05
SESSIONS, FEW_ENTRIES, MANY_ENTRIES, MOST_FOR_ENTRIES = 100, 1, 1_000, 1.25
SHORT_LOG, LONG_LOG = 20_000, 200_000
LEAK = {"role": "user", "content": "x" * 200 + " key-12345 " + "x" * 17}


def by_labels(folder: Path) -> Iterator[Row]:
    with connect(folder / "plain.db") as one, connect(folder / "labelled.db") as other:
        plain, labelled = one.open(), other.open(labels={f"tag:{n}": "value" for n in range(LABELS)})
        trials = [Trial(lambda: plain.append(MESSAGE)), Trial(lambda: labelled.append(MESSAGE))]
        yield compare("Append", trials, 2_000, MOST_FOR_LABELS)


def move(db: Store, entries: int) -> Trial:
    for _ in range(SESSIONS):
        db.create(scope="0").extend([MESSAGE] * entries)
    scopes = itertools.pairwise(map(str, itertools.count()))

    def move_on() -> None:
        assert db.move_scope(*next(scopes)) == SESSIONS

    return Trial(move_on)


def by_entries(folder: Path) -> Iterator[Row]:
    with connect(folder / "short.db") as short, connect(folder / "long.db") as long:
        trials = [move(short, FEW_ENTRIES), move(long, MANY_ENTRIES)]
        yield compare(f"`move_scope` of {SESSIONS} sessions", trials, 50, MOST_FOR_ENTRIES)


def redact(path: Path) -> tuple[float, int]:
    with sessiondb.connect(path) as db:
        start = time.perf_counter()
        found = db.redact(sessiondb.Policy(redact={"key": r"key-\d+"}))
        seconds = time.perf_counter() - start
    assert found == ([("", "leaky")], [])
    return seconds, peak_bytes()


def redact_beside_a_writer(path: Path, entries: int) -> tuple[float, int, float]:
    """Its seconds and peak memory, and the writer's longest wait."""
    with connect(path) as db, db.open("leaky", create=True) as session:
        for _ in range(entries // 1000):
            session.extend([LEAK] * 1000)
    return beside_a_writer(redact, path)


def by_matches(folder: Path) -> Iterator[Row]:
    # The short log comes before and after the long one, since a machine's speed drifts.
    runs = [redact_beside_a_writer(folder / f"{n}.db", size) for n, size in enumerate((SHORT_LOG, LONG_LOG, SHORT_LOG))]
    (before, long, after), peaks, waits = zip(*runs, strict=True)
    growth = ratio([long / LONG_LOG] * 2, [before / SHORT_LOG, after / SHORT_LOG])
    times = f"{before:.1f} and {after:.1f} s", f"{long:.1f} s"
    yield Row("Time, and its ratio an entry", *times, str(growth), growth.median <= MOST_NONLINEARITY)
    small, large = max(peaks[::2]) / 1e6, peaks[1] / 1e6
    yield Row("Peak memory", f"{small:.0f} MB", f"{large:.0f} MB", "", large < MOST_MEGABYTES)
    longest = f"{max(waits[::2]) * 1000:.0f} ms", f"{waits[1] * 1000:.0f} ms"
    yield Row("A writer's longest wait", *longest, "", max(waits) < LONGEST_WAIT)


PARTS: list[Part] = [
    (by_labels, ("By labels", "None", f"{LABELS}", "Ratio")),
    (by_entries, ("By entries a session", f"{FEW_ENTRIES:,}", f"{MANY_ENTRIES:,}", "Ratio")),
    (by_matches, ("Redacting entries", f"{SHORT_LOG:,}", f"{LONG_LOG:,}", "Ratio")),
]

if __name__ == "__main__":
    sys.exit(report(PARTS))
