"""list, show, claims and stats, and which store a command uses."""

import base64
import dataclasses
import json
import os
import re
from datetime import datetime

import pytest

import sessiondb
from sessiondb import ProcessId
from tests.support import by_hand, bytes_on_disk
from tests.support.cli import COMMAND, call

HOSTILE = "\x1b]0;title\x07\x9b31m\u202e\u2066\r\n\x7f\u2028"
READERS = [
    *(["list"], ["show", "a"], ["show", "a", "--tree"], ["claims"], ["stats"], ["check"], ["prune", "--dry-run"]),
    *(["backup", "copy.db"], ["dump"], ["export", "a", "--format", "json"]),
]


def listed(path, *options):
    return [session["id"] for session in call(path, "list", "--json", *options).json]


def test_list_shows_owner_liveness_holder_and_age(path, connect, clock):
    db, pid = connect(clock=clock), str(os.getpid())
    clock.now -= 3 * 86_400
    old = db.create("old", scope="shop")
    clock.now += 3 * 86_400 - 7200
    old.pages["p"] = 1
    owned = db.create("owned", owner=os.getpid())
    with db.claim("old", scope="shop"):
        assert call(path, "list").rows == [
            ["ID", "UID", "SCOPE", "OWNER", "LIVENESS", "HOLDER", "AGE", "IDLE"],
            ["owned", f"@{owned.uid[:8]}", "-", pid, "alive", "-", "2h", "2h"],
            ["old", f"@{old.uid[:8]}", "shop", "-", "-", pid, "3d", "2h"],
        ]


def test_list_json_has_the_fields_of_the_api(path, db):
    session = db.create("a", scope="s", data={"n": 2**70}, owner=os.getpid(), parent="p", protocol=4)
    (found,) = call(path, "list", "--json").json
    assert datetime.fromisoformat(found.pop("created_at")) == session.created_at
    assert datetime.fromisoformat(found.pop("updated_at")) == session.updated_at
    assert found == {
        **{
            field: getattr(session, field) for field in ("id", "scope", "uid", "data", "revision", "parent", "protocol")
        },
        "owner": dataclasses.asdict(ProcessId.current()),
        "liveness": "alive",
        "labels": {},
    }


def test_list_filters_by_literal_scope_limit_and_death(path, db, dead):
    for id, scope in [("empty", ""), ("dot", "."), ("here", os.getcwd())]:
        db.create(id, scope=scope)
    db.create("gone", owner=dead)
    assert listed(path) == ["here", "dot", "empty"]
    assert listed(path, "--scope", ".") == ["dot"]
    assert listed(path, "--scope", "") == ["empty"]
    assert listed(path, "--scope", "other") == []
    assert listed(path, "--limit", 2) == ["here", "dot"]
    assert listed(path, "--dead", "--limit", 1) == ["gone"]


def test_show_gives_a_dead_owners_session_with_its_pages(path, db, dead):
    db.create("a", data={"k": "é"}, owner=dead).pages.update(raw=b"\xff\0", text="/wA=")
    shown = call(path, "show", "a", "--json").json
    assert (shown["liveness"], shown["data"], shown["claim"]) == ("dead", {"k": "é"}, None)
    assert shown["pages"] == [
        {"name": "raw", "value": base64.b64encode(b"\xff\0").decode(), "revision": 2, "encoding": "base64"},
        {"name": "text", "value": "/wA=", "revision": 2, "encoding": "json"},
    ]
    rows = call(path, "show", "a").rows
    assert all(row in rows for row in (["liveness", "dead"], ["data", '{"k":', '"é"}'], ["text", "2", '"/wA="']))


def test_show_finds_a_damaged_session_behind_many_newer_ones(path, db, dead):
    with db.transaction():
        db.create("first", owner=dead)
        for number in range(1100):
            db.create(str(number))
    by_hand(path, "UPDATE session_data SET data = '{' WHERE session_key = 1")
    shown = call(path, "show", "first", "--json")
    assert "damage in session 'first'" in shown.error(1)
    assert json.loads(shown.out)["id"] == "first"


@pytest.mark.parametrize("command", ["show", "delete", "fork"])
def test_an_id_in_other_scopes_is_not_guessed_but_they_are_named(path, db, command):
    db.create("a", scope="one"), db.create("a", scope="two"), db.create("b", scope="three")
    assert "scope 'one', 'two', so" in call(path, command, "a").error(3)
    assert "no session 'c'" in call(path, command, "c").error(3)
    assert len(db.list()) == 3


def test_claims_shows_living_and_dead_holders(path, db, crew):
    killed = crew.ready("claim = connect().claim('lost', scope='s'); say(); hear()")
    killed.kill()
    with db.open("held", create=True, lease=7000):
        table = [row[:4] + row[5:] for row in call(path, "claims").rows[1:]]
        assert table == [
            ["held", "-", str(os.getpid()), "alive", "in", "1h"],
            ["lost", "s", str(killed.pid), "dead", "-"],
        ]
        assert call(path, "show", "held", "--json").json["claim"]["holder"]["pid"] == os.getpid()
        (claim,) = call(path, "claims", "--scope", "s", "--json").json
    assert tuple(claim) == sessiondb.ClaimRecord._fields
    assert (claim["holder"], claim["liveness"]) == (dataclasses.asdict(killed.id), "dead")


def test_stats_are_those_of_the_api(path, db):
    db.create("a").pages["p"] = 1
    assert call(path, "stats", "--json").json == db.stats()._asdict()
    assert ["pages", "1"] in call(path, "stats").rows


def test_db_is_taken_from_either_side_of_the_command_before_the_environment(path, db, connect, tmp_path, monkeypatch):
    db.create("named")
    connect(tmp_path / "other.db").create("inherited")
    monkeypatch.setenv("SESSIONDB", str(tmp_path / "other.db"))
    assert listed(path) == listed(None, "--db", path) == listed(tmp_path / "other.db", "--db", path) == ["named"]
    assert listed(None) == ["inherited"]
    assert "empty" in call(None, "list", "--db", "").error(2)  # as from an unset shell variable


@pytest.mark.parametrize(
    "command", [*READERS, ["search", "a"], ["delete", "a"], ["fork", "a"], ["prune"], ["migrate"]], ids=" ".join
)
def test_a_mistyped_path_creates_nothing(path, tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "no store at" in call(path, *command).error(3)
    assert list(tmp_path.iterdir()) == []


def test_reading_changes_no_byte_and_waits_for_no_writer(path, db, dead, crew, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    db.create("a", owner=dead)
    crew.ready("with connect().transaction(): say(); hear()")
    files = path, path.with_name(path.name + "-wal")
    before = bytes_on_disk(*files)
    assert [call(path, *command).status for command in READERS] == [0] * len(READERS)
    assert bytes_on_disk(*files) == before


@pytest.mark.parametrize("form", [[], ["--json"]], ids=["table", "json"])
def test_stored_text_cannot_send_control_sequences(path, db, dead, form):
    session = db.create(HOSTILE, scope=HOSTILE, parent=HOSTILE, data={HOSTILE: "\ud800\0"})
    session.pages[HOSTILE] = HOSTILE + "\udc9b"
    session.append(HOSTILE, id=HOSTILE, kind=HOSTILE, branch=HOSTILE)
    db.create("dead" + HOSTILE, owner=dead)
    show = ["show", HOSTILE, "--scope", HOSTILE]
    shows = (show, show[:2], [*show, "--tree"], [*show, "--branch", HOSTILE], [*show, "--branch", "other"])
    with db.claim(HOSTILE):
        for command in (["list"], ["claims"], ["prune"], *shows):
            outcome = call(path, *command, *form)
            assert "202e" in outcome.out + outcome.err
            assert re.fullmatch(r"[ -~\n]*", outcome.out + outcome.err)
    assert call(path, "list", "--json").json[0]["data"] == session.data


@pytest.mark.posix_only("Windows has no pseudo-terminals")
def test_a_terminal_gets_colour_but_no_markup_emoji_or_stored_controls(path, db, crew):
    id = "[blink]:smile:[/]" + "x" * 100
    db.create(id + "\x1b[5m", owner=os.getpid())
    screen, terminal = os.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb"):
        redirect = ("sh", "-c", f'exec "$@" > {os.ttyname(terminal)}', "sh")
        environment = {"PATH": os.environ["PATH"], "TERM": "xterm", "COLUMNS": "200"}
        crew.command([*redirect, *COMMAND, "--db", path, "list"], env=environment).finish()
        _, row = shown.readline(), shown.readline().decode()
    assert row.startswith(id + r"\x1b[5m ")
    assert "\x1b[32malive" in row


def test_piped_output_keeps_long_ids_whole_and_on_one_line(path, db, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    uid = db.create("i" * 512, scope="s" * 2000).uid
    assert call(path, "list").rows[1][:3] == ["i" * 512, f"@{uid[:8]}", "s" * 2000]


def test_a_terminal_that_is_not_utf8_gets_escapes_in_aligned_columns(path, db):
    db.create("é日本", scope="here")
    heading, row = call(path, "list", encoding="latin-1").out.splitlines()
    assert row.startswith(r"é\u65e5\u672c ")
    assert row.index("here") == heading.index("SCOPE")


@pytest.mark.parametrize(
    ("damage", "field"),
    [
        ("UPDATE session_data SET data = '{' WHERE session_key = 2", "data"),
        ("UPDATE sessions SET updated_at = 'noon' WHERE key = 2", "updated_at"),
    ],
)
def test_one_damaged_session_does_not_hide_the_others(path, db, damage, field):
    for id in "abc":
        db.create(id)
    by_hand(path, damage)
    table, as_json, shown = call(path, "list"), call(path, "list", "--json"), call(path, "show", "b")
    assert all("damage in session 'b';" in outcome.error(1) for outcome in (table, as_json, shown))
    assert [line.split()[0] for line in table.out.splitlines()] == ["ID", "c", "b", "a"]
    assert [session[field] is None for session in json.loads(as_json.out)] == [False, True, False]
    assert "uid" in shown.out


@pytest.mark.parametrize("damage", ["value = '{'", "name = CAST(x'61ff' AS TEXT)"])
def test_one_damaged_page_does_not_hide_the_others(path, db, damage):
    db.create("s").pages.update(a=1, b=2)
    by_hand(path, f"UPDATE pages SET {damage} WHERE name = 'a'")
    shown = call(path, "show", "s", "--json")
    assert "damage in page 'a" in shown.error(1)
    assert [(page["value"], page["encoding"]) for page in json.loads(shown.out)["pages"]] == [(None, None), (2, "json")]


def test_a_damaged_claim_does_not_hide_the_sessions(path, db):
    with db.open("a", create=True):
        by_hand(path, "UPDATE claims SET claimed_at = 'noon'")
        tables = call(path, "list"), call(path, "claims")
    for table in tables:
        assert "damage in a claim" in table.error(1)
        assert table.out.splitlines()[1].startswith("a ")
