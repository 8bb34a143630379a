"""The exports that people read: Markdown and HTML."""

import base64
import re
import tracemalloc

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import sessiondb
from sessiondb import Policy, formats
from tests.support.sharing import (
    PNG,
    TOKEN,
    Page,
    assistant,
    everywhere,
    exported,
    image,
    tool_result,
    tool_use,
    user,
)
from tests.support.transcripts import copy_of, prompt

both = pytest.mark.parametrize("format", ["markdown", "html"])

# Someone else's viewer, which lets HTML and every kind of link through.
VIEWER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
VIEWER.validateLink = lambda url: True
HARMLESS = {"h1", "h2", "h3", "h4", "h5", "h6", "p", "br", "hr", "em", "strong", "s", "a", "code", "pre", "span"}
HARMLESS |= {"ul", "ol", "li", "blockquote", "table", "thead", "tbody", "tr", "th", "td"}
OF_THE_PAGE = {"main", "section", "small", "div", "details", "summary", "footer"}


def read(db, format, **options):
    text, _ = exported(db, format, **options)
    return Page(VIEWER.render(text) if format == "markdown" else text)


@pytest.mark.every_engine
def test_markdown_has_the_turns_in_order(connect, clock):
    db = connect(clock=clock)
    said = [user("Fix *it*"), tool_use("Bash", {"command": "ls", "n": 1}), tool_result("a.py"), assistant("# Done")]
    time = f"*{db.create('chat', labels={'title': 'A fix'}).extend(said)[0].created_at:%Y-%m-%d %H:%M} UTC*"
    text, report = exported(db, "markdown")
    assert report == []
    assert text.split("\n\n") == [
        *("# A fix", "## User", time, "> Fix *it*", "## Assistant", time),
        *("**Call: Bash**", "```\ncommand: ls\nn: 1\n```", "**Output**", "```\na.py\n```", "> ### Done"),
        *("---", "Exported by sessiondb. Redactions: 0.\n"),
    ]


@both
def test_prose_keeps_its_form(db, format):
    text = "3. a **b** `c|<d>`\n   - e\n\n| f | g |\n|--|--:|\n| `h\\|i` | ~~j~~ |\n\n[k](https://example.org/(l))"
    db.create("chat", labels={"title": "t"}).append(assistant(text))
    page = read(db, format)
    tags = " ".join(tag for tag, _ in page.elements)
    assert "ol li strong code ul li table thead tr th th tbody tr td code td s p a" in tags
    assert page.all("ol") == [{"start": "3"}]
    assert "c|<d>" in page.text and "h|i" in page.text


def test_html_highlights_code_folds_steps_and_embeds_images(db):
    drawing = base64.b64encode(b"<svg onload='x()'/>").decode()
    db.create("chat").extend(
        [
            user([image(PNG), image(drawing), image("é"), image(PNG.replace("/", "_").rstrip("="), 'x" onload="')]),
            *[tool_use("Read", {}), tool_result("a")] * 60,
            assistant("```py\nimport os\n```\n```unknown\nimport os\n```"),
        ]
    )
    text, report = exported(db, "html")
    assert [found["src"] for found in Page(text).all("img")] == [f"data:image/png;base64,{PNG}"] * 2
    assert {key for found in Page(text).all("img") for key in found} == {"alt", "src"}
    assert report == ["files left out, as they are not stored or are no PNG, JPEG, GIF or WebP: 2"]
    assert re.findall("<details>\n<summary>(.*)</", text) == [
        "Other fields",  # what is no base64
        "50 tool calls: Read",
        "10 tool calls: Read",
    ]
    assert text.count('<span class="kn">import</span>') == 1
    assert exported(db, "markdown")[1] == ["images and other files left out: 4"]


PIECES = [
    *("\n", "\n\n", "\r", " ", "    ", "\t", "> ", "- ", "1. ", "# ", "## ", "---", "===", "```", "~~~", "`", "``"),
    *("\\", "*", "_", "|", "|-|", "| a | b |\n|-|-|\n", "!", "[", "]", "(", ")", "&#10;", "&lt;", "\x1b", "\u202e"),
    *("<script>", "</pre>", "<!--", "<img src=x>", '"', "[a]: http://h", "[a]", "![b](http://h/i)", "<http://h/%0A#>"),
    *("[c](javascript:d)", "[e](http://h '&#10;# f')", "](data:text/html,g)", "http://h/", "word", "\ud800"),
]


@both
@settings(max_examples=150)
@given(text=st.lists(st.sampled_from(PIECES), min_size=1, max_size=14).map("".join))
@example(text="```\nopen\n## Assistant")
@example(text="\\![a](http://h/i)")
@example(text="a\n    ~~~~b~~~~\n```\n~~~~\n<script>")
def test_no_text_leaves_its_part_or_becomes_markup(db, format, text):
    text = f"{text}z"  # so that as a role it is not empty
    id = db.create(labels={"title": text.replace("\ud800", "")}).id
    db.get(id).extend([*everywhere(text), assistant("The end.")])
    written, _ = exported(db, format, id, keep_secrets=True)
    page = Page(VIEWER.render(written) if format == "markdown" else written)
    assert not re.search("[\r\x1b\u202e]", written)
    assert {tag for tag, _ in page.elements} <= HARMLESS | (OF_THE_PAGE if format == "html" else set())
    assert {key for _, attributes in page.elements for key in attributes} <= {"href", "class", "dir", "start", "style"}
    assert all(link["href"].startswith("http://h") for link in page.all("a"))
    assert (len(page.all("h1")), len(page.all("h2"))) == (1, 6)
    assert re.search(r"Assistant\s+\S+ \S+ UTC\s+The end\.\s+Exported by", page.text)


@both
@pytest.mark.parametrize(
    "text",
    [
        "<kept>a</kept> &amp; <!-- kept -->",
        "[kept]: http://example.org",
        "[a](javascript:kept) ![a](file:///kept)",
        "| a |\n|---|\n| `b | kept` |",
        "> " * 30 + "kept",
        "![kept](http://example.org/a.png 'kept')",
        "```python\nkept\n" + "x" * 600,
        "kept " + "*a " * 20_000,
    ],
    ids=["html", "definition", "schemes", "long row", "deep", "image", "long line", "long"],
)
def test_what_a_parser_would_drop_stays(db, format, text):
    db.create("chat", labels={"title": "t"}).append(user(text))
    assert read(db, format).text.count("kept") == text.count("kept")


def test_a_bare_url_cannot_swallow_the_start_of_code(db):
    db.create("chat").append(user("http://example.org/`<b>`"))
    assert "> http://example.org/ `<b>`" in exported(db, "markdown")[0]


@both
def test_secrets_are_redacted_and_counted_unless_they_are_kept(db, format):
    coloured = f"{TOKEN[:9]}\x1b[31m{TOKEN[9:]}"
    under_a_key = tool_use("login", {"apiKey": TOKEN[4:]})
    db.create("chat", labels={"title": TOKEN}).extend([*everywhere(TOKEN), tool_result(coloured), under_a_key])
    text, report = exported(db, format)
    assert TOKEN[9:] not in text
    assert report[-1] == "secrets redacted: 13" and "Redactions: 13." in text
    assert read(db, format).text.count("[REDACTED:") == 13 + 1 + (format == "html")  # the title, and a summary
    text, report = exported(db, format, keep_secrets=True)
    assert "REDACTED" not in text and "secrets" not in str(report) and "Nothing was redacted." in text
    assert TOKEN in read(db, format, keep_secrets=True).text


@both
@pytest.mark.parametrize("has_label", [True, False])
def test_a_title_does_not_end_in_half_a_secret(db, format, has_label):
    asked = f"{'word ' * (8 if has_label else 16)}{TOKEN} now"
    db.create("chat", labels={"title": asked[:60]} if has_label else {}).append(user(asked))
    assert TOKEN[4:10] not in exported(db, format)[0]


@both
def test_nor_does_a_title_that_has_words_ahead_of_the_prompt(db, format):
    db.create("chat", labels={"title": f"Fork of use {TOKEN[:30]}"}).append(user(f"use {TOKEN}"))
    assert "Fork of use [REDACTED:github-token]" in read(db, format).text


@both
@pytest.mark.parametrize(
    "said",
    [
        tool_result(f"{TOKEN} and\x1b[31m{TOKEN}"),
        tool_result('{"name": "Ren\\u00e9 King"}'),
        assistant(TOKEN.replace("_", "\\_")),
    ],
    ids=["colour", "JSON", "Markdown"],
)
def test_no_code_or_escape_hides_a_match(db, format, said):
    db.create("chat").append(said)
    text = read(db, format, policy=Policy(redact={"name": "René King"})).text
    assert "[REDACTED:" in text and TOKEN[4:] not in text and "King" not in text


@both
def test_a_title_is_masked_as_it_stands_on_one_line(db, format):
    db.create("chat", labels={"title": "Ask Ada\nKing"})
    assert "Ask [REDACTED:name]" in read(db, format, policy=Policy(redact={"name": "Ada King"})).text


@both
def test_a_rule_sees_arguments_as_they_were_stored_and_as_they_are_shown(db, format):
    calls = [{"type": "function_call", "name": "f", "arguments": text} for text in ('{"pin": 4711}', '{"code": 4712}')]
    db.create("chat").extend(calls)
    assert "471" not in read(db, format, policy=Policy(redact={"a": r'"pin": \d+', "b": r"code: \d+"})).text


@both
def test_arguments_of_any_depth_are_no_failure(db, format):
    db.create("chat").append({"type": "function_call", "name": "f", "arguments": "[" * 900 + f'"{TOKEN}"' + "]" * 900})
    assert "[REDACTED:" in read(db, format).text


@both
@pytest.mark.parametrize("tool", ["claude-code", "codex", "pi"])
def test_all_that_was_said_in_a_tools_sessions_is_there(db, format, tool, tmp_path):
    formats.import_files(db, copy_of(tool, tmp_path))
    said = 0
    for session in db.list():
        shown = set(re.findall("[a-z]+", read(db, format, id=session.id, scope=session.scope).text))
        words = {word for message in session.messages() for word in re.findall("[a-z]+", message.text)}
        assert words <= shown
        said += len(words)
    assert said


@both
def test_injected_context_and_other_branches_are_left_out(db, format):
    chat = db.create("chat", labels={"tool": "claude-code"})
    chat.append(prompt("<system-reminder>private</system-reminder>typed"))
    chat.append(prompt("private"), branch="draft")
    text, report = exported(db, format)
    assert ("typed" in text, "private" in text, report) == (True, False, ["other branches left out: 1"])


@both
def test_memory_does_not_grow_with_the_session(db, format, tmp_path):
    def peak(count):
        db.create(str(count)).extend([tool_use("Read", {}), tool_result("line " * 2000)] * count)
        tracemalloc.start()
        try:
            formats.export_session(db, str(count), tmp_path / str(count), format=format, keep_secrets=True)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)  # for the imports
    assert peak(1200) < 1.3 * peak(400)


@pytest.mark.parametrize("bad", [{"keep_secrets": "no"}, {"policy": "policy.toml"}])
def test_a_bad_argument_writes_nothing(db, tmp_path, bad):
    db.create("chat")
    with pytest.raises(sessiondb.InvalidInputError, match=f"{next(iter(bad))} must be"):
        formats.export_session(db, "chat", tmp_path / "chat.html", format="html", **bad)
    assert not (tmp_path / "chat.html").exists()
