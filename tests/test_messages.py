"""What search and the command make of each framework's messages."""

import json
import random

import pytest

from sessiondb import toolbox
from sessiondb.messages.text import texts as texts_of

PNG = "iVBORw0KGgoAAAANSUhEUg=="  # 16 bytes
LINE = {"uuid": "u", "parentUuid": None, "sessionId": "s", "cwd": "/home", "gitBranch": "main", "version": "2.0"}


def claude(role, content, **fields):
    return {**LINE, "type": role, "message": {"role": role, "content": content, "model": "m", "id": "m1"}, **fields}


def langchain(type, content, **fields):
    tags = {"$class": "langchain_core.messages:Message", "$ext": 5, "$method": "model_validate_json"}
    known = {"additional_kwargs": {}, "response_metadata": {"model_name": "m"}, "name": None, "id": "m1"}
    return {"content": content, "type": type, **known, **fields, **tags}


CALL = {"name": "find", "arguments": json.dumps({"q": "发芽", "lot_id": "L7", "n": 1})}
USE = {"type": "tool_use", "id": "t1", "name": "find", "input": {"q": "okra"}}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}

# Each value, what search indexes of it, and the prompt.
CASES = {
    "plain": ({"role": "user", "content": "hi"}, ["hi"], "hi"),
    "plain, with more fields": (
        {"role": "assistant", "content": "hi", "note": {"why": "polite", "run_id": "r"}, "model": "m"},
        ["hi", "m", "polite"],
        None,
    ),
    "nested": ({"chat": [{"role": "user", "content": "a"}, {"role": "ai", "content": "b"}]}, ["a", "b"], None),
    "pi call": (
        {
            "seq": 3,
            "message": {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "hm", "thinkingSignature": "x"},
                    {"type": "toolCall", "id": "c", "name": "read", "arguments": {"path": "a.txt"}},
                ],
                "api": "a",
                "provider": "p",
                "stopReason": "toolUse",
            },
        },
        ["hm", "read", "a.txt"],
        None,
    ),
    "pi result": (
        {"message": {"role": "toolResult", "toolName": "read", "content": [{"type": "text", "text": "May"}]}},
        ["May"],
        None,
    ),
    "pi image": (
        {"message": {"role": "user", "content": ["see", {"type": "image", "data": PNG, "mimeType": "image/png"}]}},
        ["see"],
        "see",
    ),
    "pi shell": ({"message": {"role": "bashExecution", "command": "ls", "output": "a"}}, ["!ls", "a"], None),
    "pi compaction": ({"summary": "plum", "tokensBefore": 9, "retainedTail": ["again"]}, ["plum"], None),
    "pi model": ({"provider": "acme", "modelId": "acme-1"}, [], None),
    "chat call": (
        {"role": "assistant", "content": None, "tool_calls": [{"id": "c", "type": "function", "function": CALL}]},
        ["find", "发芽", "L7"],
        None,
    ),
    "chat result": ({"role": "tool", "tool_call_id": "c", "content": "3 lots"}, ["3 lots"], None),
    "responses message": (
        {
            "type": "message",
            "role": "user",
            "content": [{"type": "input_text", "text": "see"}, {"type": "input_image", "image_url": f"data:,{PNG}"}],
        },
        ["see"],
        "see",
    ),
    "responses call": ({"type": "function_call", "call_id": "c", **CALL}, ["find", "发芽", "L7"], None),
    "broken arguments": ({"type": "function_call", "name": "f", "arguments": '{"q": "ok'}, ["f", '{"q": "ok'], None),
    "responses output": ({"type": "function_call_output", "call_id": "c", "output": "3"}, ["3"], None),
    "responses reasoning": (
        {"type": "reasoning", "id": "r", "summary": [{"type": "summary_text", "text": "hm"}], "encrypted_content": "x"},
        ["hm"],
        None,
    ),
    "codex injected": (
        {"type": "message", "role": "user", "content": "<environment_context>/home</environment_context>"},
        [],
        None,
    ),
    "claude prompt": (
        claude("user", ["<system-reminder>x</system-reminder>", {"type": "text", "text": "see"}, IMAGE]),
        ["see"],
        "see",
    ),
    "claude call": (
        claude("assistant", [{"type": "thinking", "thinking": "hm", "signature": "x"}, USE]),
        ["hm", "find", "okra"],
        None,
    ),
    "claude result": (
        claude("user", [{"type": "tool_result", "tool_use_id": "t1", "content": ["3", IMAGE]}], toolUseResult="3"),
        ["3"],
        None,
    ),
    "claude meta": (claude("user", "caveat", isMeta=True), [], None),
    "claude summary": (claude("user", "so far", isCompactSummary=True), ["so far"], None),
    "claude command": (
        claude("user", "<command-name>/fix</command-name><command-args>okra</command-args>"),
        ["/fix okra"],
        None,
    ),
    "claude queued": (
        {**LINE, "type": "attachment", "attachment": {"type": "queued_command", "prompt": "okra"}},
        ["okra"],
        "okra",
    ),
    "claude title": ({"type": "custom-title", "customTitle": "Seeds", "sessionId": "s"}, ["Seeds"], None),
    "claude repeat": ({"type": "last-prompt", "lastPrompt": "okra", "sessionId": "s"}, [], None),
    "claude new type": ({**LINE, "type": "novel", "words": "okra"}, [], None),
    "langchain prompt": (langchain("human", "hi"), ["hi"], "hi"),
    "langchain call": (
        langchain("ai", [USE], tool_calls=[{"name": "find", "args": {"q": "okra"}, "id": "t1", "type": "tool_call"}]),
        ["find", "okra"],
        None,
    ),
    "langchain result": (langchain("tool", "3", name="find", tool_call_id="t1", status="success"), ["3"], None),
    "tagged object": ({"$value": ["a"], "$class": "builtins:set", "$ext": 0}, ["a"], None),
    "unknown": (
        {"id": "1", "a": ["x", {"userId": "2", "grid": "y", "run_id": "3", "PAID": "z"}], "signature": "4"},
        ["x", "y", "z"],
        None,
    ),
    "pydantic-ai request": (
        {
            "kind": "request",
            "instructions": "Be brief.",
            "timestamp": "2026-01-01T00:00:00Z",
            "metadata": {"channel": "web", "__pydantic_ai__": {"step": "one"}},
            "parts": [
                {"part_kind": "system-prompt", "content": "You garden."},
                {
                    "part_kind": "user-prompt",
                    "content": [
                        "Is it blight?",
                        {"kind": "binary", "data": "aGk=", "media_type": "image/png"},
                        {"kind": "image-url", "url": "file:///leaf.png"},
                        {"kind": "text-content", "content": "Since May."},
                        {"kind": "cache-point", "ttl": "5m"},
                    ],
                },
            ],
        },
        ["Is it blight?", "Since May.", "web"],
        "Is it blight?\nSince May.",
    ),
    "pydantic-ai response": (
        {
            "kind": "response",
            "model_name": "test",
            "parts": [
                {"part_kind": "thinking", "content": "Hm.", "signature": "abc"},
                {"part_kind": "tool-call", "tool_name": "look", "args": '{"bed": "north"}', "tool_call_id": "c1"},
                {"part_kind": "text", "content": "Looking."},
                {"part_kind": "speech", "transcript": "Wait.", "audio": None},
                {"part_kind": "compaction", "content": "So far", "encrypted_content": "abc"},
            ],
        },
        ["Hm.", "look", "north", "Looking.", "Wait.", "So far"],
        None,
    ),
    "pydantic-ai results": (
        {
            "kind": "request",
            "parts": [
                {"part_kind": "tool-return", "content": {"soil": "wet\nclay"}, "outcome": "success"},
                {"part_kind": "tool-return", "content": [1, 2]},
                {"part_kind": "retry-prompt", "content": "No such bed."},
            ],
        },
        ['{"soil": "wet\nclay"}', "[1, 2]", "No such bed."],
        None,
    ),
    "a role and no message": ({"role": "admin", "name": "Ann"}, ["admin", "Ann"], None),
    "claude typed between injected blocks": (
        claude("user", "<system-reminder>a</system-reminder>\nFix it\n<system-reminder>b</system-reminder>"),
        ["Fix it"],
        "Fix it",
    ),
    "claude two injected blocks": (
        claude("user", "<ide_selection>a</ide_selection><ide_file>b</ide_file>\n"),
        [],
        None,
    ),
    "claude block that never ends": (claude("user", "<ide_file>b"), ["<ide_file>b"], "<ide_file>b"),
    "messages by id": ({"messagesById": {"m": {"role": "user", "content": "hi"}}, "ids": ["m"]}, ["hi"], None),
    "a program's own progress": ({"type": "progress", "sessionId": "s", "message": "hi"}, ["progress", "hi"], None),
    "a program's own summary": ({"type": "summary", "sessionId": "s", "text": "hi"}, ["summary", "hi"], None),
    "a pair": (["user", "hi"], ["hi"], "hi"),
    "a pair further in": ({"roles": ["user", "admin"]}, ["user", "admin"], None),
    "codex output with its status": (
        {"type": "function_call_output", "call_id": "c", "output": '{"output":"hi","metadata":{"exit_code":0}}'},
        ["hi"],
        None,
    ),
    "codex output with other metadata": (
        {"type": "function_call_output", "call_id": "c", "output": '{"output":"hi","metadata":{"a":"b"}}'},
        ['{"output":"hi","metadata":{"a":"b"}}'],
        None,
    ),
    "a document of blocks": (
        {"role": "user", "content": [{"type": "document", "source": {"type": "content", "content": ["hi"]}}]},
        ["hi"],
        "hi",
    ),
    "text": ("hi", ["hi"], None),
    "bytes": (b"hi", [], None),
}


# By the first word of a case's name.
TOOLS = {"claude": "claude-code", "codex": "codex", "pi": "pi", "langchain": "langgraph", "pydantic-ai": "pydantic-ai"}
KINDS = {"pi compaction": "compaction", "pi model": "model_change"}


@pytest.mark.parametrize("case", CASES)
def test_the_words_of_a_value(case):
    value, texts, prompt = CASES[case]
    said = toolbox.named(TOOLS.get(case.split()[0], "")).view.read(value, KINDS.get(case, "message"))
    assert (texts_of(said), said.prompt) == (texts, prompt)


def test_arguments_may_be_nested_to_any_depth():
    for depth in (900, 100_000):
        call = {"type": "function_call", "name": "f", "arguments": "[" * depth + '"deep"' + "]" * depth}
        assert "deep" in texts_of(toolbox.PLAIN.view.read(call))[1]


def test_no_value_raises_whatever_its_fields_hold():
    rng = random.Random(16)
    samples = [value for value, _, _ in CASES.values()]

    def spoiled(value):
        if rng.random() < 0.15:
            return rng.choice([None, 1, True, "", "text", [], {}, [[1]], {"type": []}, *samples])
        if isinstance(value, dict):
            return {key: spoiled(item) for key, item in value.items() if rng.random() < 0.95}
        return [spoiled(item) for item in value] if isinstance(value, list) else value

    views = [view() for view in {tool.view: None for tool in toolbox.every()}]
    for _ in range(2000):
        value = spoiled(rng.choice(samples))
        for view in views:
            said = view.see(value, rng.choice(["message", "message", "compaction", "session_info"]))
            assert all(text and isinstance(text, str) for text in texts_of(said) + texts_of(view.read_page("", value)))
            assert isinstance(said.prompt, str | None)
            assert view.recognises(value, "message") in (True, False)
