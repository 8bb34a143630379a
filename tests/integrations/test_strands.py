"""What `SessionDBStorage` does beyond Strands' own storages: the log, redaction, conflicts, deletion and policies."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from strands.agent import SlidingWindowConversationManager
from strands.hooks import BeforeModelCallEvent
from strands.session import SnapshotSessionManager
from strands.types.exceptions import ContextWindowOverflowException

from sessiondb import (
    ClaimedError,
    ClaimLostError,
    ConflictError,
    CorruptError,
    InvalidInputError,
    NotFoundError,
    Policy,
    RefusedError,
    VersionError,
    formats,
)
from sessiondb.integrations.strands import SessionDBSessionManager, SessionDBStorage
from tests.support.cli import call
from tests.support.contract import ANSWERED, ASKED, Contract
from tests.support.strands import LATEST, NOTICE, USAGE, Stub, agent, manager, texts

pytestmark = [pytest.mark.every_engine, pytest.mark.filterwarnings("ignore:The conversation_manager parameter")]

PICTURE = {"image": {"format": "png", "source": {"bytes": b"\x89PNG and so on"}}}


class TestStrands(Contract):
    tool, refuses = "strands", ("cut",)

    def make(self, db, folder):
        agent(SessionDBStorage(db), ANSWERED, agent_id="gardener")(ASKED)

    def read(self, db, session):
        return agent(manager(SessionDBStorage(db), session.id), agent_id="gardener").messages


@pytest.fixture
def storage(db):
    return SessionDBStorage(db)


def said(db, branch="main"):
    return [message.text for message in db.get("chat").messages(branch)]


def restored(db, **options):
    return texts(agent(SessionDBStorage(db), **options).messages)


def has(db, word):
    """Whether a session has it anywhere, or a search finds it."""
    stored = [([*session.entries(None)], dict(session.pages), session.labels) for session in db.list()]
    return word in repr(stored) or bool(db.search(word))


def fails(run, *prompt):
    with pytest.raises(Exception, match="model is down"):
        run(*prompt)


def test_what_leaves_the_window_stays_in_the_log_once(db, target, storage):
    for number in range(25):
        agent(manager(storage if number % 2 else SessionDBStorage(db), save_latest_on="message"))(f"plum{number}")
    everything = [text for number in range(25) for text in (f"plum{number}", f"re: plum{number}")]
    assert (restored(db), said(db), db.get("chat").count()) == (everything[10:], everything, 50)
    assert len(db.get("chat").search("plum0")) == 2
    assert "plum0" in call(target, "list").out  # as its title
    [usage] = db.usage()
    assert usage[1:6] == (25, 25 * 400, 25 * 600, 0, 25 * 50)


def test_input_that_leaves_out_the_cache_is_not_lessened(db, storage):
    agent(storage, model=Stub(usage=USAGE | {"totalTokens": 1650}))("plum")
    assert db.usage()[0][1:4] == (1, 1000, 600)


@pytest.mark.parametrize("kind", [SnapshotSessionManager, SessionDBSessionManager])
def test_claims_make_many_threads_take_turns(db, storage, kind):
    def reply(text):
        with storage.claim("chat", wait=60):
            agent(kind("chat", storage=storage))(text)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(reply, "abcdefgh"))
    assert sorted(restored(db)[::2]) == list("abcdefgh")


def test_saves_of_one_agent_may_overlap(db, storage):
    async def save():
        await asyncio.gather(*(sessions.save_snapshot(chat, is_latest=bool(number % 2)) for number in range(40)))

    (chat := agent(sessions := manager(storage)))("plum")
    asyncio.run(save())
    assert restored(db) == said(db) == ["plum", "re: plum"]


def test_each_agent_has_a_branch(db, storage):
    for name in ("cook", "default", "cook"):
        agent(storage, agent_id=name)(name)
    assert (said(db), said(db, "agent/default")) == (["cook", "re: cook"] * 2, ["default", "re: default"])


def test_blocks_become_parts_and_only_the_latest_state_is_searched(db, storage):
    chat = agent(manager(storage, snapshot_trigger=lambda **_: True), ("look_up", {"times": 0}), state={"bed": "leek"})
    chat([{"text": "plum"}, PICTURE])
    assert [(each.role, [part[:2] for part in each.parts]) for each in db.get("chat").messages()][:3] == [
        ("user", [("text", "plum"), ("media", 14)]),
        ("assistant", [("call", {"times": 0})]),
        ("tool", [("output", "medlar ")]),
    ]
    assert [hit.page for hit in db.get("chat").search("leek")] == [LATEST.replace("/chat", "")]
    assert db.search("SlidingWindowConversationManager") == []


@pytest.mark.parametrize("context", [None, "auto"])
@pytest.mark.parametrize("save_on", ["invocation", "message", "trigger"])
def test_a_redacted_prompt_is_nowhere(db, storage, save_on, context):
    chat = agent(manager(storage, save_latest_on=save_on), None, Stub.BLOCK, storage=storage, context_manager=context)
    chat("plum")
    chat([{"text": "nightshade"}, PICTURE])
    assert not has(db, "nightshade")
    assert said(db)[:3] == restored(db, context_manager=context)[:3] == ["plum", "re: plum", NOTICE]


def test_a_redacted_result_of_a_tool_is_nowhere(db, storage):
    agent(manager(storage, save_latest_on="message"), ("look_up", {}), Stub.BLOCK, "Sorry.")("plum")
    assert not has(db, "medlar")
    assert [message.parts[0].value for message in db.get("chat").messages()] == ["plum", {}, NOTICE, "Blocked."]


@pytest.mark.parametrize("context", [None, "auto"])
def test_a_redaction_reaches_earlier_snapshots_in_another_process(db, connect, storage, context):
    sessions = manager(storage, snapshot_trigger=lambda **_: True)
    first = agent(sessions, None, RuntimeError("model is down"), context_manager=context)
    first("plum")
    fails(first, "nightshade")
    assert has(db, "nightshade")
    later = agent(sessions := manager(SessionDBStorage(connect())), Stub.BLOCK, context_manager=context)
    later()
    assert not has(db, "nightshade")
    asyncio.run(sessions.restore_snapshot(later, snapshot_id=asyncio.run(sessions.list_snapshot_ids(later))[-1]))
    assert texts(later.messages) == ["plum", "re: plum", NOTICE]
    assert (db.check(), db.usage()[0].calls) == ([], 2)


def test_a_redaction_reaches_every_path_and_loses_nothing_else(db, storage):
    chat = agent(storage, "Hm.", Stub.BLOCK)
    chat("nightshade")
    session = db.get("chat")
    answer = session.branches()["main"]
    note = session.append("rewound")
    session.set_branch("main", answer)
    session.set_branch("notes", answer)
    session.append("a note", branch="notes")
    chat()
    assert not has(db, "nightshade")
    assert (said(db), said(db, "notes")) == ([NOTICE, "Hm.", "Blocked."], [NOTICE, "Hm.", "a note"])
    assert (session.entry(note.id).data, set(session.branches()), db.check()) == ("rewound", {"main", "notes"}, [])


def test_a_message_with_no_id_is_redacted(db, storage):
    seed = [{"role": "user", "content": [{"text": "nightshade"}]}]
    chat = agent(storage, RuntimeError("model is down"), Stub.BLOCK, messages=seed)
    fails(chat)
    chat()
    assert (said(db), has(db, "nightshade")) == ([NOTICE, "Blocked."], False)


def test_an_agent_that_still_has_the_redacted_text_does_not_bring_it_back(db, storage):
    fails(agent(storage, RuntimeError("model is down")), "nightshade")
    stale = agent(storage, "Fine.")
    agent(storage, Stub.BLOCK)()
    agent(storage)  # which could be the one that saves next, so that the stale one is not refused
    stale("plum")
    assert (restored(db), has(db, "nightshade")) == ([NOTICE, "plum", "Fine."], False)


def test_a_shortened_copy_does_not_bring_back_what_the_store_redacted(db, storage):
    chat = agent(storage, ("look_up", {"times": 2000}), "Found.", ContextWindowOverflowException("full"))
    chat("plum")
    db.redact(Policy(redact={"first": "^filler"}))
    chat("damson")
    assert "truncated" in repr(chat.messages)
    assert "'text': 'filler" not in repr(list(db.get("chat").entries(None)))


def test_a_scrub_clears_a_redacted_prompt_from_the_files(db, path, storage):
    chat = agent(manager(storage, save_latest_on="message"), RuntimeError("model is down"), Stub.BLOCK)
    fails(chat, "nightshade")
    assert db.search("nightshade")
    chat()
    formats.dump(db, path.with_name("dump.jsonl"))
    assert db.prune(scrub=True).scrubbed
    assert [file for file in path.parent.rglob("*") if file.is_file() and b"nightshade" in file.read_bytes()] == []


def test_a_truncated_result_keeps_its_whole_form(db, storage):
    steps = ("look_up", {"times": 200}), ContextWindowOverflowException("too long")
    agent(manager(storage, save_latest_on="message"), *steps)("plum")
    assert "medlar" not in repr(agent(SessionDBStorage(db)).messages)
    assert len(db.get("chat").search("medlar")) == 1
    assert [message.role for message in db.get("chat").messages()] == ["user", "assistant", "tool", "assistant"]


def test_an_edited_message_keeps_both_forms(db, storage):
    chat = agent(storage, "Yes.", "No.")
    chat("plum")
    chat.messages[0]["content"] = [{"text": "damson"}]
    chat.messages[1]["content"].append({"text": "Surely."})
    chat("sloe and bullace")
    chat.messages[2]["content"] = [{"text": "sloe"}]
    manager(storage).sync_agent(chat)
    assert restored(db) == ["damson", "Yes. Surely.", "sloe", "No."]
    assert said(db) == ["plum", "Yes.", "damson", "Yes.\nSurely.", "sloe and bullace", "No."]
    assert db.usage()[0].calls == 2


def test_a_second_message_with_one_id_is_no_redaction(db, storage):
    chat = agent(storage, "Yes.", "No.")
    chat("plum")
    chat([chat.messages[0] | {"content": [{"text": "damson"}]}])
    assert restored(db) == said(db) == ["plum", "Yes.", "damson", "No."]


def test_a_pinned_message_is_shown_once(db, storage):
    for text in ("plum", "damson", "sloe"):
        agent(storage, "Yes.", conversation_manager=SlidingWindowConversationManager(2, pin_first=2))(text)
    assert restored(db) == ["plum", "Yes.", "sloe", "Yes."]
    assert said(db) == ["plum", "Yes.", "damson", "Yes.", "sloe", "Yes."]


@pytest.mark.parametrize("is_new", [True, False])
@pytest.mark.parametrize("trigger", [None, lambda **_: True])
def test_a_stale_agent_is_refused_until_it_reads_again(db, storage, is_new, trigger):
    before = [] if is_new else ["first", str(agent(storage)("first")).strip()]
    stale = agent(sessions := manager(SessionDBStorage(db), snapshot_trigger=trigger))
    agent(storage)("plum")
    for _ in range(2):
        with pytest.raises(ConflictError, match="make the agent again"):
            stale("damson")
    asyncio.run(sessions.restore_snapshot(stale))
    stale("damson")
    assert restored(db) == said(db) == [*before, "plum", "re: plum", "damson", "re: damson"]


def test_a_search_does_not_make_a_stale_agent_current(db, storage):
    stale = agent(storage)
    agent(SessionDBStorage(db))("plum")
    assert [found.key for found in asyncio.run(storage.search("plum"))] == [LATEST]
    with pytest.raises(ConflictError):
        stale("damson")


@pytest.mark.parametrize("earlier", [0, 2])
@pytest.mark.parametrize("between", [1, 3])
def test_of_two_agents_on_one_object_the_later_is_refused(db, storage, earlier, between):
    for _ in range(earlier):
        agent(storage)("sloe")
    stale = agent(storage)
    for _ in range(between):
        agent(storage)("plum")
    for _ in range(2):
        with pytest.raises(ConflictError, match="make the agent again"):
            stale("damson")
    agent(storage)("damson")
    turns = ["sloe", "re: sloe"] * earlier + ["plum", "re: plum"] * between + ["damson", "re: damson"]
    assert restored(db) == said(db) == turns


@pytest.mark.parametrize("is_made_again", [True, False])
def test_an_undo_is_not_taken_for_a_stale_agent(db, storage, caplog, is_made_again):
    agent(storage)("sloe")
    (chat := agent(storage))("plum")
    chat = agent(storage) if is_made_again else chat
    del chat.messages[-2:]
    chat("damson")
    assert restored(db) == ["sloe", "re: sloe", "damson", "re: damson"]
    assert (said(db)[2:4], "without its last turn" in caplog.text) == (["plum", "re: plum"], True)


@pytest.mark.parametrize("how", ["store", "manager", "move", "replace"])
@pytest.mark.parametrize("context", [None, "auto"])
def test_a_session_that_was_deleted_during_a_run_stays_away(db, storage, how, context):
    def delete():
        if how == "manager":
            asyncio.run(manager(storage).delete_session())
        elif how == "move":
            db.move("chat", to_scope="elsewhere")
        else:
            db.delete("chat")
        if how == "replace":
            agent(SessionDBStorage(db), agent_id="other")("fresh")

    async def on_a_thread(event):
        await asyncio.to_thread(delete)

    chat = agent(storage, storage=storage, context_manager=context)
    chat("plum")
    chat.add_hook(on_a_thread, BeforeModelCallEvent)
    with pytest.raises(NotFoundError, match="was deleted"):
        chat("damson")
    assert [said(db) for _ in db.list(scope="")] == [["fresh", "re: fresh"]] * (how == "replace")


@pytest.mark.parametrize("is_shared", [True, False])
def test_a_new_agent_starts_afresh_and_the_old_one_stays_refused(db, storage, is_shared):
    (old := agent(storage))("plum")
    asyncio.run(manager(storage).delete_session())
    assert db.list() == []
    agent(storage if is_shared else SessionDBStorage(db))("damson")
    agent(storage)
    with pytest.raises(NotFoundError):
        old("sloe")
    assert (restored(db), has(db, "plum")) == (["damson", "re: damson"], False)


def test_a_session_that_was_made_beforehand_is_taken_and_another_is_not(db, storage):
    db.create("chat", labels={"user": "ada"})
    agent(storage)("plum")
    assert (db.get("chat").protocol, db.get("chat").labels) == (7130, {"user": "ada"})
    db.create("log").append("mine")
    db.create("theirs", protocol=7120)
    for id in ("log", "theirs"):
        with pytest.raises(VersionError):
            agent(manager(storage, id))
        with pytest.raises(VersionError):
            asyncio.run(storage.write(f"session/{id}/a", b""))
    assert asyncio.run(storage.list("")) == [LATEST]


def test_a_claim_keeps_others_out_and_a_lost_one_writes_nothing(connect, clock):
    storage, other = SessionDBStorage(db := connect(clock=clock)), SessionDBStorage(connect(clock=clock))
    with storage.claim("chat", lease=600):
        (chat := agent(storage))("plum")
        with pytest.raises(ClaimedError):
            agent(other)("damson")
        clock.now += 601
        with other.claim("chat"):
            pass
        with pytest.raises(ClaimLostError):
            chat("sloe")
    assert said(db) == ["plum", "re: plum"]


def test_under_a_policy_each_message_is_still_stored_once(connect):
    db = connect(policy=Policy(secrets=True, redact={"phone": r"\+\d{9,15}"}, withhold={"medical": "diagnosis"}))
    chat = agent(manager(storage := SessionDBStorage(db), save_latest_on="message"), state={"to": "+441632960123"})
    chat.model.steps = ["Yes."] * 3
    chat("Call +441632960123")
    agent(storage)  # which reads the markers
    chat([{"text": "diagnosis"}, {"text": "plum"}])
    asyncio.run(storage.write("memory/a.md", b"+441632960123"))
    assert restored(db) == said(db) == ["Call [REDACTED:phone]", "Yes.", "plum", "Yes."]
    assert texts(agent(storage).messages) == restored(db)
    assert not has(db, "441632960123") and db.get("chat").count() == 4


@pytest.mark.parametrize(
    "rules", [{"redact": {"a": "iVBOR"}}, {"redact": {"a": "SlidingW"}}, {"withhold": {"a": "leek"}}]
)
def test_a_policy_cannot_make_a_session_unloadable(db, connect, rules):
    with pytest.raises(RefusedError):
        agent(SessionDBStorage(connect(policy=Policy(**rules))), state={"bed": "leek"})([{"text": "plum"}, PICTURE])
    assert db.list() == []
    agent(SessionDBStorage(db))([{"text": "plum"}, PICTURE])
    if "redact" in rules:
        assert db.redact(Policy(**rules)).skipped == [("", "chat")]
        assert agent(SessionDBStorage(db)).messages[0]["content"][1] == PICTURE


def test_a_live_agent_does_not_undo_the_stores_redaction(db, storage):
    (chat := agent(storage, "Yes.", "No."))("nightshade")
    db.redact(Policy(redact={"plant": "nightshade"}))
    assert texts(agent(storage).messages) == ["[REDACTED:plant]", "Yes."]
    chat("plum")
    assert (restored(db), has(db, "nightshade")) == (["[REDACTED:plant]", "Yes.", "plum", "No."], False)


def test_a_fork_goes_its_own_way(db, storage):
    agent(storage)("plum")
    db.get("chat").fork("copy").close()
    agent(manager(storage, "copy"))("damson")
    assert (restored(db), db.get("copy").count(), db.usage()[0].calls) == (["plum", "re: plum"], 4, 2)


def test_a_rewind_leaves_the_snapshot_and_a_trim_after_it_is_reported(db, storage):
    agent(storage)("plum")
    db.get("chat").set_branch("main", None)
    assert restored(db) == ["plum", "re: plum"]
    db.get("chat").trim()
    with pytest.raises(CorruptError, match="popped or trimmed"):
        agent(storage)


def test_a_message_with_a_nan_is_kept_and_shown(db, storage):
    agent(storage, ("look_up", {"times": float("nan")}))("plum")
    assert "NaN" in json.dumps(agent(SessionDBStorage(db)).messages[1])
    assert ([*db.get("chat").messages()][1].parts[0].name, db.usage()[0].calls) == ("look_up", 2)


def test_other_keys_outlive_a_prune_of_idle_sessions(db, storage):
    asyncio.run(storage.write("memory/garden/soil.md", b"It is loam."))
    assert [(hit.id, "pinned" in db.get(hit.id).labels) for hit in db.search("loam")] == [("strands/keys", True)]
    with pytest.raises(InvalidInputError, match="must be bytes"):
        asyncio.run(storage.write("a", 5))
