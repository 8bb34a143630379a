"""Imported transcripts, as the Claude Agent SDK reads them from the store and from disk."""

import claude_agent_sdk as sdk
import pytest
from claude_agent_sdk._internal.session_resume import materialize_resume_session

from sessiondb.formats import import_files
from sessiondb.integrations.claude import SessionDBStore
from tests.support.aio import on_a_loop
from tests.support.transcripts import DIRECTORY, PROJECT, claude_id, copy_of, lines_of, prompt, write_lines

A, B, C, D = map(claude_id, "abcd")
AGENT = "a1b2c3d4e5f607182"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(home := copy_of("claude-code", tmp_path)))
    return home / "projects" / PROJECT


@pytest.mark.every_engine
@on_a_loop
async def test_the_sdk_lists_and_reads_them_as_it_does_from_disk(db, project):
    import_files(db, project)
    store = SessionDBStore(db)

    def facts(infos):
        return {info.session_id: (info.summary, info.first_prompt, info.cwd, info.tag) for info in infos}

    listed = facts(await sdk.list_sessions_from_store(store, DIRECTORY))
    assert (listed, sorted(listed)) == (facts(sdk.list_sessions(DIRECTORY)), [A, B, C, D])
    for id in listed:
        stored = await sdk.get_session_messages_from_store(store, id, DIRECTORY)
        assert stored == sdk.get_session_messages(id, DIRECTORY) != []
    assert await sdk.list_subagents_from_store(store, A, DIRECTORY) == sdk.list_subagents(A, DIRECTORY) == [AGENT]
    stored = await sdk.get_subagent_messages_from_store(store, A, AGENT, DIRECTORY)
    assert stored == sdk.get_subagent_messages(A, AGENT, DIRECTORY) != []


@on_a_loop
async def test_the_sdk_resumes_one_with_its_subagent(db, project):
    import_files(db, project)
    options = sdk.ClaudeAgentOptions(session_store=SessionDBStore(db), resume=A, cwd=DIRECTORY)
    resumed = await materialize_resume_session(options)
    try:
        copy = resumed.config_dir / "projects" / PROJECT
        for name in (f"{A}.jsonl", f"{A}/subagents/agent-{AGENT}.jsonl"):
            assert lines_of(copy / name) == lines_of(project / name)
        assert (copy / A / "subagents" / f"agent-{AGENT}.meta.json").is_file()
    finally:
        await resumed.cleanup()


@on_a_loop
async def test_an_update_and_the_integration_write_one_session_and_repeat_nothing(db, project):
    store, key = SessionDBStore(db), {"project_key": PROJECT, "session_id": A}
    for id in (A, B):
        await sdk.import_session_to_store(id, store, directory=DIRECTORY)
    await store.append(key, [prompt("mirrored")])
    file = write_lines(project / f"{A}.jsonl", [prompt("mirrored"), prompt("only on disk")], "a")
    write_lines(file, [{"type": "custom-title", "customTitle": "Renamed", "sessionId": A}], "a")
    [journal] = import_files(db, file, project / f"{B}.jsonl", update=True).warnings
    assert journal.cause.endswith("not imported: 1")
    await store.append(key, [prompt("only on disk")])
    assert await store.load(key) == lines_of(file)
    assert [name for id in (A, B) for name in db.get(id, scope=PROJECT).branches() if "~" in name] == []
    assert "Renamed" in [info.summary for info in await sdk.list_sessions_from_store(store, DIRECTORY)]


@on_a_loop
async def test_an_empty_transcript_that_the_sdk_goes_on_with_is_no_aside(db, tmp_path):
    import_files(db, write_lines(tmp_path / PROJECT / f"{A}.jsonl", [{"type": "mode", "sessionId": A, "mode": "plan"}]))
    assert db.get(A, scope=PROJECT).labels["aside"] == "empty"
    reply = prompt("Yes.") | {"type": "assistant", "message": {"role": "assistant", "content": "Yes."}}
    await SessionDBStore(db).append({"project_key": PROJECT, "session_id": A}, [prompt("Beans?"), reply])
    assert "aside" not in db.get(A, scope=PROJECT).labels
