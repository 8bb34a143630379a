"""Writes sessions as Gemini CLI, Qwen Code, Copilot CLI and OpenCode do, under a home folder.

`turns` has each prompt by a number, which gives its turn its ids and its time. So a fork has another's `turns`.
"""

import contextlib
import json
import shutil
import sqlite3
from datetime import UTC, datetime

from tests.support import ROOT
from tests.support.contract import ANSWERED
from tests.support.transcripts import claude_id, write_lines

SAMPLES, GARDEN = ROOT / "tests" / "samples", "/home/demo/garden"
FIRST, SECOND = claude_id("a"), claude_id("b")
USUAL = {"gemini-cli": ".gemini", "qwen-code": ".qwen", "copilot-cli": ".copilot", "opencode": ".local/share/opencode"}


def milliseconds(second):
    return 1_780_000_000_000 + second * 1000


def time(second):
    return datetime.fromtimestamp(milliseconds(second) / 1000, UTC).isoformat()


def gemini(home, turns, id=FIRST, directory=GARDEN):
    project = home / USUAL["gemini-cli"] / "tmp" / directory.rpartition("/")[2]
    lines = [{"sessionId": id, "projectHash": "0f", "startTime": time(0), "kind": "main"}]
    tokens = {"input": 1000, "output": 30, "cached": 600, "thoughts": 20}
    for n, text in turns.items():
        lines += [
            {"id": f"u{n}", "timestamp": time(n), "type": "user", "content": [{"text": text}]},
            {"$set": {"lastUpdated": time(n)}},
            {
                "id": f"g{n}",
                "timestamp": time(n),
                "type": "gemini",
                "content": ANSWERED,
                "model": "m",
                "tokens": tokens,
            },
        ]
    file = write_lines(project / "chats" / f"session-2026-05-28T20-26-{id[:8]}.jsonl", lines)
    (project / ".project_root").write_text(directory)
    return file


def qwen(home, turns, id=FIRST, directory=GARDEN):
    usage = {"promptTokenCount": 1000, "cachedContentTokenCount": 600, "candidatesTokenCount": 30}
    usage |= {"thoughtsTokenCount": 20, "totalTokenCount": 1050}
    lines = []
    for n, text in turns.items():
        wrapper = {"parentUuid": None, "sessionId": id, "timestamp": time(n), "cwd": directory}
        lines += [
            wrapper | {"uuid": f"u{n}", "type": "user", "message": {"role": "user", "parts": [{"text": text}]}},
            wrapper | {"uuid": f"a{n}", "type": "assistant", "message": {"parts": [{"text": ANSWERED}]}},
        ]
        lines[-1]["usageMetadata"] = usage
    return write_lines(home / ".qwen" / "projects" / directory.replace("/", "-") / "chats" / f"{id}.jsonl", lines)


def copilot_event(id, type, second=0, **data):
    return {"type": type, "data": data, "id": id, "timestamp": time(second), "parentId": None}


def copilot(home, turns, id=FIRST, directory=GARDEN):
    usage = {"inputTokens": 1000, "cacheReadTokens": 600, "outputTokens": 50, "reasoningTokens": 20}
    lines = [copilot_event("start", "session.start", sessionId=id, startTime=time(0), context={"cwd": directory})]
    for n, text in turns.items():
        lines += [
            copilot_event(f"u{n}", "user.message", n, content=text),
            copilot_event(f"r{n}", "session.usage_record", n, usage=usage),
            copilot_event(f"a{n}", "assistant.message", n, content=ANSWERED),
        ]
    return write_lines(home / ".copilot" / "session-state" / id / "events.jsonl", lines)


@contextlib.contextmanager
def opencode_file(home, *releases):
    """A connection to it. It gets the tables of those releases, and the rows of their samples."""
    (file := home / USUAL["opencode"] / "opencode.db").parent.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(sqlite3.connect(file, isolation_level=None)) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        for release in releases:
            script = (SAMPLES / "opencode" / f"{release}.sql").read_text()
            connection.executescript(script.replace("CREATE TABLE", "CREATE TABLE IF NOT EXISTS"))
        yield connection


def opencode(home, turns, id=FIRST, directory=GARDEN, release=2):
    file, table = home / USUAL["opencode"] / "opencode.db", "session_v2" if release == 2 else "session"
    tokens = {"input": 400, "output": 30, "reasoning": 20, "cache": {"read": 600}}
    with opencode_file(home) as source:
        for line in (SAMPLES / "opencode" / f"{release}.sql").read_text().splitlines():
            if line.startswith("CREATE"):
                source.execute(line.replace("CREATE TABLE", "CREATE TABLE IF NOT EXISTS"))
        [(before,)] = source.execute(f"SELECT coalesce(max(time_updated), ?) FROM {table}", (milliseconds(1000),))
        columns = "id, directory, title, time_created, time_updated"
        row = id, directory, "New session - 2026-05-28T20:26:40.000Z", milliseconds(0), before + 1
        source.execute(f"REPLACE INTO {table} ({columns}) VALUES (?, ?, ?, ?, ?)", row)
        for name in ["session_message"] if release == 2 else ["message", "part"]:
            source.execute(f"DELETE FROM {name} WHERE session_id = ?", (id,))
        for n, asked in turns.items():
            for step, (role, text) in enumerate({"user": asked, "assistant": ANSWERED}.items()):
                key, at, part = f"{id}-{role}-{n}", milliseconds(n) + step, {"type": "text", "text": text}
                data = {"time": {"created": at}} | ({"tokens": tokens} if step else {})
                if release == 2:
                    data |= {"content": [part]} if step else {"text": text}
                    row = key, id, role, 2 * n + step, at, at, json.dumps(data)
                    source.execute("INSERT INTO session_message VALUES (?, ?, ?, ?, ?, ?, ?)", row)
                else:
                    row = key, id, at, at, json.dumps(data | {"role": role})
                    source.execute("INSERT INTO message VALUES (?, ?, ?, ?, ?)", row)
                    source.execute("INSERT INTO part VALUES (?, ?, ?, ?, ?, ?)", (key, *row[:4], json.dumps(part)))
    return file


def opencode_1(*given, **options):
    return opencode(*given, **options, release=1)


WRITERS = {
    gemini: "gemini-cli",
    qwen: "qwen-code",
    copilot: "copilot-cli",
    opencode: "opencode",
    opencode_1: "opencode",
}


def install_sample(home, tool):
    """Returns the tool's folder."""
    if tool == "opencode":
        with opencode_file(home, 1, 2):
            return home / USUAL[tool]
    return shutil.copytree(SAMPLES / tool, home / USUAL[tool])


def prompts(session, branch="main"):
    return [message.text for message in session.messages(branch) if message.role == "user"]


def outline(session, branch="main"):
    """Each part of the conversation, as its speaker, its kind and its value or name."""
    parts = ((message.role, part) for message in session.messages(branch) for part in message.parts)
    return [(role, kind, name if kind in ("call", "event", "media") else value) for role, (kind, value, name) in parts]
