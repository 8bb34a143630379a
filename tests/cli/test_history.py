"""The log in show, show --tree, fork, stats and prune."""

import json
import tracemalloc
from datetime import datetime
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sessiondb
from sessiondb.cli import tree
from tests.support import by_hand
from tests.support.cli import call


def grow(session, parent, ids, branch="main"):
    """Each letter of `ids` is an entry, with itself as data."""
    session.set_branch(branch, parent)
    for id in ids:
        session.append(id, id=id, branch=branch)


@pytest.fixture
def chat(db):
    session = db.create("chat", data={"model": "small"})
    session.pages["p"] = 1
    grow(session, None, "abc")
    grow(session, "b", "de", "side")
    grow(session, "a", "f")
    return session


def shown(path, *options):
    return [entry["data"] for entry in call(path, "show", "chat", "--json", *options).json["entries"]]


def log_lines(outcome):
    return outcome.out.split("\n\n")[-1].splitlines()


def test_show_prints_main_or_the_branch_named(path, chat):
    assert shown(path) == ["a", "f"]
    assert shown(path, "--branch", "side") == ["a", "b", "d", "e"]
    created = chat.entry("f").created_at.strftime("%Y-%m-%d %H:%M:%S")
    assert log_lines(call(path, "show", "chat")) == [f"message  {created}  f", '  "f"']
    assert "no branch 'sdie'; it has 'main', 'side'" in call(path, "show", "chat", "--branch", "sdie").error(3)


def test_show_json_has_an_entrys_fields_even_after_its_owners_death(path, db, dead):
    entry = db.create("chat", owner=dead).append(b"\xff\0", kind="image")
    found = call(path, "show", "chat", "--json").json
    assert (found["branch"], found["branches"]) == ("main", {"main": entry.id})
    (fields,) = found["entries"]
    assert datetime.fromisoformat(fields.pop("created_at")) == entry.created_at
    assert fields == {"id": entry.id, "parent": None, "kind": "image", "data": "/wA=", "encoding": "base64"}
    assert call(path, "show", "chat").out.endswith("(binary, 2 bytes)\n")


def test_a_session_without_main_shows_the_branches_it_has(path, db):
    session = db.create("chat")
    session.append(1, branch="side")
    session.set_branch("new", None)
    assert shown(path) == []
    assert ["branches", "new", "(empty),", "side"] in call(path, "show", "chat").rows


def test_show_prints_the_last_20_entries_and_says_how_to_get_more(path, db):
    db.create("chat").extend(range(600))
    assert shown(path) == list(range(580, 600))
    assert shown(path, "--last", 2) == [598, 599]
    assert shown(path, "--last", 0) == []
    assert shown(path, "--last", "all") == list(range(600))
    assert "--last all" in log_lines(call(path, "show", "chat"))[-1]
    for last in ("all", 600):
        entries = call(path, "show", "chat", "--last", last).out.split("\n\n")[1:]
        assert [int(entry.split()[-1]) for entry in entries] == list(range(600))


@pytest.mark.parametrize("form", [[], ["--json"]], ids=["table", "json"])
def test_show_streams_a_long_branch(path, db, form):
    db.create("chat").extend(["x" * 100_000] * 200)
    call(path, "show", "chat", "--last", 1, *form)  # so that imports are not counted
    with mock.patch("builtins.print", lambda *_, **__: None):
        tracemalloc.start()
        try:
            assert call(path, "show", "chat", "--last", "all", *form).status == 0
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert peak < 5_000_000


@pytest.mark.parametrize(("damaged", "left"), [("a", "bcde"), ("c", "abde"), ("e", "abcd"), ("bd", "ae")])
def test_a_damaged_entry_does_not_hide_those_around_it(path, db, damaged, left):
    grow(db.create("chat"), None, "abcde")
    by_hand(path, "UPDATE entries SET value = '{' WHERE instr(?, id)", damaged)
    as_json, as_tree = call(path, "show", "chat", "--json"), call(path, "show", "chat", "--tree")
    assert all("damage in the log" in outcome.error(1) for outcome in (as_json, as_tree))
    assert [entry["id"] for entry in json.loads(as_json.out)["entries"]] == list(left)
    assert "uid" in as_tree.out


def test_the_tree_shows_where_branches_part_and_what_is_on_none(path, chat):
    chat.set_branch("mark", "d")
    grow(chat, None, "gh", "other")
    assert log_lines(call(path, "show", "chat", "--tree")) == [
        "FIRST    LAST  ENTRIES  BRANCHES",
        "o a      a     1        -",
        "+-* b    b     1        -",
        "| +-* c  c     1        (on no branch)",
        "| * d    d     1        mark",
        "| * e    e     1        side",
        "* f      f     1        main",
        "o g      h     2        other",
    ]


def test_the_tree_in_json_is_flat(path, chat):
    found = call(path, "show", "chat", "--tree", "--last", 0, "--json").json
    assert found["left_out"] == 1
    assert found["tree"] == [
        {"first": "a", "last": "a", "parent": None, "entries": 1, "branches": [], "on_branch": True},
        {"first": "b", "last": "e", "parent": "a", "entries": 3, "branches": ["side"], "on_branch": True},
        {"first": "f", "last": "f", "parent": "a", "entries": 1, "branches": ["main"], "on_branch": True},
    ]


@pytest.mark.parametrize("main", ["kept", "emptied"])
def test_the_tree_of_many_rewinds_is_short_and_in_full_is_narrow(path, db, main):
    session, rewinds = db.create("chat"), 1500  # more than the recursion limit
    with db.transaction():
        for _ in range(rewinds):
            kept, dropped = session.extend([1, 2])
            session.set_branch("main", kept.id)
        session.append(3)
    if main == "emptied":
        session.set_branch("main", None)
    short = log_lines(call(path, "show", "chat", "--tree"))
    assert sum(row.startswith("+-*") for row in short) == (20 if main == "kept" else 19)
    assert any(dropped.id in row for row in short)
    assert short[-1].startswith(f"Left out: {1480 if main == 'kept' else 1481} entries on no branch")
    full = log_lines(call(path, "show", "chat", "--tree", "--last", "all"))[1:]
    assert len(full) == 2 * rewinds + 1
    assert {row.split()[0] for row in full} == {"o", "*", "+-*"}


@settings(max_examples=100)
@given(
    st.lists(st.integers(0, 99), max_size=30), st.lists(st.integers(0, 99), max_size=3), st.sampled_from([None, 0, 2])
)
def test_any_tree_accounts_for_each_entry_once(picks, tips, dead_ends):
    ids, parents = [None], {}
    for pick in picks:
        parents[str(len(ids))] = ids[-1 - pick % len(ids)]
        ids.append(str(len(ids)))
    branches = {name: ids[tip % len(ids)] for name, tip in zip(("main", "x", "y"), tips, strict=False)}

    def path_to(id):
        return [] if id is None else [*path_to(parents[id]), id]

    on_a_branch = {id for tip in branches.values() for id in path_to(tip)}
    entries = [sessiondb.Entry(id, parent, "message", None, None) for id, parent in reversed(parents.items())]
    found, drawn = tree.survey(entries, branches, dead_ends), []
    for _, chain in tree.draw(found):
        before, members = path_to(chain.parent), path_to(chain.last)[-chain.entries :]
        assert (before + members, members[0]) == (path_to(chain.last), chain.first)
        assert set(before) <= set(drawn)
        assert {id in on_a_branch for id in members} == {chain.on_branch}
        assert chain.branches == [name for name, tip in branches.items() if tip in members]
        drawn += members
    assert len(drawn) == len(set(drawn)) == len(parents) - found.left_out
    assert (set(parents) if dead_ends is None else on_a_branch) <= set(drawn)


@pytest.mark.parametrize(
    ("options", "branches", "entries", "pages"),
    [
        ([], {"main": "f", "side": "e"}, "abcdef", {"p": 1}),
        (["--branch", "side"], {"side": "e"}, "abde", {}),
        (["--at", "c"], {"main": "c"}, "abc", {}),
        (["--branch", "side", "--at", "d"], {"side": "d"}, "abd", {}),
    ],
)
def test_fork_takes_what_is_asked_for_from_a_session_in_use(path, db, chat, options, branches, entries, pages):
    with db.claim("chat"):
        assert call(path, "fork", "chat", "copy", *options) == (0, "copy\n", "")
    assert db.claims() == []
    fork = db.get("copy")
    assert (fork.parent, fork.data, fork.branches(), dict(fork.pages)) == ("chat", chat.data, branches, pages)
    assert [entry.id for entry in fork.entries(None)] == list(entries)


def test_fork_saves_a_dead_owners_history_under_the_id_it_prints(path, db, dead):
    db.create("a", scope="s", owner=dead).append("kept")
    ((id,),) = call(path, "fork", "a", "--scope", "s").rows
    assert [entry.data for entry in db.get(id, scope="s").entries()] == ["kept"]


def test_a_refused_fork_says_why_and_creates_nothing(path, db, chat):
    assert "'chat' is taken" in call(path, "fork", "chat", "chat").error(75)
    assert "no branch 'x'" in call(path, "fork", "chat", "--branch", "x").error(3)
    assert "no entry 'x'" in call(path, "fork", "chat", "--at", "x").error(3)
    assert db.stats().sessions == 1


def test_stats_and_prune_count_a_shared_entry_once(path, chat):
    call(path, "fork", "chat", "--at", "b")
    assert ["entries", "6"] in call(path, "stats").rows
    call(path, "delete", "chat")
    assert "0 claims and 4 entries." in call(path, "prune").out
    assert ["entries", "2"] in call(path, "stats").rows
