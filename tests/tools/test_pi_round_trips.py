"""Random sessions, in and out of pi's files."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import pi
from tests.support.pi import (
    V3_HEADER,
    V4_HEADER,
    borrowed,
    entries_of,
    entry,
    exported,
    node,
    replayed,
    store,  # noqa: F401
    user,
    value,
    without,
    write,
)

# No low surrogate: after a high one, JSON would read the two as one character.
texts = st.text("a/%\0\n\u2028é🍅\ud83c", max_size=3)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts
values = scalars | st.lists(scalars, max_size=2) | st.dictionaries(texts, scalars, max_size=2)
unknown = st.dictionaries(texts, values, max_size=1)
addresses = st.sampled_from(
    [("a", ""), ("a", "b"), ("a/b", ""), ("a", "b/"), ("", "a"), ("a", "\ud83c"), ("a", "k" * 1024)]
)
branches = st.sampled_from(["main", "side"])
KINDS = ["message", "compaction", "branch_summary", "custom", "custom_message", "label", "session_info", "usage", "new"]
FIELDS = [
    "message",
    "summary",
    "firstKeptEntryId",
    "retainedTail",
    "customType",
    "targetId",
    "name",
    "id",
    "seq",
    "kind",
]
any_fields = st.dictionaries(st.sampled_from(FIELDS), values | st.just(user("hi")) | st.just("e0"), max_size=3)
few = settings(max_examples=40)


@pytest.fixture(scope="module")
def db(store):  # noqa: F811 - the imported fixture
    return store


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("pi") / "session.jsonl"


def imported(db, path):
    """Without the count of unknown types, which these files have on purpose."""
    session, warnings = pi.imported(db, path)
    return session, [(line, cause) for line, cause in warnings if not cause.startswith("records of unknown types")]


def through(db, path, format):
    with borrowed(db):
        session, warnings = imported(db, path)
        return *exported(db, session, format), warnings


@st.composite
def trees(draw):
    lines, ids = [V3_HEADER | draw(unknown)], [None]
    for number in range(draw(st.integers(0, 8))):
        kind = draw(st.sampled_from(["message", "new", "usage", "compaction"]))
        lines.append(node(f"e{number}", draw(st.sampled_from(ids)), kind) | draw(unknown))
        ids.append(f"e{number}")
    return lines


@st.composite
def journals(draw):
    lines, ids, seq = [V4_HEADER | draw(unknown) | draw(st.sampled_from([{}, {"nextSeq": 9}]))], [None], 0
    for kind in draw(st.lists(st.sampled_from(["entry", "tip", "value", "list", "usage", "new"]), max_size=16)):
        seq += draw(st.integers(1, 3))
        if kind == "entry":
            record = entry(seq, f"e{len(ids) - 1}", draw(st.sampled_from(ids)), draw(st.sampled_from(KINDS)))
            ids.append(record["id"])
        elif kind == "tip":
            record = value(seq, "pi.branch.tip", draw(branches), draw(st.sampled_from(ids)))
        elif kind in ("value", "list"):
            record = value(seq, *draw(addresses), draw(values))
            record |= {"kind": "list", "op": "append"} if kind == "list" else {}
        else:
            record = {"kind": kind, "seq": seq, "id": f"u{seq}"}
        if "op" in record and draw(st.integers(0, 3)) == 3:
            record = without(record, "value") | {"op": "delete"}
        record |= draw(unknown)
        if len(lines) > 1 and draw(st.booleans()):
            lines[-1].append(record)
        else:
            lines.append([record])
    return lines


@few
@given(trees())
def test_a_version_3_file_comes_back_line_for_line(db, file, lines):
    assert through(db, write(file, *lines), "pi") == (lines, [], [])


@few
@given(journals())
def test_a_version_4_file_comes_back_as_its_live_records_in_order(db, file, lines):
    again, losses, warnings = through(db, write(file, *lines), "pi-v4")
    assert (replayed(again), losses) == (replayed(lines), [])
    assert len(warnings) == any(record["kind"] == "new" for record in again)
    assert without(again[0], "nextSeq") == without(lines[0], "nextSeq")
    assert through(db, write(file, *again), "pi-v4")[:2] == (again, [])


@few
@given(trees(), st.data())
def test_damage_to_an_old_file_costs_only_the_lines_that_it_makes_unreadable(db, file, lines, data):
    damaged = []
    for line in lines[1:]:
        field = data.draw(st.sampled_from(["id", "parentId", "timestamp", "type"]))
        torn, replaced = json.dumps(line).encode()[:-1] + b"\n", line | {field: data.draw(values | st.just("e0"))}
        damaged += data.draw(st.sampled_from([[line], [line, line], [torn], [without(line, field)], [replaced]]))
    again, _, _ = through(db, write(file, lines[0], *damaged), "pi")
    assert len(again) - 1 == sum(isinstance(line, dict) for line in damaged)
    assert through(db, write(file, *again), "pi") == (again, [], [])


@few
@given(trees() | journals(), st.data())
def test_whatever_is_done_to_a_session_both_versions_hold_its_tree(db, file, lines, data):
    with borrowed(db):
        session, _ = imported(db, write(file, *lines))
        for _ in range(data.draw(st.integers(0, 5))):
            ids, branch = [None, *(entry.id for entry in session.entries(None))], data.draw(branches)
            match data.draw(st.sampled_from(["append", "append", "rewind", "trim", "page"])):
                case "append":
                    content = data.draw(any_fields | values | st.binary(max_size=2))
                    session.append(content, branch=branch, kind=data.draw(st.sampled_from(KINDS)))
                case "rewind":
                    session.set_branch(branch, data.draw(st.sampled_from(ids)))
                case "trim":
                    session.trim()
                case "page":
                    session.pages[data.draw(st.sampled_from(["a", "a/", "a/b", "pi.session.name"]))] = data.draw(values)
        tree, tips = [(entry.id, entry.parent) for entry in session.entries(None)], session.branches()
        (v3, _), (v4, _) = exported(db, session, "pi"), exported(db, session, "pi-v4")
        main = [entry.id for entry in session.entries(min(tips, default="main"))]

    assert [(entry["id"], entry["parentId"]) for entry in entries_of(v4)] == tree
    assert [(line["id"], line["parentId"]) for line in v3[1 : len(tree) + 1]] == tree
    with borrowed(db):
        session, warnings = imported(db, write(file, *v4))
        assert session.branches() == tips
        assert all("unknown kind" in cause for _, cause in warnings)
        session.delete()
        session, warnings = imported(db, write(file, *v3))
        assert ([entry.id for entry in session.entries() if "sessiondb" not in entry.id], warnings) == (main, [])
