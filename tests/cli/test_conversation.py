"""What `show` prints of a conversation, and how much."""

import base64
import json
import random
import re
import tracemalloc
from pathlib import Path
from unittest import mock

import pytest
from rich.cells import cell_len

from tests.support import by_hand
from tests.support.cli import call

HOSTILE = "\x1b]0;title\x07\x9b31m\u202e\u2066\r\x7f\u2028\ud800[blink]:smile:"


@pytest.fixture(autouse=True)
def columns(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("TERM", "xterm")


def user(content):
    return {"role": "user", "content": content}


def called(arguments, name="read"):
    return {"type": "function_call", "call_id": "c", "name": name, "arguments": arguments}


def printed(text):
    return {"type": "function_call_output", "call_id": "c", "output": text}


def conversation(path, *options, id="chat", **more):
    """The rows after the session's fields and pages, with only the speaker of each heading."""
    outcome = call(path, "show", id, *options, **more)
    assert (outcome.status, outcome.err) == (0, "")
    blocks = [block for block in outcome.out.split("\n\n")[1:] if not block.startswith("PAGE")]
    return re.sub(r"(?m)^(\S+)  \d{4}-\d\d-\d\d .*", r"\1", "\n\n".join(blocks)).splitlines()


def test_an_imported_session_reads_as_a_conversation(path, db):
    call(path, "import", Path(__file__).parents[1] / "samples/pi/linear/session.jsonl")
    assert conversation(path, id="@" + db.list()[0].uid[:8])[:13] == [
        "user",
        "  When do I sow the beans?",
        "",
        "assistant",
        "  ~ Look at the calendar.",
        '  → read path="calendar.txt"',
        "  │ beans: May",
        "  │ peas: March",
        "",
        "  In May.",
        "",
        "custom",
        '  {"customType": "garden.note", "data": {"bed": 3}, "seq": 15}',
    ]


def test_a_tools_result_is_not_put_in_the_users_mouth(path, db):
    db.create("chat").append(user([{"type": "tool_result", "content": "no such file", "is_error": True}]))
    assert conversation(path) == ["tool", "  ! no such file"]


def test_injected_context_is_not_put_in_the_users_mouth(path, db):
    db.create("chat").append({"type": "user", "uuid": "u", "message": user("<system-reminder>Hi.</system-reminder>")})
    assert conversation(path)[0].startswith("Passed over: 1 entry")
    assert conversation(path, "--full")[0] == "context"


def test_an_image_is_shown_as_its_size_even_in_full(path, db):
    url = "data:image/png;base64," + base64.b64encode(bytes(2048)).decode()
    db.create("chat").append(user([{"type": "image_url", "image_url": {"url": url}}]))
    assert conversation(path) == conversation(path, "--full") == ["user", "  (image/png, 2.0 KiB)"]


def test_long_output_is_cut_with_a_note_and_full_cuts_nothing(path, db):
    session, lines = db.create("chat"), [f"line {number}" for number in range(400)]
    session.extend([called(json.dumps({"q": "word " * 30 + "END"})), printed("\n".join(lines))])
    _, tool_call, *rows = conversation(path)
    assert (len(tool_call), tool_call[-3:]) == (80, "...")
    assert rows[4:] == ["  │ line 4", "  │ ... 395 more lines", "", "Some of this is cut; `--full` cuts nothing."]
    rows = conversation(path, "--full")
    assert rows[-401:] == ["tool", *(f"  │ {line}" for line in lines)]
    assert rows[-403].endswith('END"')


def test_full_prints_every_entry_page_and_label_unless_last_is_given(path, db):
    session = db.create("chat", data={"d": "D" * 999}, labels={"l": "L" * 999})
    session.pages.update({f"p{number}": "Q" * 999 for number in range(30)})
    session.extend([["Z" * 999]] * 30)
    short, full = call(path, "show", "chat").out, call(path, "show", "chat", "--full").out
    assert all(note in short for note in ("... 20 more pages", "(1,003 characters)", "Left out: 10 earlier entries"))
    assert [full.replace("VALUE", "").count(letter) for letter in "DLQZ"] == [999, 999, 30 * 999, 30 * 999]
    assert call(path, "show", "chat", "--full", "--last", 20).out.count("Z") == 20 * 999
    assert len(call(path, "show", "chat", "--json").json["pages"]) == 30


@pytest.mark.parametrize("width", [30, 80, 120])
def test_wrapped_text_fits_and_loses_nothing(path, db, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    rng, pieces = (
        random.Random(width),
        ["okra", " ", " ", "发芽率", "。", "🍅", "e\u0301", "\n", "\r\n", "\t", "- ", "x" * 90],
    )
    text = "".join(rng.choices(pieces, k=3000))
    db.create("chat").append(user(text))
    rows = conversation(path, "--full")[1:]
    assert max(map(cell_len, rows)) == width
    assert "".join("".join(rows).split()) == "".join(text.split())


def test_text_parts_at_spaces_and_keeps_its_indent(path, db):
    db.create("chat").append(user("- " + "germination " * 8))
    assert conversation(path)[1:] == ["  - " + " ".join(["germination"] * 6), "    germination germination "]


@pytest.mark.parametrize(
    "value",
    [
        user("word " * 100_000),
        user("\n" * 100_000 + "." + "\n." * 100_000),
        user("\x1b" * 100_000),
        user(["a\n" * 39] * 5000),
        {"role": "r" * 100_000, "content": "", "more": "m" * 100_000},
        called("a" * 100_000, "n" * 100_000),
        called("[" * 990 + "]" * 990),
        user([{"type": "image", "data": "", "mimeType": "m" * 100_000}]),
        list(range(100_000)),
    ],
    ids=range(9),
)
def test_one_entry_cannot_flood_the_screen(path, db, value):
    db.create("chat").append(value)
    rows = conversation(path)
    assert len(rows) < 110
    assert max(map(len, rows)) <= 80


@pytest.mark.parametrize("form", [[], ["--json"]], ids=["text", "json"])
def test_pages_are_not_all_held_in_memory(path, db, form):
    db.create("chat").pages.update({str(number): "x" * 200_000 for number in range(100)})
    call(path, "show", "chat")  # so that imports are not counted
    with mock.patch("builtins.print", lambda *_, **__: None):
        tracemalloc.start()
        try:
            assert call(path, "show", "chat", *form).status == 0
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert peak < 10_000_000


@pytest.mark.parametrize("form", [[], ["--full"]])
@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_no_part_of_a_message_reaches_a_terminal_as_controls_or_markup(path, db, form, encoding):
    blocks = [HOSTILE, {"type": "thinking", "thinking": HOSTILE}, {"type": "image", "mimeType": HOSTILE}, [HOSTILE]]
    title = {"type": "custom-title", "customTitle": HOSTILE, "sessionId": "s"}
    said = {"role": HOSTILE, "content": blocks, HOSTILE: 1}
    db.create("chat").extend([said, called({HOSTILE: 1}, HOSTILE), called(HOSTILE), printed(HOSTILE), title])
    outcome = call(path, "show", "chat", *form, terminal=True, encoding=encoding)
    assert (outcome.status, outcome.err) == (0, "")
    assert "\x1b[1;34massistant" in outcome.out
    text = re.sub(r"\x1b\[[0-9;]+m", "", outcome.out)
    assert re.fullmatch(r"[ -~\n→│·]*", text)
    assert r"  \x1b]0;title\x07\x9b31m\u202e\u2066\r\x7f\u2028\ud800[blink]:smile:" in text.splitlines()


def test_a_damaged_checkpoint_does_not_hide_the_thread(path, db):
    db.create("chat", protocol=7101).pages.update({"checkpoint//1": {}, "value/plan/1": "sow"})
    by_hand(path, "UPDATE pages SET value = '{' WHERE name = 'checkpoint//1'")
    outcome = call(path, "show", "chat")
    assert "the latest checkpoint" in outcome.error(1)
    assert '"sow"' in outcome.out


@pytest.mark.parametrize("header", [1, {}, {"pages": {}}, {"pages": {"messages": []}}, {"pages": {"messages": "p"}}])
def test_a_thread_without_a_list_of_messages_is_shown_as_its_pages(path, db, header):
    db.create("chat", protocol=7101).pages.update({"checkpoint//1": header, "p": 5})
    assert call(path, "show", "chat").rows[-1] == ["p", "2", "5"]


def test_a_thread_with_no_conversation_is_shown_by_its_latest_state(path, db):
    header = {"pages": {"plan": "value/plan/2"}, "values": {"step": 7, "branch:to:a": None}}
    pages = {"checkpoint//2": header, "value/plan/1": "dig", "value/plan/2": "sow"}
    db.create("chat", protocol=7102).pages.update(pages)
    shown = call(path, "show", "chat").out
    assert ('state     {"step": 7}' in shown, '"sow"' in shown, '"dig"' in shown) == (True, True, False)


def test_colour_codes_are_dropped_unless_nothing_is_to_be_cut(path, db):
    db.create("chat").append(printed("\x1b[1;31mFAILED\x1b[0m beans"))
    assert conversation(path)[-1] == "  │ FAILED beans"
    assert conversation(path, "--full")[-1] == r"  │ \x1b[1;31mFAILED\x1b[0m beans"
    assert db.search("beans")[0].snippet == "FAILED beans"


def test_full_prints_what_bookkeeping_holds(path, db):
    line = {"type": "attachment", "parentUuid": None, "attachment": {"content": "kohlrabi"}}
    db.create("chat", labels={"tool": "claude-code"}).append(line)
    assert ["kohlrabi" in call(path, "show", "chat", *form).out for form in ([], ["--full"])] == [False, True]


def test_a_second_prompt_after_one_line_of_claude_code_is_marked_as_a_rewind(path, db):
    lines = [{"type": "user", "uuid": text, "parentUuid": "p", "message": user(text)} for text in ("this", "that")]
    first, _ = db.create("chat").extend(lines)
    rows = ["user", "  this", f"Rewound to before entry {first.id}.", "user", "  that"]
    assert list(filter(None, conversation(path))) == rows
