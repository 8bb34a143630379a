"""What each tool's records read as, through `messages()`, `show` and search alike."""

import subprocess
import sys

import pytest

from sessiondb import Message, Part, toolbox
from tests.support.cli import call


def line(role, content, uuid=None, **more):
    """As Claude Code writes a message."""
    message = {"role": role, "content": content}
    return {"type": role, "uuid": uuid or str(content), "parentUuid": None, "message": message, **more}


def command(name, args, *, is_local=False):
    tags = [f"<command-message>{name}</command-message>", f"<command-name>/{name}</command-name>"]
    return line("user", "\n".join([*tags[:: -1 if is_local else 1], f"<command-args>{args}</command-args>"]))


def codex(type, /, **payload):
    return {"timestamp": "2026-03-02T09:00:00Z", "type": type, "payload": payload}


def item(text, role="user"):
    return codex("response_item", type="message", role=role, content=[{"type": "input_text", "text": text}])


def typed(text):
    return codex("event_msg", type="user_message", message=text)


def goal(text):
    return codex("event_msg", type="thread_goal_updated", goal={"objective": text})


HEADER = codex("session_meta", id="t")
NOTICE = "<task-notification>\n<status>hidden</status>\n</task-notification>"
IN_AN_EDITOR = "# Context from my IDE setup:\n\n## Active file: hidden.py\n\n## My request for Codex:\nsort rows\n"
SHELL = "<user_shell_command>\n<command>\nls\n</command>\n<result>\nquince\n</result>\n</user_shell_command>"

# The records, with no label to tell their tool; who said what; and the title. No message has the word "hidden".
CASES = {
    "claude bookkeeping": (
        [
            {"type": "api-request-route", "provider": "hidden", "sessionId": "s"},
            line("user", "sow"),
            {"type": "api-request-shape", "shape": {"system": [{"type": "text", "text": "hidden"}]}},
            {"type": "api-request-blob", "message": {"role": "user", "content": "hidden"}, "sessionId": "s"},
            {"type": "summary", "summary": "hidden", "leafUuid": "of another"},
            {"type": "novel", "words": "hidden", "sessionId": "s"},
            {"type": "novel", "message": {"role": "assistant", "content": "reap"}, "sessionId": "s"},
            line("user", "sow", parentUuid="after a compaction"),
        ],
        [("user", "sow"), ("assistant", "reap")],
        "sow",
    ),
    "claude commands": (
        [command("model", "small", is_local=True), command("graft", "height < 3"), line("user", "hidden", isMeta=True)],
        [("user", "/model small"), ("user", "/graft height < 3")],
        "/graft height < 3",
    ),
    "claude notices": (
        [
            line("user", NOTICE),
            line("user", f"{NOTICE}\nThe hidden result is in: /tmp/b1.output"),
            line("user", "hidden", origin={"kind": "task-notification"}),
            line("user", "<bash-notification>done</bash-notification>\nwhy this"),
        ],
        [("user", "why this")],
        "why this",
    ),
    "claude shell": (
        [line("user", "<bash-input>ls</bash-input>"), line("user", "<bash-stdout>a</bash-stdout>"), line("user", "go")],
        [("user", "!ls"), ("tool", ""), ("user", "go")],
        "go",
    ),
    "codex prompts, in either record or both": (
        [
            *(HEADER, item("<environment_context>hidden</environment_context>"), item("hidden", "developer")),
            *(item("dig"), typed("dig"), typed("sow"), item("sow"), item("hoe"), item("ok", "assistant"), typed("mow")),
        ],
        [("user", "dig"), ("user", "sow"), ("user", "hoe"), ("assistant", "ok"), ("user", "mow")],
        "dig",
    ),
    "codex prompt said twice": ([HEADER, *[item("go"), typed("go")] * 2], [("user", "go")] * 2, "go"),
    "codex in an editor": ([HEADER, item(IN_AN_EDITOR), typed(IN_AN_EDITOR)], [("user", "sort rows")], "sort rows"),
    "codex goal": (
        [
            HEADER,
            goal("net"),
            item('<codex_internal_context source="goal">hidden</codex_internal_context>'),
            goal("net"),
        ],
        [("user", "/goal net")],
        "/goal net",
    ),
    "codex shell and agents": (
        [HEADER, item(SHELL), item("<subagent_notification>sandy</subagent_notification>")],
        [("user", "!ls"), ("agent", "sandy")],
        None,
    ),
}


@pytest.mark.every_engine
@pytest.mark.parametrize(("records", "said", "title"), CASES.values(), ids=CASES)
def test_a_transcript_reads_the_same_everywhere(db, path, records, said, title):
    session = db.create("chat")
    entries = session.extend(records)
    messages = list(session.messages())
    assert [(message.role, message.text) for message in messages] == said
    assert [message.entry for message in session.messages(asides=True)] == [entry.id for entry in entries]
    shown = call(path, "show", "chat").out
    assert ("hidden" in shown, db.search("hidden")) == (False, [])
    for text in {text for _, text in said if text}:
        having = {message.entry for message in messages if message.text == text}
        assert ({hit.entry for hit in session.search(text)}, shown.count(f"  {text}\n")) == (having, len(having))
    assert [hit["title"] for hit in call(path, "search", said[0][1], "--json").json] == [title]


@pytest.mark.parametrize(
    "value",
    [
        {"id": "1", "timestamp": "t", "instructions": "quince"},
        {"provider": "quince", "modelId": "b"},
        {"type": "turn_context", "payload": {"note": "quince"}},
        {"type": "attachment", "parentUuid": None, "attachment": "quince"},
        {"role": "user", "content": "<system-reminder>quince</system-reminder>"},
        {"role": "user", "content": "hi", "status": "quince"},
        {"role": "user", "content": [{"type": "image", "url": "leaf.png", "caption": "quince"}]},
        {"type": "phone_call", "id": 1, "status": "missed", "content": "quince"},
        {"channel": "quince", "value": 1, "task": "t", "path": "p", "index": 0},
    ],
)
def test_no_shape_hides_the_text_of_a_session_of_no_tool(db, path, value):
    db.create("chat").append(value)
    [message] = db.get("chat").messages()
    assert ("quince" in str(message.parts), "quince" in call(path, "show", "chat").out) == (True, True)
    assert [hit.id for hit in db.search("quince")] == ["chat"]


def test_a_message_has_its_entry_and_its_parts(db):
    session = db.create("chat")
    entry = session.append({"role": "user", "content": "hi", "mood": 3}, branch="side")
    parts = [Part("text", "hi"), Part("other", {"mood": 3}, "extra")]
    assert list(session.messages("side")) == [Message(entry.id, "user", parts, "hi", entry.created_at, False)]
    assert list(session.messages()) == []


@pytest.mark.every_engine
def test_search_follows_a_tool_that_changes_or_differs_between_forks(db):
    session = db.create("chat", labels={"tool": "codex"})
    session.append(codex("turn_context", note="quince"))
    assert db.search("quince") == []
    session.fork("plain", labels={"tool": None}).close()
    session.append(item("medlar"))
    assert [[hit.id for hit in db.search(word)] for word in ("quince", "medlar")] == [["plain"], ["chat"]]
    session.label({"tool": None})
    assert {hit.id for hit in db.search("quince")} == {"chat", "plain"}


def test_a_pi_session_is_titled_past_its_settings_and_a_skill(db, path):
    session = db.create("chat", labels={"tool": "pi"})
    session.extend([{"provider": "p", "modelId": "m"}] * 25, kind="model_change")
    session.append({"message": {"role": "user", "content": '<skill name="prune" location="a">Cut.</skill>\n\npears'}})
    assert call(path, "list").out.endswith("/skill:prune pears\n")


def seen(tool, *records):
    view = toolbox.named(tool).view()
    for record in records:
        view.see(record)
    return view


def test_a_title_is_the_users_name_else_the_tools_else_the_first_thing_asked():
    asked = [line("user", "sow"), line("user", "hi"), {"type": "last-prompt", "lastPrompt": "hi"}]
    by_tool, by_user = {"type": "ai-title", "aiTitle": "Sowing"}, {"type": "custom-title", "customTitle": "Mine"}
    views = [seen("claude-code", *asked, *more) for more in ([], [by_tool], [by_user, by_tool])]
    views.append(seen("codex", typed("hi"), codex("event_msg", type="thread_name_updated", thread_name="Frost")))
    assert [view.title.text for view in views] == ["sow", "Sowing", "Mine", "Frost"]


def test_a_prompt_that_is_typed_again_after_an_answer_is_no_copy():
    assert not seen("codex", item("go"), item("ok", "assistant")).see(typed("go")).is_aside


def test_a_subagent_does_not_take_its_parents_prompt():
    own = codex("session_meta", id="s", source={"subagent": {"thread_spawn": {"agent_nickname": "Ada"}}})
    copied, borrowed, fresh = [own, HEADER, item("sow")], [HEADER, item("sow"), own], [own, item("test the soil")]
    assert [seen("codex", *lines).title.text for lines in (copied, borrowed, fresh)] == ["Ada", "Ada", "test the soil"]


def test_what_nobody_would_want_listed_is_told():
    warmup = [line("user", "Warmup", isSidechain=True), line("assistant", "Ready.", isSidechain=True)]
    review = codex("session_meta", id="r", source={"subagent": {"other": "guardian"}})
    assert (
        seen("claude-code", *warmup).aside == seen("claude-code", command("exit", "", is_local=True)).aside == "empty"
    )
    assert (seen("codex", review, typed("Assess")).aside, seen("codex", HEADER, typed("sow")).aside) == ("review", None)


def test_unknown_types_are_counted():
    assert seen("claude-code", {"type": "novel", "sessionId": "s"}, {"type": "cost-state"}).unknown == {"novel": 1}
    assert seen("codex", HEADER, codex("novel"), codex("novel"), codex("turn_context")).unknown == {"novel": 2}


def test_writing_imports_no_tool_and_no_tool_imports_its_framework(tmp_path):
    code = """
import sys, sessiondb
sessiondb.connect(sys.argv[1]).create().append({"role": "user", "content": "hi"})
assert not [name for name in sys.modules if name.startswith(("sessiondb.tools", "sessiondb.messages"))]
from sessiondb import toolbox
assert tuple(tool.name for tool in toolbox.every()) == toolbox.NAMES
frameworks = {"langgraph", "agents", "pydantic_ai", "claude_agent_sdk", "google.adk", "agent_framework", "strands"}
assert frameworks.isdisjoint(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code, tmp_path / "state.db"], check=True)
