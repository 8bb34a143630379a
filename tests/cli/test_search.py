"""`search`: what it prints, and how it opens the store."""

import json
import os
import re
from datetime import datetime

import pytest
from rich.cells import cell_len

from tests.support import by_hand, need
from tests.support.cli import call, spawn
from tests.support.terminal import on_terminal, plain_lines


def chat(db, id, *texts, **options):
    session = db.create(id, **options)
    session.extend({"role": "user", "content": text} for text in texts)
    return session


def found(path, *arguments):
    return sorted(hit["id"] for hit in call(path, "search", "--json", *arguments).json)


@pytest.mark.every_engine
def test_a_result_has_the_uid_that_show_takes_a_title_an_age_and_a_snippet(path, connect, clock):
    clock.now -= 3 * 86_400 + 60
    session = chat(connect(clock=clock), "a", "Which tomato?", "A plum,\nplease.", scope="shop")
    uid = f"@{session.uid[:8]}"
    *result, opening = call(path, "search", "PLUM").out.splitlines()
    assert (result, uid in opening) == ([f"{uid}  Which tomato?  3d ago  shop", "    A plum, please."], True)
    assert call(path, "show", uid, "--json").json["id"] == "a"
    (hit,) = call(path, "search", "plum", "--json").json
    assert datetime.fromisoformat(hit.pop("updated_at")) == session.updated_at
    assert hit == {
        "scope": "shop",
        "id": "a",
        "entry": session.branches()["main"],
        "page": None,
        "snippet": "A plum, please.",
        "complete": True,
        "uid": session.uid,
        "title": "Which tomato?",
    }


def test_a_result_says_if_it_lacks_some_words_and_exact_leaves_it_out(path, db):
    chat(db, "both", "plums", "are ripe"), chat(db, "one", "a plum")
    lines = call(path, "search", "is the plum ripe?").out.splitlines()
    assert [at for at, line in enumerate(lines) if "(lacks some of the words)" in line] == [5]
    assert [hit["complete"] for hit in call(path, "search", "plum", "ripe", "--json").json] == [True, False]
    assert call(path, "search", "--exact", "plum", "ripe", "--json").json == []
    assert [hit["id"] for hit in call(path, "search", "--exact", "plum", "--json").json] == ["one"]


def test_arguments_are_words_and_a_phrase_needs_its_own_quotes(path, db):
    chat(db, "phrase", "the database migration"), chat(db, "apart", "migration of the database"), chat(db, "one", "the")
    assert found(path, "database migration") == found(path, "database", "migrat*") == ["apart", "phrase"]
    assert found(path, '"database migration"') == ["phrase"]


def test_scope_label_and_limit_narrow_it(path, db):
    chat(db, "a", "plum", scope="s"), chat(db, "b", "plum", labels={"user": "u1"}), chat(db, "c", "plum")
    assert found(path, "plum", "--scope", "s") == ["a"]
    assert found(path, "plum", "--label", "user") == found(path, "plum", "--label", "user=u1") == ["b"]
    assert len(found(path, "plum", "--limit", 2)) == 2


def test_finding_nothing_is_no_failure(path, db, tmp_path):
    chat(db, "a", "plum", scope=tmp_path)
    assert call(path, "search", "pear") == call(path, "search", "?!") == call(path, "search", "") == (0, "", "")
    assert on_terminal(path, "search", "pear") == "Nothing found.\n"
    assert found(path, "pear") == []
    hint = call(path, "search", "plum", "--scope", f"{tmp_path}/").error(0)
    assert hint.replace('"', "'").endswith(f"pass --scope '{tmp_path}'")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [([], "WORDS"), (["x" * 2000], "longer"), (["a", "--limit", "9" * 30], "limit"), (["a", "--label", ""], "label")],
)
def test_a_wrong_command_line_is_refused_before_anything_is_indexed(path, db, arguments, cause):
    chat(db, "a", "plum")
    assert cause in call(path, "search", *arguments).error(2)
    assert not os.path.exists(f"{path}-search")


def test_a_terminal_gets_the_words_highlighted_and_no_stored_controls_or_markup(path, db):
    hostile = "\x1b[2J\x9b\u202e[red]:smile:[/] "
    chat(db, "a", f"{hostile}Café parseSeedLot", scope=hostile, labels={"title": hostile})
    shown = on_terminal(path, "search", "cafe", "seed", "parseSeedLot", width=200)
    assert re.findall(r"\x1b\[1;33m(.*?)\x1b", shown) == ["Café", "parseSeedLot"]
    for text in ("".join(plain_lines(shown)), call(path, "search", "cafe").out.replace("\n", "")):
        assert text.isprintable()
        assert text.count(r"\x1b[2J\x9b\u202e[red]:smile:[/]") == 3


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
@pytest.mark.parametrize("width", [80, 120])
def test_results_fit_the_terminal(path, db, width, encoding):
    chat(db, "a", "トマトの種はいつ蒔く" * 30 + " plum", scope="/long" * 40 + "/shop")
    # The last line is a command, which is not wrapped, so that it can be copied.
    heading, *snippet, _ = plain_lines(on_terminal(path, "search", "plum", width=width, encoding=encoding))
    assert width - 2 <= cell_len(heading) <= width and heading.endswith("/shop")
    assert max(map(cell_len, snippet)) <= width and snippet[-1].endswith("plum")


def test_it_builds_the_index_with_progress_on_a_terminal_only(path, db, monkeypatch):
    monkeypatch.setattr("sessiondb.cli.output._PROGRESS_DELAY", 0)
    monkeypatch.setattr("sessiondb.search.index.BYTES_PER_STEP", 1)
    monkeypatch.setenv("TERM", "xterm")
    for id in "abc":
        chat(db, id, "plum")
    assert re.search(r"Indexing sessions .*\d/3", call(path, "search", "plum", terminal=True).err)
    assert os.path.getsize(f"{path}-search") > 0
    assert call(path, "search", "plum", terminal=True).err == ""
    for id in "def":
        chat(db, id, "plum")
    assert len(found(path, "plum")) == 6


def test_it_neither_waits_for_a_writer_nor_prunes(path, db, crew, dead):
    chat(db, "a", "plum"), db.create("over", owner=dead)
    crew.ready("with connect().transaction(): say(); hear()")
    assert found(path, "plum") == ["a"]
    assert db.get("over", dead=True)


@pytest.mark.linux_only("it uses setpriv")
def test_it_scans_where_it_cannot_write(path, db):
    need("setpriv")
    chat(db, "a", "plum")
    before = sorted(path.parent.iterdir())
    for file in before:
        file.chmod(0o400)
    path.parent.chmod(0o500)
    try:
        bound_by_modes = ("setpriv", "--bounding-set=-dac_override") if os.geteuid() == 0 else ()
        outcome = spawn(path, "search", "plum", "--json", under=bound_by_modes)
    finally:
        for file in (path.parent, *before):
            file.chmod(0o700)
    assert (outcome.status, [hit["id"] for hit in json.loads(outcome.out)]) == (0, ["a"])
    assert outcome.err.count("so searches scan") == 1
    assert sorted(path.parent.iterdir()) == before


@pytest.mark.postgres_only
def test_it_works_for_a_role_that_may_only_read(db, postgres, target):
    chat(db, "a", "plum")
    role = target.partition("schema=")[2]  # which no other test has
    postgres.sql(f"CREATE ROLE {role} LOGIN PASSWORD 'reader' IN ROLE pg_read_all_data")
    outcome = spawn(re.sub("//[^@]*@", f"//{role}:reader@", target), "search", "plum", "--json")
    assert (outcome.status, [hit["id"] for hit in json.loads(outcome.out)]) == (0, ["a"])
    assert outcome.err.count("so searches scan") == 1


def test_a_session_with_damaged_data_and_times_is_still_a_result(path, db):
    chat(db, "a", "plum"), chat(db, "b", "plum")
    by_hand(path, "UPDATE session_data SET data = '{' WHERE session_key = 1")
    by_hand(path, "UPDATE sessions SET checksum = NULL, updated_at = 'noon' WHERE key = 1")
    outcome = spawn(path, "search", "plum")
    assert (outcome.status, outcome.out.count("    plum\n"), outcome.out.count("? ago")) == (0, 2, 1)
    assert "damaged" in outcome.err


def test_a_result_says_where_it_is_unless_that_is_main(path, db):
    session = chat(db, "a", "kale")
    session.set_branch("early", session.branches()["main"])
    session.append("leek", branch="side")
    session.pages["notes"] = "okra"
    last_lines = [call(path, "search", word).out.splitlines()[-2].strip() for word in ("kale", "leek", "okra")]
    assert last_lines == ["kale", "(on branch 'side')", "(in page 'notes')"]


def test_what_was_said_comes_before_labels(db):
    chat(db, "said", "Please review this code. " + "It is long. " * 500)
    for number in range(30):
        db.create(str(number), labels={"tool": "claude-code"})
    assert db.search("code")[0].id == "said"


def test_an_empty_answer_says_that_a_phrase_is_required(path, db):
    chat(db, "a", 'File "/srv/lots.py", line 12')
    assert "must be there as typed" in call(path, "search", 'File "/home/lots.py", line 12').err
    assert call(path, "search", "turnip", "swede").err == ""
