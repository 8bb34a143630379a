"""`keep` spares what a model's provider signed, and nothing else that has the same key."""

import pytest

from sessiondb import DEFAULT_KEEP, Policy
from sessiondb.core import scanning

TEXT, MARK = "ab123456789cd", "ab[REDACTED:x]cd"
RULES = {"redact": {"x": r"\d{9}"}}
THINKING = {"type": "thinking", "thinking": "Hm.", "signature": TEXT}
REASONING = {"type": "reasoning", "summary": [], "encrypted_content": TEXT}
BLOB = {"inline_data": {"mime_type": "image/png", "encrypted_content": TEXT}}


def said(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def ai(*blocks, **fields):
    return {"type": "ai", "content": list(blocks), **fields}


def response(**part):
    return {"kind": "response", "parts": [part]}


def event(part):
    return {"author": "agent", "content": {"parts": [part]}}


SIGNED = {
    "Claude": {"type": "assistant", "message": said(THINKING)},
    "Claude's hidden thinking": said({"type": "redacted_thinking", "data": TEXT}),
    "Claude's search": said({"content": [{"type": "web_search_result", "encrypted_content": TEXT}]}),
    "OpenAI": REASONING,
    "OpenAI's compaction": {"type": "compaction", "encrypted_content": TEXT},
    "OpenAI's request": {"model": "m", "input": [REASONING]},
    "OpenAI with Gemini": {"type": "function_call", "name": "f", "provider_data": {"thought_signature": TEXT}},
    "Codex": {"type": "compacted", "payload": {"replacement_history": [REASONING]}},
    "Codex's agents": {"type": "agent_message", "content": [{"type": "encrypted_content", "encrypted_content": TEXT}]},
    "LangChain": ai({"type": "text", "extras": {"signature": TEXT}}, additional_kwargs={"reasoning": REASONING}),
    "LangChain with Bedrock": ai({"type": "reasoning_content", "reasoning_content": {"signature": TEXT}}),
    "ADK": event({"text": "Hm.", "signature": TEXT}),
    "ADK's file": event(BLOB),
    "ADK's file from a tool": event({"function_response": {"name": "f", "parts": [BLOB]}}),
    "pydantic-ai": response(part_kind="thinking", signature=TEXT),
    "pydantic-ai's compaction": response(part_kind="compaction", provider_details={"encrypted_content": TEXT}),
    "Agent Framework": {"role": "assistant", "contents": [{"type": "text_reasoning", "protected_data": TEXT}]},
    "pi": {"message": said({"type": "thinking", "thinkingSignature": TEXT}, {"type": "text", "textSignature": TEXT})},
    "pi's call": said({"type": "toolCall", "name": "f", "arguments": {}, "thoughtSignature": TEXT}),
}
ARGUMENTS = {
    "Claude": lambda given: said({"type": "tool_use", "name": "f", "input": given}),
    "LangChain": lambda given: ai(tool_calls=[{"name": "f", "args": given}]),
    "ADK": lambda given: event({"function_call": {"name": "f", "args": given}}),
    "pydantic-ai": lambda given: response(part_kind="tool-call", tool_name="f", args=given),
    "pi": lambda given: said({"type": "toolCall", "name": "f", "arguments": given}),
}
ELSEWHERE = {
    "data": lambda given: given,
    "a user's block": lambda given: {"role": "user", "content": [given]},
    "Claude's result": lambda given: {"type": "user", "toolUseResult": given},
    "LangChain's result": lambda given: {"type": "tool", "content": [given], "artifact": given},
    "ADK's result": lambda given: event({"function_response": {"name": "f", "response": given}}),
    "pydantic-ai's result": lambda given: response(part_kind="tool-return", content=[given]),
}


@pytest.fixture
def put(connect):
    return lambda value, **options: connect(policy=Policy(**RULES, **options)).create().pages.put("p", value).value


@pytest.mark.parametrize("form", SIGNED)
def test_what_a_provider_signed_stays_intact(put, db, form):
    assert put(SIGNED[form]) == SIGNED[form]
    assert (db.redact(Policy(**RULES)), list(scanning.scan(db._core, Policy(**RULES), None))) == (([], []), [])
    assert TEXT not in repr(put(SIGNED[form], keep=()))


@pytest.mark.parametrize("key", [*sorted(DEFAULT_KEEP), "data"])
@pytest.mark.parametrize("place", [*ARGUMENTS.values(), *ELSEWHERE.values()], ids=[*ARGUMENTS, *ELSEWHERE])
def test_a_field_of_the_same_name_is_text(put, db, place, key):
    (chat := db.create("a")).append(place({key: TEXT}))
    assert list(scanning.scan(db._core, Policy(**RULES), None))
    assert db.redact(Policy(**RULES)) == ([("", "a")], [])
    assert next(chat.entries()).data == put(place({key: TEXT})) == place({key: MARK})


@pytest.mark.parametrize("call", ARGUMENTS.values(), ids=ARGUMENTS)
def test_so_is_an_argument_that_looks_signed(put, call):
    assert put(call(THINKING)) == call(THINKING | {"signature": MARK})


def test_so_is_a_summary_that_pi_keeps_in_a_signature(put):
    assert TEXT not in repr(put(said({"type": "thinking", "thinkingSignature": f'{{"summary": "{TEXT}"}}'})))


def test_so_is_one_that_agent_framework_keeps_as_protected(put):
    assert TEXT not in repr(put({"type": "text_reasoning", "protected_data": f'[{{"summary": "{TEXT}"}}]'}))


def test_a_key_that_was_added_is_kept_anywhere(put):
    call = ARGUMENTS["Claude"]
    kept = put([THINKING, call({"uuid": TEXT, "signature": TEXT})], keep=DEFAULT_KEEP | {"uuid"})
    assert kept == [THINKING, call({"uuid": TEXT, "signature": MARK})]
