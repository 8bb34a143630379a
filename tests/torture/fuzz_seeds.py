"""The files that fuzzing starts from: the samples, and some with what the samples lack."""

import contextlib
import io
import json
import re
import sqlite3
import tempfile
from pathlib import Path

import sessiondb
from sessiondb import formats
from sessiondb.transfer.importing import parsing

SAMPLES = Path(__file__).parent.parent / "samples"
TRANSCRIBING = ("claude-code", "codex", "gemini-cli", "qwen-code", "copilot-cli")
NOW = 1_800_000_000.0
TIME = "2026-01-02T03:04:05.006Z"

NODES = [
    {"type": "message", "message": {"role": "hookMessage", "content": "redact me"}},
    {"type": "message", "message": {"role": "user", "content": ["withhold me", "hi"]}},
    {"type": "model_change", "provider": "p", "modelId": "m"},
    {"type": "thinking_level_change", "thinkingLevel": "low"},
    {"type": "custom_message", "customType": "note", "content": "hi", "display": True},
    {"type": "compaction", "summary": "So far", "firstKeptEntryIndex": 2, "firstKeptEntryId": "e1"},
    {"type": "compaction", "summary": "Again", "retainedTail": [{"role": "user", "content": "hi"}]},
    {"type": "branch_summary", "summary": "Tried", "fromId": "e2"},
    {"type": "label", "targetId": "e1", "label": "here"},
    {"type": "session_info", "name": "Apples, redact me\0 " * 60},
]

POLICIES = [
    b"secrets = true\n",
    b"[redact]\nr = 'redact me'\n\n[withhold]\nw = '(?i)with\\w+'\n\n[refuse]\nx = 'TOP SECRET'\n",
    b"secrets = false\nredact.digits = '\\d{4,}'\nredact.byte = 'caf\\C'\nwithhold.line = '(?m)^second$'\n",
    b'secrets = true\n[redact]\n"two words" = """e.|\\\\[RED"""  # a comment\nother = "\\u00e9+"\n',
]


def for_importers():
    found = [path for path in sorted(SAMPLES.rglob("*.json*")) if path.name != "expected.json"]
    found = [path for path in found if path not in _transcripts()]
    wrapped = {"storage_schema": 2, "view": {"id": "1", "shell_cwd": "/src", "updated_at": TIME}, "journal": [1]}
    return [*(path.read_bytes() for path in found), *map(pi_tree, (1, 2, 3)), as_lines([wrapped])]


def for_transcripts():
    seeds = ["\n".join(line.text for line in parsing.lines(str(path))).encode() + b"\n" for path in _transcripts()]
    return list(map(_with_matches, seeds))


def _transcripts():
    return sorted(path for tool in TRANSCRIBING for path in (SAMPLES / tool).rglob("*.json*"))


def for_opencode():
    """The rows of each sample, and of both together. A line has a row, with its table's name and its `data` decoded."""
    seeds = []
    for release in ("1", "2"):
        with contextlib.closing(sqlite3.connect(":memory:")) as source:
            source.executescript((SAMPLES / "opencode" / f"{release}.sql").read_text())
            source.row_factory = sqlite3.Row
            tables = [name for (name,) in source.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
            rows = [{"table": name, **row} for name in tables for row in source.execute(f"SELECT * FROM {name}")]
        seeds.append(as_lines(row | {"data": json.loads(row["data"])} if "data" in row else row for row in rows))
    return [_with_matches(seed) for seed in (*seeds, b"".join(seeds))]


def _with_matches(seed):
    for word, match in (("kale|borlotti", "redact me"), ("okra|packets", "withhold me")):
        seed = re.sub(word.encode(), match.encode(), seed)
    return seed


def for_restore():
    """The samples, and dumps of imported sessions that have labels, a rewind and a fork in another scope."""
    seeds = [path.read_bytes() for path in sorted((SAMPLES / "dump").iterdir())]
    with tempfile.TemporaryDirectory() as folder, sessiondb.connect(":memory:", clock=lambda: NOW) as db:
        for content in (pi_tree(3), (SAMPLES / "pi" / "fork-branch" / "session.jsonl").read_bytes()):
            Path(folder, "in").write_bytes(content)
            [(scope, id)] = formats.import_files(db, Path(folder, "in")).imported
            with db.open(id, scope=scope) as session, session.fork("fork") as fork:
                fork.set_branch("main", next(fork.entries()).id)
                fork.append({"role": "assistant", "content": "redact me"}, id="late")
                fork.label({"pinned": "", "a": "redact me", "b": "withhold me"})
            db.move("fork", scope=scope, to_scope="moved")
            formats.dump(db, dump := io.BytesIO())
            text = dump.getvalue()
            for number, listed in enumerate(db.list()):  # uids are random, and a run must depend on its seed alone
                text = text.replace(listed.uid.encode(), b"%032x" % number)
                listed.delete()
            seeds.append(text)
    return seeds


def pi_tree(version):
    parent = "/sessions/2026-01-01T00-00-00-000Z_old.jsonl"
    header = {"type": "session", "version": version, "id": "s", "timestamp": TIME, "cwd": "/", "parentSession": parent}
    links = [{"id": f"e{n}", "parentId": f"e{n - 1}" if n else None} for n in range(len(NODES))]
    nodes = [
        node | (link if version > 1 else {}) | {"timestamp": TIME} for node, link in zip(NODES, links, strict=True)
    ]
    return as_lines([header, *nodes])


def as_lines(records):
    return b"".join(json.dumps(record).encode() + b"\n" for record in records)
