"""`sessiondb mcp` as a process: with the SDK's client, with none, and with the real Claude Code."""

import asyncio
import json
import os
import re
import shlex
import signal
import subprocess
import threading
from http.server import ThreadingHTTPServer
from pathlib import Path

import claude_agent_sdk
import pytest
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from mcp import Client, StdioServerParameters

from sessiondb.integrations.langgraph import SessionDBSaver
from sessiondb.integrations.openai_agents import SessionDBSession
from tests.support import ROOT, by_hand, need, unshare
from tests.support.claude import StandIn, environment_for
from tests.support.cli import COMMAND
from tests.support.docs import blocks

TOKEN = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3oR6"
ENVIRONMENT = {"PYTHONPATH": os.fspath(ROOT)}


@pytest.fixture
def app(db, tmp_path):
    (app := tmp_path.resolve() / "app").mkdir()
    chat = db.create("ours", scope=app)
    chat.append({"role": "user", "content": f"The boiler leaks; log in with {TOKEN}"}, id="123")
    chat.append({"role": "assistant", "content": "I replaced the gasket."})
    db.create("theirs", scope=tmp_path / "other").append("Another boiler")
    return app


def ask(target, folder, options, *calls, **client_options):
    """The tools, and whether each call failed, with its text."""

    async def session():
        words = [*COMMAND[1:], "mcp", "--db", str(target), *map(str, options)]
        server = StdioServerParameters(command=COMMAND[0], args=words, cwd=folder, env=ENVIRONMENT)
        async with Client(server, **client_options) as client:
            results = await asyncio.gather(*(client.call_tool(*call) for call in calls))
            return (await client.list_tools()).tools, [(each.is_error, each.content[0].text) for each in results]

    return asyncio.run(session())


@pytest.mark.every_engine
@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_client_gets_three_tools_for_the_project_that_it_started_in(target, app, mode):
    tools, (found, listed, read, outside, mistyped) = ask(
        target,
        app,
        [],
        ("search", {"query": "boiler"}),
        ("list", {}),
        ("read", {"session": "ours", "around": "123"}),
        ("read", {"session": "theirs"}),
        ("list", {"limit": "many"}),
        mode=mode,
    )
    assert [(tool.name, tool.annotations.read_only_hint) for tool in tools] == [
        (name, True) for name in ("search", "read", "list")
    ]
    manual = (ROOT / "docs" / "reference" / "command.md").read_text(encoding="utf-8")
    for tool in tools:
        [signature] = re.findall(rf"^\| `{tool.name}\((.*?)\)`", manual, re.M)
        assert re.findall("[a-z]+", signature) == list(tool.input_schema["properties"])
        assert all(name in tool.description for name in tool.input_schema["properties"])
    for failed, text in (found, listed, read):
        assert (failed, re.findall("^> id: (.*)", text, re.M)) == (False, ["ours"])
        assert "log in with [REDACTED:github-token]" in text
    assert "> assistant: I replaced the gasket." in read[1]
    assert outside[0] and "no such session" in outside[1]
    assert mistyped[0] and "limit" in mistyped[1]


def test_another_project_and_a_policy(target, app, tmp_path):
    (policy := tmp_path / "policy.toml").write_text("[redact]\nthing = 'boiler'")
    _, [(_, text)] = ask(target, app, ["--project", "../other", "--policy", policy], ("list", {}))
    assert re.findall("^> id: (.*)", text, re.M) == ["theirs"]
    _, [(_, text)] = ask(target, app, ["--all", "--policy", policy], ("read", {"session": "theirs"}))
    assert "> Another [REDACTED:thing]" in text


def test_it_serves_the_frameworks_sessions(db, target, tmp_path):
    graph = StateGraph(MessagesState).add_node("reply", lambda _: {"messages": [AIMessage("Stake the beans.")]})
    graph = graph.add_edge(START, "reply").compile(checkpointer=SessionDBSaver(db))
    graph.invoke({"messages": [("user", "What now?")]}, {"configurable": {"thread_id": "thread"}})
    asyncio.run(SessionDBSession("chat", db).add_items([{"role": "user", "content": "Are beans hardy?"}]))
    pages = list(db.get("thread").pages)
    calls = [("read", {"session": "thread", "page": page}) for page in pages]
    calls = [("search", {"query": "beans"}), ("read", {"session": "thread"}), ("read", {"session": "chat"}), *calls]
    _, [(_, found), (_, thread), (_, chat), *checkpoints] = ask(target, tmp_path, ["--all"], *calls)
    assert sorted(re.findall("^> id: (.*)", found, re.M)) == ["chat", "thread"]
    assert re.findall("^> (?:user|assistant): (.*)", thread, re.M) == ["What now?", "Stake the beans."]
    assert "> user: Are beans hardy?" in chat
    assert {"no such page" in text for _, text in checkpoints} == {True}


def test_stdout_has_only_the_protocol_and_it_ends_with_its_input(path, app, crew):
    by_hand(path, "UPDATE entries SET value = '{' WHERE id = '123'")  # of which the library warns
    server = crew.command([*COMMAND, "mcp", "--db", path], cwd=app, env=ENVIRONMENT, stderr=subprocess.PIPE)
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    assert server.ask({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello})["id"] == 1
    server.say({"jsonrpc": "2.0", "method": "notifications/initialized"})
    search = {"name": "search", "arguments": {"query": "gasket"}}
    reply = server.ask({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": search})
    assert "I replaced the gasket." in reply["result"]["content"][0]["text"]
    out, err = server.process.communicate()
    assert (server.process.returncode, out) == (0, "")
    assert "left out" in " ".join(err.split())


@pytest.mark.posix_only("signals")
def test_ctrl_c_ends_it_while_it_waits_for_input(path, crew):
    server = crew.command([*COMMAND, "mcp", "--all", "--db", path], env=ENVIRONMENT)
    assert server.ask({"jsonrpc": "2.0", "id": 1, "method": "ping"})["id"] == 1
    server.process.send_signal(signal.SIGINT)
    assert server.process.wait(30) == -signal.SIGINT


class Model(StandIn):
    """Searches, reads around the hit, and then says what it read."""

    def reply(self, asked):
        contents = (message["content"] for message in json.loads(asked).get("messages", ()))
        blocks = (block for content in contents if isinstance(content, list) for block in content)
        results = [block["content"] for block in blocks if block["type"] == "tool_result"]
        told = [result if isinstance(result, str) else result[0]["text"] for result in results]
        if not told:
            return "mcp__sessiondb__search", {"query": "leaking boiler"}
        if len(told) == 1 and (hit := re.search(r'(@\w+).*around="(\w+)"', told[0], re.S)):
            return "mcp__sessiondb__read", {"session": hit[1], "around": hit[2]}
        return "\n".join(told)


def run_claude_code(ip, line):
    """Adds the server by that line, and returns Claude Code's answer to one question."""
    subprocess.run([ip, "link", "set", "lo", "up"], check=True)
    claude = Path(claude_agent_sdk.__file__).parent / "_bundled" / "claude"
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        options = {"env": os.environ | environment_for(server), "stdin": subprocess.DEVNULL, "text": True}
        subprocess.check_output([claude, *shlex.split(line)[1:]], **options)
        return subprocess.check_output([claude, "-p", "What fixed it?", "--allowedTools", "mcp__sessiondb"], **options)


@pytest.mark.linux_only("network namespaces")
def test_claude_code_looks_something_up_once_the_manuals_line_has_added_it(path, app, crew, tmp_path):
    """With no environment, a home of its own, and loopback alone."""
    lines = (line for page in ROOT.glob("docs/how-to/*.md") for line in "".join(blocks(page, "sh")).splitlines())
    [line] = (line for line in lines if line.startswith("claude mcp add"))
    (home := tmp_path / "home").mkdir()
    (program := home / "sessiondb").write_text(f'#!/bin/sh\nexec {shlex.join(COMMAND)} "$@"\n')
    program.chmod(0o700)
    env = {**ENVIRONMENT, "SESSIONDB": str(path), **dict.fromkeys(("HOME", "TMPDIR", "PATH"), str(home))}
    code = f"from {__name__} import run_claude_code; say(run_claude_code(*args))"
    said = crew.start(code, need("ip"), line, under=unshare("--net", "--pid", "--mount-proc"), cwd=app, env=env).hear()
    assert "> assistant: I replaced the gasket." in said
    assert "log in with [REDACTED:github-token]" in said
    assert TOKEN not in said and "Another boiler" not in said
