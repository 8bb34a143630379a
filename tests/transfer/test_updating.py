"""Importing a source whose session is stored already."""

import json
import os
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sessiondb
from sessiondb import Policy, formats, toolbox
from sessiondb.formats import import_files
from tests.support import by_hand, bytes_on_disk, said
from tests.support.cli import call
from tests.support.transcripts import DIRECTORY, PROJECT, claude_id, codex_id, prompt, write_lines

ID, TIME = claude_id("a"), "2026-10-01T09:00:00.000Z"


def claude_code(folder, texts):
    lines = [prompt(text, minute) for minute, text in enumerate(texts)]
    return write_lines(folder / PROJECT / f"{ID}.jsonl", lines)


def codex(folder, texts):
    lines = [{"timestamp": TIME, "type": "session_meta", "payload": {"id": codex_id(1), "cwd": DIRECTORY}}]
    for minute, text in enumerate(texts):
        event = {"type": "user_message", "message": text}
        lines.append({"timestamp": prompt(text, minute)["timestamp"], "type": "event_msg", "payload": event})
    return write_lines(folder / f"rollout-2026-10-01T09-00-00-{codex_id(1)}.jsonl", lines)


def pi_lines(texts):
    yield {"type": "session", "version": 3, "id": "s", "timestamp": TIME, "cwd": DIRECTORY}
    for n, text in enumerate(texts):
        links = {"id": f"e{n}", "parentId": f"e{n - 1}" if n else None}
        yield {"type": "message", **links, **{key: prompt(text, n)[key] for key in ("timestamp", "message")}}


def pi(folder, texts):
    return write_lines(folder / "s.jsonl", pi_lines(texts))


def dump(folder, texts):
    now = datetime.fromisoformat(TIME).timestamp()
    with sessiondb.connect(":memory:", clock=lambda: now) as db:
        session = db.create("s")
        for n, text in enumerate(texts):
            now = datetime(2026, 10, 1, 9, n, tzinfo=UTC).timestamp()
            session.append(prompt(text)["message"], id=f"e{n}")
        formats.dump(db, folder / "dump.jsonl", overwrite=True)
    return folder / "dump.jsonl"


@pytest.fixture(params=[claude_code, codex, pi, dump])
def source(request, tmp_path):
    """Writes a file with these prompts."""
    (tmp_path / "source").mkdir()
    return lambda *texts: request.param(tmp_path / "source", texts)


@pytest.fixture
def rules(tmp_path):
    (file := tmp_path / "rules.toml").write_text("[redact]\nkey = '(hunter2){2}'\n")
    return file


def prompts(session, branch):
    """Those that are stored, also any that `messages()` would take for a repeat."""
    view = toolbox.named(session.labels.get("tool", "")).view
    return [text for value in said(session.entries(branch)) if (text := view.read(value).prompt)]


def turns(db):
    [session] = db.list()
    return {name: prompts(session, name) for name in session.branches()}


def warning(report):
    [problem] = report.warnings
    assert report.errors == []
    return problem.cause


@pytest.mark.parametrize("update", [False, True])
def test_the_same_source_again_is_no_news(db, source, update):
    import_files(db, source("a", "b"))
    for file in (source("a", "b"), source("a", "b").parent):
        report = import_files(db, file, update=update)
        assert (report.imported, len(report.existing), report.warnings, report.errors) == ([], 1, [], [])


@pytest.mark.parametrize("texts", ["abc", "ax"])
def test_without_update_a_source_that_differs_is_a_warning(db, source, texts):
    import_files(db, source("a", "b"))
    assert "the source differs from the stored session" in warning(import_files(db, source(*texts)))
    assert turns(db) == {"main": ["a", "b"]}


@pytest.mark.parametrize("write", [claude_code, codex, pi])
def test_without_update_a_source_that_has_shrunk_is_a_warning(db, tmp_path, write):
    import_files(db, write(tmp_path, "ab"))
    assert "has all of its turns and more" in warning(import_files(db, write(tmp_path, "a")))


@pytest.mark.every_engine
def test_new_turns_are_appended_with_their_times(db, source):
    import_files(db, source("a"))
    [before] = db.list()
    report = import_files(db, source("a", "b", "c"), update=True)
    [after] = db.list()
    assert (report.updated, report.warnings, turns(db)) == ([(after.scope, after.id)], [], {"main": ["a", "b", "c"]})
    assert (after.uid, after.updated_at) == (before.uid, datetime(2026, 10, 1, 9, 2, tzinfo=UTC))
    assert db.check() == []


@pytest.mark.every_engine
@pytest.mark.parametrize("write", [claude_code, codex, pi])
def test_a_rewritten_file_becomes_main_and_its_earlier_form_stays(db, tmp_path, write):
    import_files(db, write(tmp_path, "ab"))
    assert "its earlier form is on 'main~2'" in warning(import_files(db, write(tmp_path, "ax"), update=True))
    assert import_files(db, write(tmp_path, "axy"), update=True).warnings == []
    assert turns(db) == {"main": ["a", "x", "y"], "main~2": ["a", "b"]}
    import_files(db, write(tmp_path, "abc"), update=True)
    assert (turns(db), db.check()) == ({"main": ["a", "b", "c"], "main~2": ["a", "x", "y"]}, [])


@pytest.mark.every_engine
@pytest.mark.parametrize("write", [claude_code, codex, pi, dump])
def test_an_older_copy_or_a_dump_that_has_diverged_goes_beside_main(db, tmp_path, write):
    def older(texts):
        os.utime(file := write(tmp_path, texts), (1, 1))
        return import_files(db, file, update=True)

    import_files(db, write(tmp_path, "ab"))
    assert "diverged" in warning(older("ax"))
    assert older("axy").warnings == []
    import_files(db, write(tmp_path, "abc"), update=True)
    assert (turns(db), db.check()) == ({"main": ["a", "b", "c"], "main~2": ["a", "x", "y"]}, [])


def test_a_source_that_has_shrunk_or_gone_removes_nothing(db, source):
    import_files(db, source("a", "b"))
    file = source("a")
    assert import_files(db, file, update=True).imported == []
    file.unlink()
    import_files(db, file.parent, update=True)
    assert turns(db) == {"main": ["a", "b"]}


def test_what_was_redacted_does_not_come_back(db, path, source, rules):
    import_files(db, source("the key is hunter2hunter2"))
    db.redact(Policy.from_file(rules))
    db.prune(scrub=True)
    report = import_files(db, source("the key is hunter2hunter2", "again hunter2hunter2"), update=True)
    assert (report.warnings, turns(db)) == ([], {"main": ["the key is [REDACTED:key]", "again [REDACTED:key]"]})
    import_files(db, source("so hunter2hunter2"), update=True)
    assert ["so [REDACTED:key]"] in turns(db).values()
    db.close()
    assert b"hunter2" not in bytes_on_disk(path.parent)


def test_a_rewrite_does_not_bring_back_what_the_policy_of_an_earlier_import_kept_out(connect, source):
    import_files(connect(policy=Policy(redact={"key": "hunter2"})), source("a", "the key is hunter2"))
    report = import_files(db := connect(), source("x", "the key is hunter2"), update=True)
    assert "could bring back what was redacted" in warning(report)
    assert turns(db) == {"main": ["a", "the key is [REDACTED:key]"]}


def test_a_claimed_session_is_reported_and_left(connect, db, source):
    [(scope, id)] = import_files(db, source("a")).imported
    file = source("a", "b")
    with connect().claim(id, scope=scope):
        assert "it is claimed by process" in warning(import_files(db, file, update=True))
        assert turns(db) == {"main": ["a"]}
    import_files(db, file, update=True)
    assert turns(db) == {"main": ["a", "b"]}


def test_a_line_that_was_being_written_is_taken_next_time(db, tmp_path):
    file = claude_code(tmp_path, "ab")
    file.write_bytes((whole := file.read_bytes())[:-9])
    assert "unfinished" in warning(import_files(db, file, update=True))
    file.write_bytes(whole)
    assert (import_files(db, file, update=True).warnings, turns(db)) == ([], {"main": ["a", "b"]})


def test_a_title_follows_the_source_until_someone_changes_it(db, tmp_path):
    def rename(title):
        write_lines(file, [{"type": "custom-title", "customTitle": title, "sessionId": ID}], "a")
        import_files(db, file, update=True)
        return db.get(ID, scope=PROJECT).labels["title"]

    import_files(db, file := claude_code(tmp_path, "a"))
    assert rename("Beans") == "Beans"
    db.get(ID, scope=PROJECT).label({"title": "Mine"})
    assert rename("Peas") == "Mine"


@settings(max_examples=40)
@given(st.sampled_from([claude_code, codex, pi]), st.lists(st.text("abc", min_size=1, max_size=4), max_size=6))
def test_every_version_of_a_source_stays_readable_and_none_is_stored_twice(tmp_path_factory, write, versions):
    folder = tmp_path_factory.mktemp("versions")
    with sessiondb.connect(":memory:") as db:
        for version in versions * 2:
            assert import_files(db, write(folder, version), update=True).errors == []
        stored = {name: "".join(texts) for name, texts in turns(db).items()} if versions else {}
        assert not versions or stored["main"].startswith(versions[-1])
        assert all(any(each.startswith(version) for each in stored.values()) for version in versions)
        starts = {version[:length] for version in versions for length in range(1, len(version) + 1)}
        said_once = [text for session in db.list() for text in prompts(session, None)]
        assert len(said_once) == len(starts)


def test_the_command_takes_the_folders_of_whichever_tools_there_are(path, tmp_path):
    file, absent = claude_code(tmp_path, "a"), tmp_path / "codex"
    assert call(path, "import", "--update", file.parent, absent).status == 0
    claude_code(tmp_path, "ab")
    assert "--update" in call(path, "import", file.parent).err
    assert call(path, "import", "--update", file.parent).out.startswith(f"Updated session '{ID}'")
    assert call(path, "import", "--update", absent).status == 1


def test_tools_built_on_pi(db, tmp_path):
    folder, title = tmp_path / "agents", {"type": "title", "v": 1, "title": "Beans"}
    write_lines(folder / "s.jsonl.reset.2026-10-01T09-00-00.000Z", [title, *pi_lines("a")])
    (folder / "sessions.json").write_text(json.dumps({"agent:home": {"sessionId": "one"}}))
    report = import_files(db, folder)
    assert (report.warnings, report.errors, db.list()[0].labels["title"]) == ([], [], "Beans")
    write_lines(folder / "s.jsonl", [title | {"title": "Peas"}, *pi_lines("x")])
    import_files(db, folder / "s.jsonl", update=True)
    assert turns(db) == {"main": ["x"], "main~2": ["a"]}


def test_each_new_title_line_of_pi_is_followed(db, tmp_path):
    for title in ("One", "Two", "Three"):
        file = write_lines(tmp_path / "s.jsonl", [{"type": "title", "v": 1, "title": title}, *pi_lines("a")])
        os.utime(file, (len(title), ord(title[1])))
        import_files(db, file, update=True)
        [session] = db.list()
        assert (session.labels["title"], session.data["pi"]["title_line"]["title"]) == (title, title)


@pytest.mark.parametrize("write", [claude_code, codex, pi])
@pytest.mark.parametrize(("content", "warnings"), [(b"", 0), (b"\n", 0), (b'{"type": "us', 1)])
def test_a_file_that_has_hardly_begun_is_no_error(db, tmp_path, write, content, warnings):
    file = write(tmp_path / "new", "a")
    file.with_name("2026-10-01T09-00-00Z_s.jsonl" if write is pi else file.name).write_bytes(content)
    pi(tmp_path / "new" / "other", "a")
    report = import_files(db, tmp_path / "new")
    assert (report.errors, len(report.warnings), len(report.imported)) == ([], warnings, 1)


@pytest.mark.parametrize("write", [claude_code, codex, pi])
def test_an_unchanged_source_does_not_bring_back_what_someone_removed(db, tmp_path, write):
    import_files(db, file := write(tmp_path, "ab"), update=True)
    [session] = db.list()
    session.set_branch("main", next(session.entries(last=1)).parent)
    session.trim()
    assert (import_files(db, file, update=True).warnings, turns(db)) == ([], {"main": ["a"]})
    import_files(db, file, again=True)
    assert turns(db) == {"main": ["a", "b"]}


def test_a_title_that_someone_removed_stays_away_and_their_data_stays(db, tmp_path):
    import_files(
        db, write_lines(tmp_path / "s.jsonl", lines := [{"type": "title", "title": "A", "v": 1}, *pi_lines("a")])
    )
    [session] = db.list()
    session.replace({"pi": "mine"})
    session.label({"title": None})
    import_files(db, write_lines(tmp_path / "s.jsonl", lines), update=True)
    assert [("title" in session.labels, session.data) for session in db.list()] == [(False, {"pi": "mine"})]


@pytest.mark.parametrize("content", [b"", b'{"type": "us'])
def test_with_update_a_named_file_that_has_hardly_begun_is_no_error(db, tmp_path, content):
    (tmp_path / "new.jsonl").write_bytes(content)
    report = import_files(db, pi(tmp_path, "a"), tmp_path / "new.jsonl", update=True)
    assert (report.errors, len(report.imported)) == ([], 1)


def test_an_import_brings_back_what_a_recovery_lost(db, path, connect, tmp_path):
    import_files(db, file := claude_code(tmp_path, "abc"))
    db.close()
    by_hand(path, "DELETE FROM entries WHERE seq = 3")
    assert formats.recover(path, tmp_path / "new.db").losses
    import_files(recovered := connect(tmp_path / "new.db"), file, update=True)
    assert turns(recovered)["main"] == ["a", "b", "c"]


def test_what_was_redacted_in_a_subagent_does_not_come_back_on_main(db, tmp_path, rules):
    file = claude_code(tmp_path, "a")
    write_lines(file.with_suffix("") / "subagents" / "agent-1.jsonl", [prompt("it is hunter2hunter2")])
    import_files(db, file)
    db.redact(Policy.from_file(rules))
    report = import_files(db, claude_code(tmp_path, ["a", "so hunter2hunter2"]), update=True)
    assert (report.warnings, turns(db)["main"]) == ([], ["a", "so [REDACTED:key]"])
