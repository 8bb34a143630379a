"""python benchmarks/importing.py [MEGABYTES]: importing made-up transcripts, beside `json.loads` of their lines.

The default is 1,000 MB for each format, and takes about four times that on disk.

Bare sqlite3 only parses each line and inserts it into a table with no index, with a synced commit for each file. An
import also checks that the value can be stored, reads its time, and makes and indexes its id.
"""

import contextlib
import functools
import json
import multiprocessing
import re
import resource
import shutil
import sqlite3
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

from measuring import Row, report
from transcripts import Line, Transcript, transcripts

import sessiondb
from sessiondb import formats

T = TypeVar("T")
File = tuple[str, list[Line]]  # its path, and its lines

PAUSE = 0.05  # between the other writer's writes


def as_claude_code(session: Transcript) -> File:
    return f"projects/{re.sub('[^A-Za-z0-9]', '-', session.cwd)}/{session.id}.jsonl", session.lines


def as_one_file(session: Transcript) -> File:
    return "projects/-home-dev/00000000-0000-4000-8000-000000000000.jsonl", session.lines


def as_pi(session: Transcript) -> File:
    header = {"type": "session", "version": 3, "id": session.id, "cwd": session.cwd}
    lines = [header | {"timestamp": session.lines[0]["timestamp"]}]
    for line in session.lines:
        links = {"id": line["uuid"][-12:], "parentId": line["parentUuid"] and line["parentUuid"][-12:]}
        lines.append({"type": "message", **links, "timestamp": line["timestamp"], "message": line["message"]})
    return f"sessions/{session.id}.jsonl", lines


def as_codex(session: Transcript) -> File:
    start = session.lines[0]["timestamp"]
    header = {"id": session.id, "timestamp": start, "cwd": session.cwd, "base_instructions": {"text": "Help. " * 2000}}
    lines = [{"timestamp": start, "type": "session_meta", "payload": header}]
    for line in session.lines:
        lines += ({"timestamp": line["timestamp"], "type": type, "payload": each} for type, each in payloads(line))
    return f"sessions/{start[:10].replace('-', '/')}/rollout-{start[:19].replace(':', '-')}-{session.id}.jsonl", lines


def payloads(line: Line) -> Iterator[tuple[str, Line]]:
    role, content = line["type"], line["message"]["content"]
    block = {"type": "text", "text": content} if isinstance(content, str) else content[0]
    if block["type"] == "text":
        yield "event_msg", {"type": "user_message" if role == "user" else "agent_message", "message": block["text"]}
        item = {"type": "message", "role": role, "content": [block | {"type": "input_text"}]}
    elif block["type"] == "thinking":
        summary = [{"type": "summary_text", "text": block["thinking"]}]
        item = {"type": "reasoning", "summary": summary, "encrypted_content": block["signature"]}
    elif block["type"] == "tool_use":
        arguments = json.dumps(block["input"])
        item = {"type": "function_call", "name": block["name"], "arguments": arguments, "call_id": block["id"]}
    else:
        yield "event_msg", {"type": "token_count", "info": {"total_tokens": len(block["content"])}}
        item = {"type": "function_call_output", "call_id": block["tool_use_id"], "output": block["content"]}
    yield "response_item", item


CASES = {
    "Claude Code": as_claude_code,
    "Codex": as_codex,
    "pi": as_pi,
    "Claude Code, half as much in one file": as_one_file,
}


def write(folder: Path, megabytes: float, convert: Callable[[Transcript], File]) -> None:
    left = megabytes * 1e6
    for name, lines in map(convert, transcripts()):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        text = "".join(json.dumps(line, ensure_ascii=False, separators=(",", ":")) + "\n" for line in lines)
        with open(folder / name, "ab") as file:
            left -= file.write(text.encode())
        if left <= 0:
            return


def parse(folder: Path) -> float:
    start = time.perf_counter()
    for path in folder.rglob("*.jsonl"):
        with open(path, encoding="utf-8", newline="\n") as file:
            for line in file:
                json.loads(line)
    return time.perf_counter() - start


def store_unchecked(folder: Path, store: Path) -> float:
    """The least that any importer does: parse each line and insert it, with a synced commit for each file."""
    start = time.perf_counter()
    with contextlib.closing(sqlite3.connect(store)) as db:
        db.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE lines (line)")
        for path in folder.rglob("*.jsonl"):
            with open(path, encoding="utf-8", newline="\n") as file, db:
                db.executemany("INSERT INTO lines VALUES (?)", ((line,) for line in file if json.loads(line)))
    return time.perf_counter() - start


def load(folder: Path, store: Path, *, is_first: bool) -> tuple[float, float]:
    """The seconds, and the process's most memory in MB."""
    with sessiondb.connect(store) as db:
        start = time.perf_counter()
        done = formats.import_files(db, folder, update=True)
        seconds = time.perf_counter() - start
    assert not done.errors and not done.warnings and not (done.existing if is_first else done.imported)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def in_a_new_process(work: Callable[[], T], meanwhile: Callable[[], object] = lambda: None) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = pool.submit(work)
        while not result.done():
            meanwhile()
            time.sleep(PAUSE)
        return result.result()


def measure(case: str, megabytes: float, folder: Path) -> Iterator[Row]:
    files, store, waits = folder / "files", folder / "state.db", []
    in_a_new_process(functools.partial(write, files, megabytes / (2 if CASES[case] is as_one_file else 1), CASES[case]))
    with sessiondb.connect(store, auto_prune=False) as db:
        other = db.create("other")

        def write_once() -> None:
            start = time.perf_counter()
            other.append("x")
            waits.append(time.perf_counter() - start)

        before = parse(files)
        first, memory = in_a_new_process(functools.partial(load, files, store, is_first=True), write_once)
        parsing = (before + parse(files)) / 2
        again, _ = in_a_new_process(functools.partial(load, files, store, is_first=False))
    yield Row(f"{case}: import", f"{first:.1f} s", f"{parsing:.1f} s", f"{first / parsing:.1f}x", first <= 5 * parsing)
    least = store_unchecked(files, folder / "bare.db")
    yield Row(f"{case}: bare `sqlite3`", f"{least:.1f} s", f"{parsing:.1f} s", f"{least / parsing:.1f}x", None)
    yield Row(f"{case}: memory", f"{memory:.0f} MB", "", "", memory < 300)
    yield Row(f"{case}: another writer's longest wait", f"{max(waits):.2f} s", "", "", max(waits) < 1)
    share = f"1/{first / again:,.0f} of the import"
    yield Row(f"{case}: `--update` with nothing new", f"{again:.2f} s", "", share, again < first / 20)


def updating(megabytes: float, folder: Path) -> Iterator[Row]:
    """Each row has the time of one update, beside that of the session's first import."""

    def prompt(number: int, text: str = "and then?") -> str:
        line = {"type": "user", "uuid": f"line-{number}", "parentUuid": None, "timestamp": "2026-01-01T00:00:00Z"}
        return json.dumps(line | {"message": {"role": "user", "content": text}}) + "\n"

    def secrets(start: int) -> str:
        return "".join(prompt(number, f"use ghp_{number:036}") for number in range(start, start + 2000))

    def timed(db: sessiondb.Store, files: Path) -> float:
        start = time.perf_counter()
        done = formats.import_files(db, files, update=True)
        assert len(done.imported) == 1 and not done.errors
        return time.perf_counter() - start

    for name in ("a long session", "a session with 600 subagents", "2,000 lines after 2,000 distinct redactions"):
        file = (files := folder / name) / as_one_file(next(iter(transcripts())))[0]
        (subagents := file.with_suffix("") / "subagents").mkdir(parents=True)
        if "long" in name:
            write(files, megabytes / 10, as_one_file)
        else:
            file.write_text(secrets(0) if "redactions" in name else prompt(0), encoding="utf-8")
        for agent in range(600 * ("subagents" in name)):
            lines = "".join(prompt(agent * 50 + number + 1) for number in range(50))
            (subagents / f"agent-{agent}.jsonl").write_text(lines, encoding="utf-8")
        with sessiondb.connect(files / "state.db", auto_prune=False) as db:
            first = timed(db, files / "projects")
            if "redactions" in name:
                db.redact(sessiondb.Policy(secrets=True))
            with open(file, "a", encoding="utf-8") as grown:
                grown.write(secrets(2000) if "redactions" in name else prompt(-1))
            update = timed(db, files / "projects")
        what = name if "redactions" in name else f"One line, to {name}"
        yield Row(what, f"{update:.2f} s", f"{first:.2f} s", f"{update / first:.2f}x", None)
        shutil.rmtree(files)


def importing(megabytes: float, folder: Path) -> Iterator[Row]:
    for case in CASES:
        (folder / "case").mkdir()
        yield from measure(case, megabytes, folder / "case")
        shutil.rmtree(folder / "case")


if __name__ == "__main__":
    size = float(sys.argv[1]) if sys.argv[1:] else 1000
    tables = [
        (functools.partial(importing, size), (f"{size:,.0f} MB", "sessiondb", "`json.loads`", "Ratio")),
        (functools.partial(updating, size), ("Adding", "The update", "The first import", "Ratio")),
    ]
    sys.exit(report(tables))
