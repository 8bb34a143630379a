"""Choosing sessions by project, tool and time, and opening what a search found."""

import pickle
import shlex
from datetime import UTC, datetime, timedelta

import pytest

from sessiondb import ConflictError, InvalidInputError
from sessiondb.cli import listing, output
from tests.support.cli import call

SAID = {"role": "user", "content": "beans"}


def chosen(path, *options):
    listed = sorted(session["id"] for session in call(path, "list", "--json", *options).json)
    assert sorted(hit["id"] for hit in call(path, "search", "beans", "--json", *options).json) == listed
    return listed


def test_a_project_is_a_folder_and_all_in_it(db, path, tmp_path, monkeypatch):
    (app := tmp_path.resolve() / "app").mkdir()
    monkeypatch.chdir(app)
    db.create("scope", scope=app).append(SAID)
    for id, directory in {
        "in": app / "src",
        "beside": f"{app}2",
        "long": "\\\\?\\Q:\\demo",
        "short": "q:/Demo/a",
    }.items():
        db.create(id, labels={"directory": str(directory)}).append(SAID)
    assert chosen(path, "--project", ".") == ["in", "scope"]
    assert chosen(path, "--project", "Q:\\demo") == chosen(path, "--project", "\\\\?\\Q:\\demo\\") == ["long", "short"]


def test_a_tool_is_told_by_protocol_label_or_first_entries(db, path):
    event = SAID | {"id": "e", "author": "user", "timestamp": 0}
    db.create("protocol", protocol=7110, labels={"tool": "codex"}).append(event)
    db.create("label", labels={"tool": "codex"}).append(SAID)
    db.create("entries").append({"type": "user", "uuid": "u", "message": SAID})
    found = [chosen(path, "--tool", tool) for tool in ("adk", "codex", "claude-code", "openai-agents")]
    assert found == [["protocol"], ["label"], ["entries"], []]


def test_marked_transcripts_are_left_out_unless_asked_for(db, path):
    db.create("review", labels={"tool": "codex", "aside": "review"}).append(SAID)
    db.create("mine", labels={"aside": "my own label"}).append(SAID)
    assert (chosen(path), chosen(path, "--all")) == (["mine"], ["mine", "review"])
    assert (chosen(path, "--label", "aside=review"), len(db.list())) == (["review"], 2)


@pytest.mark.every_engine
def test_since_and_until_go_by_the_last_write(connect, path):
    now = datetime.now(UTC).replace(microsecond=0)
    then = now - timedelta(days=10)
    for id, time in ("old", then), ("new", now):
        (db := connect(clock=time.timestamp)).create(id).append(SAID)
    assert (
        [s.id for s in db.list(since=then, until=now)] == [hit.id for hit in db.search("beans", until=now)] == ["old"]
    )
    assert (chosen(path, "--since", "7d"), chosen(path, "--until", "7d")) == (["new"], ["old"])
    day = then.astimezone().date()
    assert chosen(path, "--since", day, "--until", day) == ["old"]
    for wrong in ("7", "soon", "2026-13-01", "9999999999d", "9999-12-31", ""):
        assert "such as 7d" in call(path, "list", "--until", wrong).error(2)
    with pytest.raises(InvalidInputError, match="time zone"):
        db.list(since=now.replace(tzinfo=None))


def test_show_takes_an_id_that_only_one_session_has(db, path):
    db.create("chat", scope="a")
    assert call(path, "show", "chat", "--json").json["scope"] == "a"
    assert call(path, "show", "chat", "--scope", "").status == 3
    db.create("chat", scope="b")
    assert "'a', 'b'" in call(path, "show", "chat").error(3)


@pytest.mark.posix_only("it splits the command as a POSIX shell does")
def test_search_prints_the_command_that_opens_its_hit(db, path):
    session = db.create("chat", scope="a")
    session.extend(({"role": "user", "content": f"turn {n}."} for n in range(50)), branch="side")
    session.append({"role": "user", "content": "row\n" * 99 + "quince"}, branch="side", id="-an id")
    session.extend(({"role": "user", "content": f"turn {n}."} for n in range(50, 99)), branch="side")
    _, *opening = shlex.split(call(path, "search", "quince").out.splitlines()[-1])
    shown = call(None, *opening, "--last", 5).out
    assert [n for n in range(99) if f"turn {n}." in shown] == [48, 49, 50, 51]
    assert ("quince" in shown, "Left out: 48 earlier entries and 47 later entries" in shown) == (True, True)
    fields = call(None, *opening, "--last", 1, "--json").json
    assert [m["entry"] for m in fields["messages"]] == [entry["id"] for entry in fields["entries"]] == ["-an id"]
    assert "has an entry 'none'" in call(path, "show", "chat", "--around", "none").error(3)


@pytest.mark.every_engine
@pytest.mark.parametrize("terminal", [False, True])
def test_a_long_list_is_printed_as_it_is_read_and_loses_nothing(db, path, monkeypatch, terminal):
    monkeypatch.setattr(listing, "_BATCH", 3)
    ids = [db.create(f"s{n}", labels={} if n else {"title": "Oldest"}).id for n in range(10)][::-1]
    assert [s["id"] for s in call(path, "list", "--json", "--limit", 7).json] == ids[:7]
    say = output.say_styled

    def say_and_write(*line, **more):
        db.get("s0").label({"title": "New"})
        db.get("s1").append(SAID)
        say(*line, **more)

    monkeypatch.setattr(output, "say_styled", say_and_write)
    rows = call(path, "list", terminal=terminal).rows[1:11]
    assert ([row[0] for row in rows], rows[-1][-1]) == (ids, "New")


def test_a_conflict_says_what_was_expected_and_found(db):
    session, other = db.create("chat"), db.get("chat")
    tip, page = session.append(1).id, session.pages.put("p", 1)
    session.update({"a": 1})
    writes = {
        (None, tip): lambda: other.append(2, if_tip=None),
        (99, page.revision): lambda: other.pages.put("p", 2, if_revision=99),
        (other.revision, session.revision): lambda: other.replace({}),
    }
    for pair, write in writes.items():
        with pytest.raises(ConflictError) as caught:
            write()
        error = pickle.loads(pickle.dumps(caught.value))
        assert (error.expected, error.found) == pair
