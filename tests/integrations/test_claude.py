import asyncio
import json
import uuid

import claude_agent_sdk as sdk
import pytest
from claude_agent_sdk._internal.session_resume import materialize_resume_session
from claude_agent_sdk.testing import run_session_store_conformance
from hypothesis import given, settings
from hypothesis import strategies as st

from sessiondb import DEFAULT_KEEP, ClaimedError, InvalidInputError, NotFoundError, Policy, RefusedError, aio, formats
from sessiondb.integrations.claude import SessionDBStore
from tests.support import ROOT, bytes_on_disk, ids
from tests.support.aio import on_a_loop
from tests.support.cli import call as command

ID = "0b9e6a52-7c1d-4f3e-8a55-123456789012"
KEY = {"project_key": "garden", "session_id": ID}
SUB = {**KEY, "subpath": "subagents/agent-1"}
UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"


def said(text, id=None, **more):
    return {"type": "user", "uuid": id or str(uuid.uuid4()), "message": {"role": "user", "content": text}, **more}


def texts(entries):
    return [entry["message"]["content"] for entry in entries]


async def summaries(store, project="garden"):
    return {found["session_id"]: found["data"] for found in await store.list_session_summaries(project)}


def folded(entries):
    return sdk.fold_session_summary(None, KEY, entries)["data"]


@pytest.fixture
def db(connect):
    return connect(durability="normal")


@pytest.fixture
def store(db):
    return SessionDBStore(db)


@pytest.mark.every_engine
@on_a_loop
async def test_it_passes_the_sdks_conformance_suite_with_no_contract_skipped(db):
    made = []

    def fresh():
        for session in db.list():
            session.delete()
        made.append(SessionDBStore(aio.Store(db)))
        return made[-1]

    await run_session_store_conformance(fresh)
    assert len(made) == 1 + 14  # one to probe, and one for each contract that is run


@pytest.mark.every_engine
@on_a_loop
async def test_the_sdks_own_functions_list_read_rename_fork_and_delete(store, tmp_path):
    where, question = {"directory": str(tmp_path)}, said("Which tomato?", parentUuid=None, sessionId=ID)
    answer = {**said("Cherry.", parentUuid=question["uuid"], sessionId=ID), "type": "assistant"}
    async with store.claim(ID, directory=tmp_path):
        await store.append({**KEY, "project_key": sdk.project_key_for_directory(tmp_path)}, [question, answer])
        await sdk.rename_session_via_store(store, ID, "Tomatoes", **where)
        [info] = await sdk.list_sessions_from_store(store, **where)
        assert (info.session_id, info.summary, info.first_prompt) == (ID, "Tomatoes", "Which tomato?")
        fork = await sdk.fork_session_via_store(store, ID, **where)
        await sdk.delete_session_via_store(store, ID, **where)
    assert [info.session_id for info in await sdk.list_sessions_from_store(store, **where)] == [fork.session_id]
    messages = await sdk.get_session_messages_from_store(store, fork.session_id, **where)
    assert [message.message["content"] for message in messages] == ["Which tomato?", "Cherry."]


@on_a_loop
async def test_a_repeat_is_dropped_and_not_folded_again_but_a_new_version_is(store):
    old, new = ({"type": "custom-title", "uuid": title, "customTitle": title} for title in ("old", "new"))
    await store.append(KEY, [old, old, new])
    await store.append(KEY, [new, dict(reversed(old.items()))])
    assert (await store.load(KEY), (await summaries(store))[ID]["custom_title"]) == ([old, new], "new")
    changed = {**old, "customTitle": "changed"}
    await store.append(KEY, [changed, new])
    assert (await store.load(KEY), (await summaries(store))[ID]["custom_title"]) == ([old, new, changed], "changed")


A, C = said("Which bean?", "a", parentUuid=None), said("Thanks.", "c", parentUuid="b")
B1, B2 = (said(text, "b", parentUuid="a") for text in ("Run", "Runner beans."))
SIBLING, ASIDE = said("Broad beans.", "s", parentUuid="a"), said("Psst.", "x", parentUuid=None, isSidechain=True)
HOOK = {"type": "system", "uuid": "h", "parentUuid": "b"}
BATCHES = {
    "a uuid with new content": ([[A, B1, B2, C]], [A, B1, B2, C]),
    "a uuid with a new parent": ([[A, B1, C], [{**C, "parentUuid": "a"}]], [A, B1, C, {**C, "parentUuid": "a"}]),
    "a return to older content": ([[A, B1], [B2], [B1]], [A, B1, B2, B1]),
    "a return within a batch": ([[A, B1, B2, B1]] * 2, [A, B1, B2, B1]),
    "a retried batch": ([[A], [B1, B2, C], [B1, B2, C]], [A, B1, B2, C]),
    "a retry that goes further": ([[A, B1], [A, B1, B2, C]], [A, B1, B2, C]),
    "a second import": ([[A, B1, B2], [C]] * 2, [A, B1, B2, C]),
    "a repeated ancestor": ([[A, B1, C], [B1]], [A, B1, C]),
    "a return to an abandoned leaf": ([[A, B1, SIBLING], [B1], [B1]], [A, B1, SIBLING, B1]),
    "a leaf under a system line": ([[A, B1, HOOK, SIBLING], [B1]], [A, B1, HOOK, SIBLING, B1]),
    "an import that fills a gap": ([[A, SIBLING], [A, B1, SIBLING]], [A, SIBLING, B1, SIBLING]),
    "a retried side message": ([[A], [ASIDE], [ASIDE]], [A, ASIDE]),
}


@pytest.mark.parametrize(("batches", "stored"), BATCHES.values(), ids=BATCHES)
@pytest.mark.every_engine
def test_only_true_repeats_are_dropped(store, batches, stored):
    for batch in batches:
        asyncio.run(store.append(KEY, batch))
    assert (asyncio.run(store.load(KEY)), asyncio.run(summaries(store))) == (stored, {ID: folded(stored)})


@on_a_loop
async def test_values_that_only_python_takes_for_equal_are_versions(store):
    for value in (1, True, 1):
        await store.append(KEY, [{**A, "n": value}])
    assert json.dumps([entry["n"] for entry in await store.load(KEY)]) == "[1, true, 1]"


class Mirror:
    """Writes lines to disk as the CLI does, and to the store, and reads both with the SDK."""

    def __init__(self, store, home):
        self.store, self.id, self.where = store, str(uuid.uuid4()), {"directory": str(home)}
        key = {"project_key": sdk.project_key_for_directory(home), "session_id": self.id}
        folder = home / "projects" / key["project_key"]
        (folder / self.id / "subagents").mkdir(parents=True)
        self.transcripts = [
            (folder / f"{self.id}.jsonl", key),
            (folder / self.id / "subagents/agent-1.jsonl", {**key, "subpath": "subagents/agent-1"}),
        ]

    async def write(self, batch, tries=1):
        for file, key in self.transcripts:
            with file.open("a") as opened:
                opened.writelines(json.dumps(line, separators=(",", ":")) + "\n" for line in batch)
            await self.store.append(key, batch)
            for _ in range(tries - 1):
                before = await self.store.load(key)
                await self.store.append(key, batch)
                assert await self.store.load(key) == before

    async def assert_both_read_alike(self):
        store, id, where = self.store, self.id, self.where
        assert await sdk.get_session_messages_from_store(store, id, **where) == sdk.get_session_messages(id, **where)
        subagent = await sdk.get_subagent_messages_from_store(store, id, "1", **where)
        assert subagent == sdk.get_subagent_messages(id, "1", **where)
        listed = [info.summary for info in await sdk.list_sessions_from_store(store, **where) if info.session_id == id]
        assert listed == [sdk.get_session_info(id, **where).summary]
        return subagent


@pytest.fixture
def mirror(store, db, tmp_path, monkeypatch):
    def begin():
        for session in db.list():
            session.delete()
        return Mirror(store, tmp_path)

    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path))
    return begin


def lines(types, sidechain=(False,)):
    """Few uuids and texts, so that most lines are versions or repeats of others."""

    def line(n, up, text, type, is_sidechain):
        parent = f"u{n - up}" if n >= up else "a"
        return said(text, f"u{n}", parentUuid=parent, type=type, isSidechain=is_sidechain)

    choices = range(4), (1, 2), "xy", types, sidechain
    return st.builds(line, *map(st.sampled_from, choices))


ANY_LINE = lines(["user", "assistant", "progress"], (False, False, True))


@pytest.mark.every_engine
@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.lists(ANY_LINE, min_size=1, max_size=5), st.integers(1, 2)), max_size=6), st.integers(0, 3)
)
def test_any_batches_and_retries_leave_what_the_sdk_reads_from_disk(mirror, batches, parent):
    async def main():
        both = mirror()
        for batch, tries in [([A], 1), *batches, ([said("Go on.", "z", parentUuid=f"u{parent}")], 1)]:
            await both.write(batch, tries)
        assert await both.assert_both_read_alike()
        await sdk.import_session_to_store(both.id, both.store, batch_size=3, **both.where)
        await both.assert_both_read_alike()

    asyncio.run(main())


@settings(max_examples=40)
@given(st.lists(lines(["user"]), min_size=4, max_size=12))
def test_after_each_message_the_conversation_ends_where_it_does_on_disk(mirror, written):
    async def main():
        both = mirror()
        for line in [A, *written, *written[:3]]:
            await both.write([line])
            assert await both.assert_both_read_alike()

    asyncio.run(main())


@on_a_loop
async def test_versions_are_compared_as_the_policy_leaves_them_and_ids_tell_nothing_of_them(connect, path):
    db = connect(policy=Policy(redact={"pin": r"PIN \d{4}"}, withhold={"medical": "diagnosis"}))
    store, drafts = SessionDBStore(db), ["PIN 1234", "PIN 1234!", "PIN 9999!"]
    for text in drafts:
        for _ in range(2):
            await store.append(KEY, [said(text, "b", note="diagnosis")])
    assert await store.load(KEY) == [said("[REDACTED:pin]", "b"), said("[REDACTED:pin]!", "b")]
    assert [word for word in (b"PIN 1234", b"PIN 9999", b"diagnosis") if word in bytes_on_disk(path.parent)] == []

    await store.append({**KEY, "session_id": "other"}, [B1, B2])
    assert ids(db.get(ID, scope="garden").entries()) == ids(db.get("other", scope="garden").entries())


@on_a_loop
async def test_a_tightened_policy_makes_no_version_of_a_repeat(store, connect):
    await store.append(KEY, [A, B1])
    await SessionDBStore(connect(policy=Policy(redact={"x": "bean"}))).append(KEY, [A, B1])
    assert await store.load(KEY) == [A, B1]


@pytest.mark.parametrize("trim", [False, True])
@on_a_loop
async def test_versions_that_a_rewind_left_behind_can_be_written_again(store, db, trim):
    await store.append(KEY, [A, B1, B2])
    session = db.get(ID, scope="garden")
    session.set_branch("main", next(session.entries()).id)
    if trim:
        session.trim()
    for line in (B2, B2, B1, B1):
        await store.append(KEY, [line])
    assert await store.load(KEY) == [A, B2, B1]


@pytest.mark.every_engine
@on_a_loop
async def test_what_the_first_release_stored_reads_resumes_and_has_its_repeats_dropped(store, db, monkeypatch):
    """In the session that was rewound, that release gave the lines that came again ids of the store's own."""
    formats.restore(db, ROOT / "tests/samples/claude/first-release.jsonl")
    for key in (KEY, SUB, {**KEY, "session_id": "rewound"}):
        assert await store.load(key) == [A, B1, C]
        for batch in ([A, B1, C], [C], [B2], [B2]):
            await store.append(key, batch)
        assert await store.load(key) == [A, B1, C, B2]
    assert await summaries(store) == dict.fromkeys([ID, "rewound"], folded([A]))

    monkeypatch.setattr("claude_agent_sdk._internal.session_resume.project_key_for_directory", lambda _: "garden")
    monkeypatch.setattr("claude_agent_sdk._internal.session_resume._copy_auth_files", lambda *_, **__: None)
    resumed = await materialize_resume_session(sdk.ClaudeAgentOptions(session_store=store, resume=ID))
    files = [
        list(map(json.loads, file.read_text(encoding="utf-8").splitlines()))
        for file in resumed.config_dir.rglob("*.jsonl")
    ]
    await resumed.cleanup()
    assert files == [[A, B1, C, B2]] * 2


@on_a_loop
async def test_each_transcript_has_its_own_uuids(store):
    entry = said("hi")
    keys = [KEY, SUB, {**KEY, "subpath": "other"}, {**KEY, "session_id": "other"}]
    for key in keys * 2:
        await store.append(key, [entry])
    await store.delete(SUB)
    await store.append(SUB, [entry])
    assert [await store.load(key) for key in keys] == [[entry]] * 4


@pytest.mark.every_engine
@on_a_loop
async def test_entries_without_a_uuid_are_all_kept_and_odd_uuids_once(store):
    without = [{"type": "tag"}, *({"type": "x", "uuid": value} for value in (None, "", 7, ["a"]))]
    odd = [said("hi", id, parentUuid="nowhere") for id in ("\0", "\ud800", "x" * 5000)]
    for _ in range(2):
        await store.append(KEY, without + odd)
    assert await store.load(KEY) == without + odd + without


@pytest.mark.every_engine
@on_a_loop
async def test_odd_and_long_keys_are_kept_apart_and_listed(store, db):
    await store.append({**KEY, "session_id": "\0"}, [said("first")])
    [stand_in] = ids(db.list())
    await store.delete({**KEY, "session_id": "\0"})
    odd = ["", "main", "summary", "\0", "\ud800", "é" * 257, "x" * 3000, "x" * 3001, "a/../b", stand_in]
    for field in ("project_key", "session_id", "subpath"):
        for text in odd:
            await store.append({**KEY, field: text}, [said(field + text)])
    for field in ("project_key", "session_id", "subpath"):
        for text in odd:
            assert texts(await store.load({**KEY, field: text})) == [field + text]
    assert await store.load(KEY) is None
    assert sorted(await store.list_subkeys(KEY)) == sorted(await summaries(store)) == sorted(odd)
    for text in odd:
        assert [found["session_id"] for found in await store.list_sessions(text)] == [ID]
        await store.delete({**KEY, "subpath": text})
    assert (await store.list_subkeys(KEY), dict(db.get(ID, scope="garden").pages)) == ([], {})


@on_a_loop
async def test_appends_land_in_the_order_of_their_calls(store):
    await asyncio.gather(*(store.append(KEY, [said(str(n))]) for n in range(60)))
    assert texts(await store.load(KEY)) == [str(n) for n in range(60)]


@pytest.mark.every_engine
@on_a_loop
async def test_a_batch_and_its_summary_land_together_or_not_at_all(connect):
    db = connect(policy=Policy(refuse={"classified": "TOP SECRET"}))
    store, kept = SessionDBStore(db), [said("hi")]
    for stored in ([], kept):
        await store.append(KEY, stored)
        with pytest.raises(RefusedError):
            await store.append(KEY, [said("fine", customTitle="lost"), said("TOP SECRET")])
        assert (await store.load(KEY) or [], len(db.list())) == (stored, len(stored))
    assert db.get(ID, scope="garden").pages["summary"]["data"] == folded(kept)


@on_a_loop
async def test_forks_and_rewinds_have_their_own_transcripts_and_summaries(store, db):
    entries = [said("one"), said("two", customTitle="Later")]
    await store.append(KEY, entries)
    await store.append(SUB, entries)
    session = db.get(ID, scope="garden")
    first = next(session.entries())
    session.fork("whole").close()
    session.fork("part", at=first.id).close()
    session.set_branch("main", first.id)
    assert await summaries(store) == {"whole": folded(entries), "part": folded(entries[:1]), ID: folded(entries[:1])}
    assert await store.load({**SUB, "session_id": "whole"}) == entries
    for id in ("whole", "part", ID) * 2:
        await store.append({**KEY, "session_id": id}, entries)
        assert (await store.load({**KEY, "session_id": id}), (await summaries(store))[id]) == (entries, folded(entries))


@on_a_loop
async def test_what_is_deleted_leaves_the_disk_at_the_next_prune(store, db, path):
    await store.append(KEY, [said("aubergine")])
    await store.append(SUB, [said("butternut")])
    for key, left in [(SUB, [True, False]), (KEY, [False, False])]:
        await store.delete(key)
        assert db.prune().entries == 1
        assert [word in bytes_on_disk(path.parent) for word in (b"aubergine", b"butternut")] == left


@on_a_loop
async def test_the_summary_is_of_the_text_as_the_policy_left_it(connect, path):
    store = SessionDBStore(connect(policy=Policy(redact={"phone": r"\+\d{12}"})))
    # The summary keeps 200 characters, which would leave too little of the number to match.
    await store.append(KEY, [said("x" * 190 + "+441632960123")])
    assert texts(await store.load(KEY)) == ["x" * 190 + "[REDACTED:phone]"]
    assert (await summaries(store))[ID] == folded(await store.load(KEY))
    assert b"+44163" not in bytes_on_disk(path.parent)


@pytest.mark.parametrize("action", ["withhold", "refuse"])
def test_a_rule_that_matches_only_the_summary_loses_nothing(connect, path, action):
    store, entries = SessionDBStore(connect(policy=Policy(**{action: {"x": "TOP SECRET"}}))), [said("TOP\nSECRET")]
    asyncio.run(store.append(KEY, entries))
    assert (asyncio.run(store.load(KEY)), list(asyncio.run(summaries(store)))) == (entries, [ID])
    assert b"TOP SECRET" not in bytes_on_disk(path.parent)


@pytest.mark.parametrize("action", ["redact", "withhold"])
def test_uuids_that_a_rule_matches_lose_no_batch_and_reach_no_disk(connect, path, action):
    async def main():
        store = SessionDBStore(connect(policy=Policy(**{action: {"id": UUID, "name": "garden"}})))
        entries, sub = [said("one"), said("two")], {**KEY, "subpath": f"subagents/{uuid.uuid4()}"}
        async with store.claim(KEY):
            for key in (KEY, sub) * 2:
                await store.append(key, entries)
            with pytest.raises(ClaimedError):
                await SessionDBStore(connect()).append(KEY, entries)
        assert texts(await store.load(KEY)) == texts(await store.load(sub)) == ["one", "two"]
        assert await store.list_sessions("garden") == await store.list_subkeys(KEY) == []
        disk = bytes_on_disk(path.parent)
        assert [text for text in ("garden", ID, sub["subpath"], entries[0]["uuid"]) if text.encode() in disk] == []

    asyncio.run(main())


@pytest.mark.parametrize("pattern", [UUID, r"\d{12}|[0-9a-f]{16}"])
def test_ids_under_keep_keys_stay_intact_and_listed(connect, pattern):
    async def main():
        keep = DEFAULT_KEEP | {"uuid", "parentUuid", "sessionId", "subpath"}
        store = SessionDBStore(connect(policy=Policy(redact={"id": pattern}, keep=keep)))
        entries, sub = [said("one", ID, sessionId=ID), said("two", parentUuid=ID)], {**KEY, "subpath": ID}
        for key in (KEY, sub) * 2:
            await store.append(key, entries)
        assert await store.load(KEY) == await store.load(sub) == entries
        assert (await summaries(store), await store.list_subkeys(KEY)) == ({ID: folded(entries)}, [ID])

    asyncio.run(main())


@on_a_loop
async def test_a_rule_that_matches_even_a_stand_in_loses_no_batch(connect):
    store, key = SessionDBStore(connect(policy=Policy(redact={"long": r"\S{20,}"}))), {**KEY, "session_id": "short"}
    entries = [said("one", "a"), said("two", "b")]
    await store.append(key, entries * 2)
    assert await store.load(key) == entries


@on_a_loop
async def test_a_transcript_stays_one_when_the_policy_changes(connect):
    strict, lax = SessionDBStore(connect(policy=Policy(redact={"id": UUID}))), SessionDBStore(connect())
    for stores in ([strict, lax], [lax, strict]):
        key, first = {**KEY, "session_id": str(uuid.uuid4()), "subpath": ID}, said("one")
        await stores[0].append(key, [first])
        async with stores[1].claim(key):
            await stores[1].append(key, [first, said("two")])
        assert texts(await stores[0].load(key)) == ["one", "two"]


@pytest.mark.every_engine
@on_a_loop
async def test_a_claim_keeps_a_second_process_out_until_the_first_crashes(store, db, crew, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = crew.ready(
        """
        import asyncio
        from claude_agent_sdk import project_key_for_directory
        from sessiondb.integrations.claude import SessionDBStore

        store, key = SessionDBStore(connect()), {"project_key": project_key_for_directory(), "session_id": args[0]}
        with store.claim(args[0]):
            asyncio.run(store.append(key, [json.loads(args[1])]))
            say(); hear()
        """,
        ID,
        json.dumps(said("one")),
    )
    key = {**KEY, "project_key": sdk.project_key_for_directory()}
    with pytest.raises(ClaimedError) as refusal:
        async with store.claim(key):
            pass
    assert refusal.value.holder.pid == first.pid
    for write in (lambda: store.append({**key, "subpath": "a"}, [said("no")]), lambda: store.delete(key)):
        with pytest.raises(ClaimedError):
            await write()

    async def resume():
        async with store.claim(ID, wait=60):
            await store.append(key, [said("two")])

    waiting = asyncio.create_task(resume())
    assert not (await asyncio.wait([waiting], timeout=0.05))[0]
    first.kill()
    await waiting
    assert (texts(await store.load(key)), db.claims()) == (["one", "two"], [])


@pytest.mark.every_engine
@pytest.mark.parametrize("began", ["by appending", "by loading"])
@on_a_loop
async def test_a_run_does_not_bring_back_a_session_that_was_deleted_meanwhile(store, db, began):
    other = SessionDBStore(db)
    await (store if began == "by appending" else other).append(KEY, [said("one", "a", parentUuid=None)])
    if began == "by loading":
        await store.load(KEY)
    await other.delete(KEY)
    assert await store.load(KEY) is None
    for key, entry in [
        (KEY, said("two", parentUuid="a")),
        (KEY, said("compacted", parentUuid=None, logicalParentUuid="a")),
        (KEY, {"type": "last-prompt", "lastPrompt": "two"}),
        (SUB, said("a task", parentUuid=None)),
    ]:
        with pytest.raises(NotFoundError, match="deleted during this run"):
            await store.append(key, [entry])
    assert db.list() == []
    await store.append(KEY, [said("afresh", "b", parentUuid=None)])
    await store.append(KEY, [said("and on", parentUuid="b")])
    assert texts(await store.load(KEY)) == ["afresh", "and on"]


@pytest.mark.every_engine
@on_a_loop
async def test_the_rest_of_a_run_stays_out_of_a_session_that_was_made_anew(store, db):
    await store.append(KEY, [said("one", "a", parentUuid=None)])
    await (other := SessionDBStore(db)).delete(KEY)
    await other.append(KEY, [said("afresh", "b", parentUuid=None)])
    with pytest.raises(NotFoundError, match="deleted during this run"):
        await store.append(KEY, [said("two", parentUuid="a")])
    assert texts(await store.load(KEY)) == ["afresh"]
    await store.append(KEY, [said("resumed", parentUuid="b")])
    assert texts(await store.load(KEY)) == ["afresh", "resumed"]


def test_a_key_of_the_wrong_type_is_refused(store):
    for attempt in (
        lambda: store.claim(uuid.uuid4()),
        lambda: store.claim(KEY, directory="."),
        lambda: asyncio.run(store.load({**KEY, "session_id": None})),
    ):
        with pytest.raises(InvalidInputError):
            attempt()


def test_the_stored_format_is_fixed_and_legible_in_show(store, db, path):
    entry = said("Which tomato?", "u1")
    for key in (KEY, SUB, {**KEY, "subpath": "main"}):
        asyncio.run(store.append(key, [entry]))
    session = db.get(ID, scope="garden")
    assert session.branches() == {
        "main": "r3h6.p9s9.s5m8.l8n4.o5v8",
        "subagents/agent-1": "v6k8.j6z9.k1z3.l5m9.y4j4",
        "n6s8.v8p6.l1g3.i8l9.z3w7": "y1x7.v8i3.t7w2.w5s0.g8x5",
    }
    assert dict(session.pages) == {
        "summary": {"tip": "r3h6.p9s9.s5m8.l8n4.o5v8", "data": folded([entry])},
        "subpath/n6s8.v8p6.l1g3.i8l9.z3w7": {"subpath": "main"},
    }
    assert f"  {entry['message']['content']}\n" in command(path, "show", ID, "--scope", "garden").out
    asyncio.run(store.append(KEY, [said("Which bean?", "u1")]))
    assert session.branches()["main"] == "q2p1.n8n4.q7t6.y5j7.r1n0"


@pytest.mark.parametrize("prompt", ["word " * 37 + "PIN:\n4711471147", "PIN:\n47114711471"], ids=["cut", "joined"])
@on_a_loop
async def test_the_summary_keeps_no_piece_of_a_redacted_prompt(store, db, path, prompt):
    await store.append(KEY, [said(prompt + "1")])
    mine = db.create("mine")
    mine.pages["summary"] = page = {"tip": mine.append(prompt + "1").id, "data": {"text": "a"}}
    assert "47114711" in (await summaries(store))[ID]["first_prompt"]
    db.redact(Policy(redact={"pin": r"PIN:\n\d{11,}"}))
    assert db.prune(scrub=True).scrubbed
    assert b"47114711" not in bytes_on_disk(path.parent)
    assert await summaries(store) == {ID: folded(await store.load(KEY))}
    assert mine.pages["summary"] == page
