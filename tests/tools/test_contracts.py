"""The contract, for the tools whose files are imported. tests/integrations has it for the adapters."""

import json
import re

import pytest

from sessiondb import formats, toolbox
from tests.support import ROOT, agents, pi
from tests.support.contract import ANSWERED, ASKED, Contract
from tests.support.transcripts import PROJECT, claude_id, codex_id, prompt, write_lines

pytestmark = pytest.mark.every_engine


class Imported(Contract):
    def make(self, db, folder):
        folder.mkdir()
        self.write(folder)
        assert formats.import_files(db, folder).errors == []


class TestClaudeCode(Imported):
    tool = "claude-code"

    def write(self, folder):
        answer = prompt(ANSWERED, 1) | {"type": "assistant", "message": {"role": "assistant", "content": ANSWERED}}
        write_lines(folder / PROJECT / f"{claude_id('a')}.jsonl", [prompt(ASKED), answer])


class TestCodex(Imported):
    tool = "codex"

    def write(self, folder):
        time = "2026-03-02T09:00:00Z"
        answer = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": ANSWERED}]}
        records = {
            "session_meta": {"id": codex_id(1), "timestamp": time, "cwd": "/app"},
            "event_msg": {"type": "user_message", "message": ASKED},
            "response_item": answer,
        }
        lines = [{"timestamp": time, "type": type, "payload": payload} for type, payload in records.items()]
        write_lines(folder / f"rollout-2026-03-02T09-00-00-{codex_id(1)}.jsonl", lines)


class TestPi(Imported):
    tool = "pi"

    def write(self, folder):
        asked = pi.node("a", None) | {"message": {"role": "user", "content": ASKED}}
        answered = pi.node("b", "a") | {"message": {"role": "assistant", "content": ANSWERED}}
        write_lines(folder / "s.jsonl", [pi.V3_HEADER, asked, answered])


class TestGeminiCli(Imported):
    tool = "gemini-cli"

    def write(self, folder):
        agents.gemini(folder, {1: ASKED})


class TestQwenCode(Imported):
    tool = "qwen-code"

    def write(self, folder):
        agents.qwen(folder, {1: ASKED})


class TestCopilotCli(Imported):
    tool = "copilot-cli"

    def write(self, folder):
        agents.copilot(folder, {1: ASKED})


class TestOpenCode(Imported):
    tool = "opencode"

    def write(self, folder):
        agents.opencode(folder, {1: ASKED})


class TestOpenCode1(TestOpenCode):
    def write(self, folder):
        agents.opencode_1(folder, {1: ASKED})


class WithoutALog(Imported):
    has_log = is_told_apart = False

    def write(self, folder):
        sample = ROOT / "tests" / "samples" / self.tool / self.sample
        (folder / sample.name).write_text(json.dumps(self.edit(json.loads(sample.read_bytes()))))

    def edit(self, fields):
        return {"note": ASKED} | fields


class TestDure(WithoutALog):
    tool, sample = "dure", "1.json"


class TestLeanCtx(WithoutALog):
    tool, sample = "lean-ctx", "sessions/20260702-141105-204518p8841s0.json"


class TestChromeAgent(WithoutALog):
    tool, sample = "chrome-agent", "sessions.json"

    def edit(self, fields):
        name, browser = next(iter(fields["browsers"].items()))
        return fields | {"browsers": {name: super().edit(browser)}}


@pytest.mark.parametrize("tool", toolbox.NAMES)
def test_every_tool_inherits_the_contract(tool):
    texts = (file.read_text(encoding="utf-8") for file in ROOT.glob("tests/*/test_*.py"))
    assert any(re.search(rf'\n    tool(, \w+)* = "{tool}"', text) and "Contract)" in text for text in texts)
