"""What `sessiondb usage` costs, as a new process, beside `json.loads` of the same transcripts, whose sum checks it."""

import argparse
import functools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from measuring import Row, Trial, keeping_compiled, ratio, report, take_turns
from searching import MEGABYTES, Corpus, index_files, prepare

SAMPLES, MOST_OF_PARSING, MOST_GROWTH_IN_MEMORY = 3, 0.1, 1.5
# A child's peak is at least its parent's, so a small process starts the command.
LAUNCHER = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def lines(corpus: Corpus) -> Iterator[bytes]:
    for path in corpus.files.rglob("*.jsonl"):
        with path.open("rb") as file:
            yield from file


def command(corpus: Corpus, folder: Path, *launcher: str) -> bytes:
    words = [sys.executable, "-m", "sessiondb", "--db", str(corpus.store), "usage", "--json"]
    return subprocess.run([*launcher, *words], stdout=subprocess.PIPE, env=keeping_compiled(folder), check=True).stdout


def with_memory(corpus: Corpus, folder: Path) -> tuple[list[int], float]:
    """The calls and their output, and its peak megabytes."""
    printed, _, peak = command(corpus, folder, sys.executable, "-c", LAUNCHER).rstrip().rpartition(b"\n")
    return [sum(row[field] for row in json.loads(printed)) for field in ("calls", "output")], int(peak) * 1024 / 1e6


def measure(small: Corpus, large: Corpus, folder: Path) -> Iterator[Row]:
    command(small, folder)  # which also compiles the modules
    for file in index_files(small.store):
        file.unlink()
    _, few = with_memory(small, folder)
    start = time.perf_counter()
    found, many = with_memory(large, folder)
    first = time.perf_counter() - start
    trials = [Trial(lambda: command(large, folder)), Trial(lambda: all(map(json.loads, lines(large))))]
    ours, parsed = take_turns(trials, SAMPLES, 0)
    parsing, share = f"{statistics.median(parsed):.1f} s", ratio(ours, parsed)
    messages = (line["message"] for line in map(json.loads, lines(large)) if line["type"] == "assistant")
    outputs = {message["id"]: message["usage"]["output_tokens"] for message in messages}
    assert found == [len(outputs), sum(outputs.values())]
    yield Row(
        f"The first, of {found[0]:,} calls", f"{first:.1f} s", parsing, str(ratio([first] * SAMPLES, parsed)), None
    )
    yield Row("Again", f"{statistics.median(ours):.2f} s", parsing, str(share), share.median < MOST_OF_PARSING)
    peaks = f"{many:.0f} MB", f"{few:.0f} MB"
    yield Row("Peak memory, beside a tenth's", *peaks, f"{many / few:.2f}x", many < MOST_GROWTH_IN_MEMORY * few)


def main() -> int:
    parser = argparse.ArgumentParser(description="Measures usage beside parsing the transcripts.")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the transcripts there, and use them again")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        (data := options.keep or Path(work)).mkdir(parents=True, exist_ok=True)
        small, large = (prepare(data, Path(work), size) for size in (MEGABYTES // 10, MEGABYTES))
        return report([(functools.partial(measure, small, large), ("In 1 GB", "`usage`", "Beside", "Ratio"))])


if __name__ == "__main__":
    sys.exit(main())
