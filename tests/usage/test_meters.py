"""Each call counts once, however a tool repeats it."""

import pytest

from sessiondb import Policy, formats
from tests.support import transcripts
from tests.support.transcripts import claude_id, codex_id, lines_of, write_lines
from tests.support.usage import numbers, reply, transcript

TIME = "2026-03-02T09:00:00.000Z"


def by_session(db):
    return {row.group["session"][1]: numbers(row) for row in db.usage(by="session")}


def test_a_reply_in_several_lines_counts_once_with_its_most_output_even_across_imports(db, tmp_path):
    file = transcript(tmp_path, "a", [reply(1, output=1), reply(1, output=7)])
    formats.import_files(db, file)
    assert numbers(*db.usage()) == (1, 10, 600, 30, 7, 0)
    others = [reply(number) for number in range(2, 102)]
    transcript(
        tmp_path, "a", [reply(1, output=1), reply(1, output=7), *others, reply(1, output=90), reply(1, output=8)]
    )
    formats.import_files(db, file, update=True)
    assert numbers(*db.usage()) == (101, 1010, 60600, 3030, 5090, 0)


def test_claude_codes_forks_subagents_advisors_and_own_words(db, tmp_path):
    advised = reply(2)
    step = {"input_tokens": 5, "output_tokens": 6}
    advised["message"]["usage"]["iterations"] = [
        {"type": "message", **step},
        {"type": "advisor_message", "model": "adviser", **step},
    ]
    original = transcript(tmp_path, "a", [reply(1), advised, reply(3, model="<synthetic>")])
    (folder := original.with_suffix("") / "subagents").mkdir(parents=True)
    write_lines(folder / "agent-1.jsonl", [reply(4) | {"isSidechain": True, "uuid": "s", "sessionId": claude_id("a")}])
    formats.import_files(db, original)
    formats.import_files(db, transcript(tmp_path, "b", [reply(1), reply(5)]))
    expected = {claude_id("a"): (4, 35, 1800, 90, 156, 0), claude_id("b"): (1, 10, 600, 30, 50, 0)}
    assert by_session(db) == expected
    assert {session.id: numbers(*session.usage()) for session in db.list()} == expected
    assert {row.group["model"]: row.calls for row in db.usage(by="model")} == {"adviser": 1, "claude-sonnet-4-5": 4}


@pytest.mark.parametrize("names_it", [{"forkedFrom": {"sessionId": claude_id("b")}}, {"sessionId": claude_id("b")}])
def test_a_fork_that_is_as_old_and_imported_first_takes_no_call_from_the_original_that_it_names(db, tmp_path, names_it):
    original = lines_of(transcript(tmp_path, "b", [reply(1)]))
    fork = lines_of(file := transcript(tmp_path, "a", [reply(1), reply(2)]))
    write_lines(file, [line | names_it for line in fork[: len(original)]] + fork[len(original) :])
    formats.import_files(db, tmp_path / file.name), formats.import_files(db, tmp_path / f"{claude_id('b')}.jsonl")
    assert calls(db) == [1, 1]


def test_the_most_output_counts_whichever_session_has_it(db):
    (session := db.create("a", labels={"tool": "claude-code"})).append(reply(1, output=1))
    with session.fork("b") as fork:
        fork.append(reply(1, output=900))
    assert numbers(*db.usage()) == (1, 10, 600, 30, 900, 0)


def test_calls_whose_ids_are_redacted_stay_apart(db, tmp_path):
    for letter, day in ("a", 2), ("b", 3):
        time = f"2026-03-0{day}T09:00:00.000Z"
        replies = [reply(f"{day}{n}", input_tokens=n, output=output, time=time) for n in (1, 2) for output in (1, 9)]
        formats.import_files(db, transcript(tmp_path, letter, replies))
    db.redact(Policy(redact={"id": r"(msg|req)_\d+"}))
    assert "msg_" not in repr(list(db.list()[0].entries()))
    assert numbers(*db.usage()) == (4, 6, 2400, 120, 36, 0)


def header(number, **more):
    payload = {"id": codex_id(number), "timestamp": f"2026-03-0{number}T09:00:00.000Z", "cwd": "/p", **more}
    return {"type": "session_meta", "payload": payload}


def turn(id, prompt="go", model="gpt-5"):
    context = {"type": "turn_context", "payload": {"model": model} | ({"turn_id": id} if id else {})}
    return [context, {"type": "event_msg", "payload": {"type": "user_message", "message": prompt}}]


def used(times):
    names = "input", "cached_input", "output", "reasoning_output"
    return {f"{name}_tokens": times * number for name, number in zip(names, (1000, 600, 50, 20), strict=True)}


def counted(total):
    info = total and {"total_token_usage": used(total), "last_token_usage": used(1)}
    return {"type": "event_msg", "payload": {"type": "token_count", "info": info}}


def recorded(id):
    return {"type": "token_usage_record", "payload": {"response_id": id, "usage": used(1)}}


@pytest.fixture
def rollout(db, tmp_path):
    def add(number, *lines):
        time = f"2026-03-0{number}T09:00:00.000Z"
        file = tmp_path / f"rollout-2026-03-0{number}T09-00-00-{codex_id(number)}.jsonl"
        write_lines(file, [{"timestamp": time, **line} for line in lines])
        assert formats.import_files(db, file, update=True).errors == []

    return add


def calls(db):
    return [count for _, (count, *_) in sorted(by_session(db).items())]


def test_codex_counts_an_event_only_if_its_total_has_moved(db, rollout):
    first = [*turn("t1"), counted(None), counted(1), counted(1), counted(2)]
    rollout(1, header(1), *first, *turn("t2", model="o3"), counted(2), counted(3))
    assert {row.group["model"]: numbers(row) for row in db.usage(by="model")} == {
        "gpt-5": (2, 800, 1200, 0, 100, 40),
        "o3": (1, 400, 600, 0, 50, 20),
    }


@pytest.mark.parametrize("has_ids", [True, False])
def test_codexs_replays_count_for_the_parent_and_siblings_with_equal_numbers_each_count(db, rollout, has_ids):
    parent = [header(1), *turn(has_ids and "t1"), counted(1), counted(2)]
    for number in (3, 2):
        own = turn(has_ids and f"t{number}", f"task {number}")
        rollout(number, header(number, forked_from_id=codex_id(1)), *parent, *own, counted(3))
    assert calls(db) == [3, 1]
    rollout(1, *parent)
    assert calls(db) == [2, 1, 1]


def test_codexs_records_stand_for_their_turns_events_also_in_a_replay_that_lacks_them(db, rollout):
    old, new = [*turn("t1"), counted(1)], [*turn("t2"), counted(2)]
    rollout(1, header(1), *old, *new, recorded("r1"), recorded("a compaction"))
    rollout(2, header(2, forked_from_id=codex_id(1)), header(1), *old, *new, *turn("t3"), recorded("r2"), counted(3))
    assert calls(db) == [3, 1]


def test_a_branch_of_a_rollout_knows_the_model_and_total_before_it(db, rollout):
    rollout(1, header(1), *turn("t1"), counted(1))
    with db.list()[0].fork("fork") as fork:
        fork.extend([counted(1), counted(2)])
    assert [(row.group, row.calls) for row in db.usage(by="model")] == [({"model": "gpt-5"}, 2)]


def test_pi_has_usage_on_replies_results_and_summaries_and_a_fork_copies_it(db, tmp_path):
    usage = {"input": 10, "cacheRead": 600, "cacheWrite": 30, "output": 50, "reasoning": 20}
    nodes = [
        {"type": "message", "message": {"role": "assistant", "content": [], "model": "m", "usage": usage}},
        {"type": "message", "message": {"role": "toolResult", "content": [], "usage": usage}},
        {"type": "compaction", "summary": "so far", "usage": usage},
        {"type": "usage", "usage": usage},
    ]
    lines = [
        node | {"id": f"n{n}", "parentId": f"n{n - 1}" if n else None, "timestamp": TIME}
        for n, node in enumerate(nodes)
    ]
    for id, count, time in (("fork", 4, TIME.replace("09:", "10:")), ("first", 3, TIME)):
        head = {"type": "session", "version": 3, "id": id, "timestamp": time, "cwd": "/p"}
        write_lines(tmp_path / f"{id}.jsonl", [head, *lines[:count]])
        formats.import_files(db, tmp_path / f"{id}.jsonl")
    assert by_session(db) == {"first": (3, 30, 1800, 90, 150, 60), "fork": (1, 10, 600, 30, 50, 20)}
    assert {row.group["model"]: row.calls for row in db.usage(by="model")} == {"m": 2, None: 2}


def test_pis_own_list_of_usage_adds_only_what_no_entry_has(db):
    session, usage = db.create("a", labels={"tool": "pi"}), {"input": 1, "output": 2}
    entry = session.append({"message": {"role": "assistant", "usage": usage}})
    for number, more in enumerate([{"entryId": entry.id}, {"adjustment": True}, {}]):
        session.pages[f"/pi/records/{number}"] = {"kind": "usage", "id": str(number), "usage": usage, **more}
    assert numbers(*db.usage()) == (2, 2, 0, 0, 4, 0)


@pytest.mark.parametrize("odd", [None, "9", -5, True, 10**30, [], {}, 1e300])
def test_what_is_no_number_of_tokens_counts_as_none(db, odd):
    line = reply(1, model="\0\ud83d")
    line["message"]["usage"] |= {"input_tokens": odd, "iterations": odd, "cache_creation": odd}
    db.create("a", labels={"tool": "claude-code"}).extend([line, {"type": "assistant", "message": odd, "usage": odd}])
    assert [(numbers(row), row.group) for row in db.usage(by="model")] == [((1, 0, 600, 30, 50, 0), {"model": "??"})]


@pytest.mark.parametrize("tool", ["claude-code", "codex", "pi"])
def test_the_samples_count_the_same_by_session_as_in_all(db, tmp_path, tool):
    formats.import_files(db, transcripts.copy_of(tool, tmp_path))
    assert sum(row.calls for row in db.usage(by=["session", "day", "model"])) == sum(row.calls for row in db.usage())
    assert bool(db.usage()) == (tool != "codex")
