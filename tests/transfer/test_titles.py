"""The label `title`: from each tool's files, and back into pi's."""

import pytest

from sessiondb import Policy
from sessiondb.formats import import_files
from tests.support.pi import (
    SAMPLES,
    V3_HEADER,
    V4_HEADER,
    exported,
    imported,
    node,
    sample,
    value,
    values_of,
    without,
    write,
)

NAME = "pi.session.name"
LEAN_CTX = {"id": "s", "version": 1, "started_at": None, "updated_at": None}
NAMED = {
    "pi": lambda name: [V3_HEADER, node("a", None, "session_info", name=name)],
    "pi-v4": lambda name: [V4_HEADER, value(1, NAME, "", name)],
    "lean-ctx": lambda name: [LEAN_CTX | {"task": {"description": name}}],
}
PI = ["pi", "pi-v4"]
KEY = "ghp_" + "a1B2" * 9
ODD_NAMES = {
    "spaces": (" Apples\n", "Apples"),
    "unfit characters": ("a\0b\ud83dc", "a\ufffdb\ufffdc"),
    "the longest": ("x" * 1024, "x" * 1024),
    "too long": ("apple " * 171, "apple " * 169 + "apple…"),
    "too long, without spaces": ("木" * 342, "木" * 340 + "…"),
    "too long once cleaned": ("\0" * 342, "\ufffd" * 340 + "…"),
    "a key at the cut": ("é" * 500 + KEY, "é" * 500 + "…"),
    "one long word": ("x" * 1025, None),
    "blank": (" ", None),
    "null": (None, None),
    "no text": (["Apples"], None),
}


@pytest.fixture
def load(connect, tmp_path):
    """Imports lines into a new store, and returns that, the session and the warnings."""

    def load(lines, policy=None):
        db = connect(":memory:", policy=policy)
        return db, *imported(db, write(tmp_path / ("s.json" if "task" in lines[0] else "s.jsonl"), *lines))

    return load


def titled(session):
    """Its labels, less those that an import gives besides."""
    return {key: text for key, text in session.labels.items() if key not in ("tool", "directory", "aside")}


def name_in(lines):
    """As pi reads it."""
    if "v" in lines[0]:
        return values_of(lines).get((NAME, ""))
    return next((line.get("name") for line in reversed(lines) if line["type"] == "session_info"), None)


@pytest.mark.parametrize(("file", "labels"), [
    (sample("v3-cli"), [{"title": "Tomatoes"}]),
    (sample("linear"), [{"title": "Sowing plan"}]),
    (sample("header-only"), [{}]),
    (SAMPLES.parent / "lean-ctx", [{"title": "Fix rounding of crate weights"}, {}]),
])  # fmt: skip
def test_the_samples_get_their_titles(db, file, labels):
    import_files(db, file)
    assert [titled(session) for session in db.list()] == labels


def test_the_last_name_counts_on_any_branch_and_can_be_cleared(load):
    tree = [*NAMED["pi"]("old"), node("b", "a", "session_info", name="new"), node("c", "a")]
    journal = [*NAMED["pi-v4"]("old"), value(2, NAME, "", "new"), value(3, NAME, "a key", "other")]
    assert [titled(load(lines)[1]) for lines in (tree, journal)] == [{"title": "new"}] * 2
    tree.append(node("d", "c", "session_info"))
    journal.append(without(value(4, NAME, "", None), "value") | {"op": "delete"})
    assert [titled(load(lines)[1]) for lines in (tree, journal)] == [{}] * 2


@pytest.mark.parametrize("format", NAMED)
def test_any_name_lands_and_goes_back_as_it_came(load, format):
    for case, (name, title) in ODD_NAMES.items():
        db, session, warnings = load(lines := NAMED[format](name))
        assert (session.labels.get("title"), warnings, db.check()) == (title, [], []), case
        if format in PI:
            assert exported(db, session, format) == (lines, []), case


@pytest.mark.parametrize("format", NAMED)
def test_the_policy_sees_a_name_before_it_is_shortened(load, format):
    name = "é" * 495 + " the phrase is correct horse battery staple and many more"
    db, session, _ = load(NAMED[format](name), Policy(redact={"x": "correct horse battery staple"}))
    assert titled(session) == {"title": "é" * 495 + " the phrase is [REDACTED:x]…"}
    if format in PI:
        assert len(exported(db, session, format)[0]) == 2


def test_a_withheld_name_gives_no_title(load):
    _, session, warnings = load(NAMED["pi"]("apple " * 200 + "diagnosis"), Policy(withhold={"x": "diagnosis"}))
    assert (titled(session), warnings) == ({}, [])


@pytest.mark.parametrize(("name", "policy", "cause"), [
    ("Apples", {"refuse": {"x": "^title$"}}, "the policy's rule 'x' refuses labels"),
    ("a\0", {"refuse": {"x": "\ufffd"}}, "the policy's rule 'x' refuses labels"),
    ("\0a" * 200, {"redact": {"x": "\ufffd"}}, "the policy's markers make a label's value too long"),
], ids=["its key", "once cleaned", "once redacted"])  # fmt: skip
def test_a_title_that_the_policy_stops_does_not_cost_the_session(load, name, policy, cause):
    _, session, [(_, warning)] = load(NAMED["pi"](name), Policy(**policy))
    assert (titled(session), session.entry("a").data) == ({}, {"name": name})
    assert warning.startswith(f"the session has no title: {cause}")


@pytest.mark.parametrize("format", PI)
def test_an_export_carries_the_title_and_reports_the_other_labels(connect, load, clock, format):
    db = connect(":memory:", clock=clock)
    session = db.create(labels={"title": "Äpfel", "pinned": "", "user": "u1"})
    lines, losses = exported(db, session, format)
    assert (name_in(lines), losses) == ("Äpfel", ["the session's labels other than its title left out: 2"])
    assert titled(load(lines)[1]) == {"title": "Äpfel"}


@pytest.mark.parametrize("format", PI)
@pytest.mark.parametrize("source", PI)
def test_a_new_title_replaces_an_imported_name(load, source, format):
    db, session, _ = load(NAMED[source]("old"))
    assert sum("old" in line.values() for line in exported(db, session, format)[0]) == 1
    session.label({"title": "new"})
    lines, losses = exported(db, session, format)
    assert (name_in(lines), [loss for loss in losses if "title" in loss]) == ("new", [])
    assert titled(load(lines)[1]) == {"title": "new"}


@pytest.mark.parametrize("format", PI)
@pytest.mark.parametrize("source", PI)
@pytest.mark.parametrize("rename", [
    lambda session: session.pages.put(NAME, "new"), lambda session: session.append({"name": "new"}, kind="session_info")
], ids=["page", "entry"])  # fmt: skip
def test_an_imported_title_does_not_undo_a_later_name_in_pis_own_form(load, source, format, rename):
    db, session, _ = load(NAMED[source]("old"))
    rename(session)
    lines, losses = exported(db, session, format)
    session.label({"title": None})
    assert lines == exported(db, session, format)[0]
    assert ("the title is left out" in str(losses)) == (name_in(lines) != "old")


PHRASE = "correct horse\nbattery staple"
HIDING = Policy(redact={"x": PHRASE})


@pytest.mark.parametrize("format", NAMED)
def test_a_redaction_gives_the_title_that_an_import_under_the_policy_would(load, format):
    lines = NAMED[format]("é" * 495 + f" the phrase is {PHRASE} and many more")
    db, session, _ = load(lines)
    assert session.labels["title"].endswith("correct horse…")
    assert db.redact(HIDING).skipped == []
    assert db.get(session.id, scope=session.scope).labels == load(lines, HIDING)[1].labels


@pytest.mark.parametrize("on_import", [True, False])
def test_a_last_prompt_that_claude_code_cut_through_a_secret(connect, tmp_path, on_import):
    id, start = "aaaaaaaa-aaaa-4aaa-8aaa-aaaaaaaaaaaa", "word " * 36
    said = {"role": "user", "content": f"{start}{PHRASE} please"}
    file = write(
        tmp_path / f"{id}.jsonl",
        {"type": "user", "uuid": "u", "parentUuid": None, "sessionId": id, "cwd": "/app", "message": said},
        {"type": "last-prompt", "sessionId": id, "lastPrompt": said["content"].replace("\n", " ")[:200] + "…"},
    )
    import_files(db := connect(":memory:", policy=HIDING if on_import else None), file)
    assert ("horse" in db.list()[0].labels["title"]) != on_import
    db.redact(HIDING)
    import_files(db, file, update=True)
    [session] = db.list()
    cuts = [entry.data["lastPrompt"] for entry in session.entries(None) if "lastPrompt" in entry.data]
    assert (cuts, session.labels["title"]) == ([f"{start}[REDACTED:x]…"], f"{start}[REDACTED:x] please")
