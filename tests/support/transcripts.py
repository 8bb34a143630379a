"""Copies of the sample transcripts of Claude Code and Codex, and lines to add to them."""

import json
import shutil
import uuid

from tests.support import ROOT

PROJECT, DIRECTORY = "-home-demo-seed-bank-v2", "/home/demo/seed_bank.v2"
TOOL_VARIABLES = (  # those that move the tools' folders
    *("CLAUDE_CONFIG_DIR", "CODEX_HOME", "PI_CODING_AGENT_DIR", "PI_CODING_AGENT_SESSION_DIR", "GEMINI_CLI_HOME"),
    *("QWEN_HOME", "QWEN_RUNTIME_DIR", "COPILOT_HOME", "XDG_DATA_HOME", "OPENCODE_DB"),
)


def copy_of(tool, folder):
    return shutil.copytree(ROOT / "tests" / "samples" / tool, folder / tool)


def claude_id(letter):
    return "xxxxxxxx-xxxx-4xxx-8xxx-xxxxxxxxxxxx".replace("x", letter)


def codex_id(number):
    return f"01900000-0000-7000-8000-{number:012}"


def prompt(text, minute=0):
    """A line of Claude Code's."""
    return {
        "parentUuid": None,
        "type": "user",
        "uuid": str(uuid.uuid5(uuid.NAMESPACE_OID, text)),
        "cwd": DIRECTORY,
        "timestamp": f"2026-10-01T09:{minute:02}:00.000Z",
        "message": {"role": "user", "content": text},
    }


def write_lines(file, records, mode="w"):
    file.parent.mkdir(parents=True, exist_ok=True)
    with open(file, mode, encoding="utf-8", newline="\n") as out:
        out.writelines(json.dumps(record) + "\n" for record in records)
    return file


def lines_of(file):
    return [json.loads(line) for line in file.read_bytes().splitlines()]


def causes(problems):
    return [(problem.line, problem.cause) for problem in problems]
