"""Groups, filters and the tally's upkeep, through the library and the command."""

import asyncio
import csv
import io
import time
from datetime import UTC, date, datetime

import pytest

from sessiondb import InvalidInputError, Policy, aio, formats
from sessiondb.usage import prices, tally
from tests.support import by_hand, bytes_on_disk
from tests.support.cli import call
from tests.support.usage import numbers, reply, transcript

pytestmark = pytest.mark.every_engine

CLAUDE = {"tool": "claude-code"}


@pytest.fixture(autouse=True)
def no_prices(monkeypatch):
    monkeypatch.setattr(prices, "edition", lambda: None)


def chat(db, id, *replies, scope="", **labels):
    session = db.create(id, scope=scope, labels=CLAUDE | labels)
    session.extend(map(reply, replies))
    return session


def calls(db, by="session", **options):
    return {row.group[by][1] if by == "session" else row.group[by]: row.calls for row in db.usage(by=by, **options)}


def test_rewound_turns_count_until_they_are_trimmed_and_a_forks_only_once(db):
    session = chat(db, "a", 1, 2, 3)
    session.set_branch("main", next(session.entries()).id)
    with session.fork("b") as fork:
        fork.append(reply(4))
    assert (calls(db), session.usage()[0].calls, fork.usage()[0].calls) == ({"a": 3, "b": 1}, 3, 1)
    session.trim()
    assert calls(db) == {"a": 1, "b": 3}
    session.delete()
    assert calls(db) == {"b": 4}
    db.delete("b")
    assert db.usage() == []


def test_a_filter_gives_no_tenant_the_calls_of_another(db):
    chat(db, "a", 1, 2, tenant="x"), chat(db, "copy", 1, 2, 3, scope="s", tenant="y"), chat(db, "c", 4)
    assert calls(db, labels={"tenant": "y"}) == calls(db, scope="s") == {"copy": 1}
    assert calls(db, "label:tenant") == {"x": 2, "y": 1, None: 1}
    db.get("c").label({"tenant": "x"})
    db.move("copy", scope="s", to_id="moved")
    assert (calls(db, "label:tenant"), calls(db, scope="s")) == ({"x": 3, "y": 1}, {"moved": 1})


@pytest.mark.posix_only("the time zone cannot be set")
def test_days_are_local_and_times_are_those_of_the_calls(db, tmp_path, monkeypatch, request):
    times = ["2026-03-02T18:14:59.000Z", "2026-03-02T18:15:00.000Z", "2026-03-05T00:00:00.000Z"]
    formats.import_files(db, transcript(tmp_path, "a", [reply(n, time=when) for n, when in enumerate(times)]))
    request.addfinalizer(time.tzset)
    with monkeypatch.context() as patch:
        for zone, days in (("UTC0", {2: 2, 5: 1}), ("NPT-5:45", {2: 1, 3: 1, 5: 1})):
            patch.setenv("TZ", zone)
            time.tzset()
            assert calls(db, "day") == {date(2026, 3, day): count for day, count in days.items()}
    window = {"since": datetime(2026, 3, 2, 18, 15, tzinfo=UTC), "until": datetime(2026, 3, 5, tzinfo=UTC)}
    [row] = db.usage(by=["tool", "directory"], **window)
    assert (row.group, row.calls, row.cost) == ({"tool": "claude-code", "directory": "/src/garden"}, 1, None)


def test_only_what_was_written_is_read_again(db, connect, monkeypatch):
    for id in "abc":
        chat(db, id, id)
    db.usage()
    read, count = [], tally.count_family
    monkeypatch.setattr(tally, "count_family", lambda tx, index, key: (read.append(key), count(tx, index, key))[1])
    assert calls(connect(readonly=True)) == calls(db) == {"a": 1, "b": 1, "c": 1} and not read
    db.get("b").append(reply(9))
    assert calls(db) == {"a": 1, "b": 2, "c": 1} and len(read) == 1


def test_it_is_never_stale_where_the_tally_cannot_be_written(db, connect):
    session = chat(db, "a", 1)
    db.usage()
    session.append(reply(2))
    assert calls(connect(readonly=True)) == {"a": 2}
    with pytest.raises(KeyError), db.transaction():
        session.append(reply(3))
        assert calls(db) == {"a": 3}
        raise KeyError
    assert calls(db) == {"a": 2}
    chat(memory := connect(":memory:"), "m", 1)
    assert calls(memory) == {"m": 1}


def test_many_sessions_in_many_steps(db, monkeypatch):
    monkeypatch.setattr(tally, "BYTES_PER_STEP", 10_000)
    monkeypatch.setattr("sessiondb.rows.usage._SESSIONS_PER_QUERY", 7)
    with db.transaction():
        for number in range(140):
            chat(db, str(number), number, number + 1)
    assert numbers(*db.usage())[0] == 141
    db.delete("139"), db.delete("7")
    assert numbers(*db.usage())[0] == 140


def test_a_redacted_model_is_in_no_byte(db, path):
    db.create("a", labels=CLAUDE).append(reply(1, model="ft:tulip"))
    db.usage()
    db.redact(Policy(redact={"name": "tulip"}))
    db.prune()
    assert b"tulip" not in bytes_on_disk(path.parent)
    assert calls(db, "model") == {"ft:[REDACTED:name]": 1}


def test_damage_is_said(db, target, caplog):
    chat(db, "a", 1, 2, 3)
    by_hand(target, "UPDATE entries SET value = replace(value, 'msg_2', 'msg_9')")
    assert calls(db) == {"a": 2} and "'a' may be too low" in caplog.text
    assert "damage in session 'a'" in call(target, "usage").error(1)


@pytest.mark.parametrize("by", ["week", "label:", 5, [None], ["day", "label:\0"]])
def test_an_unknown_group_is_refused(db, by):
    with pytest.raises(InvalidInputError):
        db.usage(by=by)


def test_asyncio(db):
    async def both():
        store = aio.Store(db)
        return await store.usage(by="tool"), await (await store.get("a")).usage(by="tool")

    chat(db, "a", 1)
    assert asyncio.run(both()) == (db.usage(by="tool"),) * 2


def test_the_table_has_a_bar_a_total_and_says_what_it_leaves_out(db, target):
    chat(db, "a", 1, 2, 3, 4), chat(db, "b", 5, aside="review"), db.create("plain").append("hello")
    assert [" ".join(row) for row in call(target, "usage", "--by", "session").rows] == [
        "SESSION CALLS INPUT CACHE READ CACHE WRITE OUTPUT BY TOKENS",
        "a 4 40 2,400 120 200 " + "█" * 20,
        "b 1 10 600 30 50 " + "█" * 5,
        "total 5 50 3,000 150 250",
        "For costs, install the extra `prices`.",
        "No usage is recorded in 1 session (no known tool: 1).",
    ]
    assert call(target, "usage", "--parent", "a").out == "No calls.\n"
    assert "#####" in call(target, "usage", encoding="ascii").out
    assert call(target, "usage", "--tool", "codex").out == "No calls.\n"
    assert call(target, "usage", "--until", "2020-01-01", "--json").json == []
    assert "choose day, model" in call(target, "usage", "--by", "week").error(2)


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@A1", " =1", "\t=1", "a;=1", 'a,"=1', "a\n=1"])
def test_a_cell_of_users_text_is_never_a_formula(db, target, text):
    db.create("a", labels=CLAUDE).append(reply(1, model=text))
    printed = call(target, "usage", "--csv", "--by", "model", "--by", "session").out
    [heading, row] = csv.reader(io.StringIO(printed))
    assert dict(zip(heading, row, strict=True)).items() >= {"session": "a", "output": "50", "cost": ""}.items()
    for separator in ",;":
        cells = [cell for row in csv.reader(io.StringIO(printed), delimiter=separator) for cell in row]
        assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]


def test_show_gives_a_sessions_totals_unless_that_would_take_long(db, target, monkeypatch):
    chat(db, "a", 1, 2)
    said = "2 calls; tokens: 20 input, 1,200 cache read, 60 cache write, 100 output"
    assert said in " ".join(call(target, "show", "a").out.split())
    assert call(target, "show", "a", "--json").json["usage"]["output"] == 100
    monkeypatch.setattr("sessiondb.cli.shown._MOST_COUNTED", 1)
    assert "not counted" in call(target, "show", "a").out and "2 calls" in call(target, "show", "a", "--full").out


def test_a_policy_applies_to_what_the_command_prints(db, target, tmp_path):
    (policy := tmp_path / "policy.toml").write_text("[redact]\nname = 'tulip'\n")
    db.create("tulip", labels=CLAUDE | {"tenant": "tulip"}).append(reply(1, model="tulip"))
    printed = call(target, "usage", "--policy", policy, "--by", "session", "--by", "label:tenant", "--by", "model").out
    assert "tulip" not in printed and printed.count("[REDACTED:name]") == 3
