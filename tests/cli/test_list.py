"""The table of `list`: titles, counts, and how it fits a terminal."""

import os
import re

import pytest
from rich.cells import cell_len

from sessiondb import values
from tests.support import by_hand
from tests.support.cli import call
from tests.support.terminal import on_terminal, plain_lines


def user(text):
    return {"role": "user", "content": text}


def column(path, heading):
    """By id. Cells are apart by two spaces or more."""
    outcome = call(path, "list")
    assert (outcome.status, outcome.err) == (0, "")
    headings, *rows = (re.split("  +", line) for line in outcome.out.splitlines())
    return {row[0]: row[headings.index(heading)] for row in rows}


@pytest.mark.every_engine
def test_the_title_is_the_label_else_the_first_prompt(path, db):
    db.create("labelled", labels={"title": "Seed\nlots"}).append(user("not this"))
    db.create("asked").extend([{"role": "system", "content": "Be brief."}, b"\0", user(" Which\n tomato?"), user("2")])
    db.create("long").append(user("x" * 100_000))
    db.create("graph", protocol=7101).pages.update(
        {"value/messages/1": [user("first")], "value/messages/2": [user("later")]}
    )
    db.create("mute").append({"step": 1})
    assert column(path, "TITLE") == {
        "labelled": "Seed lots",
        "asked": "Which tomato?",
        "long": "x" * 199 + "…",
        "graph": "first",
        "mute": "-",
    }
    assert column(path, "ENTRIES") == {"labelled": "1", "asked": "4", "long": "1", "graph": "-", "mute": "1"}


@pytest.mark.every_engine
def test_the_first_prompt_is_that_of_main_after_rewinds_and_forks(path, db):
    chat = db.create("chat")
    chat.append("preamble", id="start"), chat.append(user("abandoned"))
    chat.fork("fork").close()
    chat.set_branch("main", "start")
    chat.append("more", id="more"), chat.append(user("abandoned too"))
    chat.set_branch("main", "more")
    chat.append(user("kept"))
    assert column(path, "TITLE") == {"chat": "kept", "fork": "abandoned"}


@pytest.mark.every_engine
def test_a_thread_in_pages_is_counted_by_its_latest_messages(path, db):
    for id, latest in ("short", [user("a"), user("b"), user("c")]), ("long", [user("x" * 2**20)]), ("odd", "text"):
        pages = db.create(id, protocol=7101).pages
        for step, messages in enumerate(([user("a")], latest)):
            name = f"value/messages/{step}"
            pages.update({name: messages, f"checkpoint//{step}": {"pages": {"messages": name}}})
    assert column(path, "ENTRIES") == {"short": "3", "long": "-", "odd": "-"}
    assert column(path, "TITLE") == {"short": "a", "long": "a", "odd": "a"}


def test_a_title_costs_a_bounded_read(path, db, monkeypatch):
    db.create("late").extend([*range(20), user("too late")])
    db.create("large").extend([*["x" * 400_000] * 10, user("found")])
    db.create("graph", protocol=7101).pages["value/messages/1"] = [user("x" * 2_000_000)]
    decoded, decode = [], values.decode
    monkeypatch.setattr(values, "decode", lambda stored: decoded.append(len(stored)) or decode(stored))
    assert column(path, "TITLE") == {"late": "-", "large": "found", "graph": "-"}
    assert 800_000 < sum(decoded) < 2**20


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE entries SET value = '{' WHERE family = 1",
        "DELETE FROM entries WHERE family = 1",
        "DELETE FROM runs WHERE family = 1",
        "UPDATE runs SET parent = 'x' WHERE family = 1",
        "UPDATE runs SET parent = (key << 28) + 1 WHERE family = 1",
        "UPDATE branches SET tip = 'x' WHERE session_key = 1",
        "UPDATE sessions SET checksum = NULL, uid = x'ff00' WHERE key = 1; "
        "UPDATE entries SET value = x'ff' WHERE family = 1",
    ],
)
def test_a_damaged_log_does_not_fail_the_listing(path, db, damage):
    for id in "ab":
        db.create(id).append(user(f"about {id}"))
    for statement in damage.split(";"):
        by_hand(path, statement)
    assert column(path, "TITLE") == {"a": "-", "b": "about b"}


def test_empty_columns_are_left_out_and_so_is_a_scope_that_was_given(path, db):
    db.create("a", scope="shop")
    assert call(path, "list").rows[0] == ["ID", "UID", "SCOPE", "AGE", "IDLE"]
    assert call(path, "list", "--scope", "shop").rows[0] == ["ID", "UID", "AGE", "IDLE"]


def test_uids_that_start_alike_are_shown_until_they_differ(path, db):
    for id, start in {"a": "3548f20b00", "b": "3548f20b01", "c": "3548f20c"}.items():
        db.create(id)
        by_hand(path, "UPDATE sessions SET checksum = NULL, uid = ? WHERE id = ?", start.ljust(32, "f"), id)
    assert column(path, "UID") == {"a": "@3548f20b00", "b": "@3548f20b01", "c": "@3548f20c"}


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
@pytest.mark.parametrize("width", [60, 80, 120])
def test_it_fills_the_terminal_and_no_more(path, db, width, encoding):
    db.create(scope="/home/someone/" + "deep/" * 30 + "shop").append(user("トマトの種はいつ蒔く\x1b[2J" * 20))
    db.create("i" * 300, owner=os.getpid(), labels={"title": "[red]t" * 100, "user": "u" * 100})
    with db.claim("i" * 300):
        lines = plain_lines(on_terminal(path, "list", width=width, encoding=encoding))
    assert max(map(cell_len, lines[:3])) == width
    assert {"ID", "UID", "IDLE", "TITLE"} <= set(lines[0].split())
    assert ("shop" in lines[2]) == ("SCOPE" in lines[0])
    assert "[red]t[red]t" in lines[1]
    assert all(heading in lines[0] + lines[-1] for heading in call(path, "list").rows[0])


def test_a_usual_listing_keeps_its_scope_count_and_title_in_80_columns(path, db):
    db.create(scope="/home/someone/projects/shop").append(user("Why does the checkout test fail on Mondays?"))
    heading, row = plain_lines(on_terminal(path, "list", width=80))
    assert heading.split() == ["ID", "UID", "SCOPE", "ENTRIES", "AGE", "IDLE", "TITLE"]
    assert re.search("…[a-z]*/shop .* Why does the checkout", row)


def test_a_title_gets_room_before_a_uuid_but_not_before_a_chosen_id(path, db):
    db.create().append(user("word " * 100))
    assert len(plain_lines(on_terminal(path, "list", width=120))[1].split()[0]) == 10
    db.create("fix-the-login-redirect")
    assert "fix-the-login-redirect" in on_terminal(path, "list", width=120)


@pytest.mark.posix_only("Windows makes links only with a privilege")
def test_a_scope_with_no_sessions_gets_a_hint_if_its_real_path_has_some(path, db, tmp_path, monkeypatch):
    (real := tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to(real)
    db.create("a", scope=real)
    monkeypatch.chdir(real), monkeypatch.setenv("HOME", str(tmp_path))
    for scope in (".", f"{real}/", tmp_path / "link", "~/real"):
        assert f"pass --scope '{real}'" in call(path, "list", "--scope", scope).error(0)
    db.create("b", scope=".")
    for filters in (["--scope", ""], ["--scope", "other"], ["--scope", ".", "--label", "none"]):
        assert call(path, "list", *filters).rows == [["ID", "UID"]]
    assert call(path, "list", "--scope", f"{real}/", "--json").json == []
