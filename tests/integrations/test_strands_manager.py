"""What `SessionDBSessionManager` tells the storage, so that it need not guess."""

import asyncio

import pytest
from strands.storage import InMemoryStorage

from sessiondb import ConflictError, InvalidInputError, NotFoundError
from sessiondb.integrations.strands import SessionDBSessionManager, SessionDBStorage
from tests.support import bytes_on_disk
from tests.support.contract import ANSWERED, ASKED, Contract
from tests.support.strands import NOTICE, Stub, agent, manager, texts

pytestmark = pytest.mark.every_engine
LONG_TURN = [("look_up", {})] * 30


class TestContract(Contract):
    tool, refuses = "strands", ("cut",)

    def make(self, db, folder):
        agent(SessionDBSessionManager("chat", storage=SessionDBStorage(db)), ANSWERED)(ASKED)

    def read(self, db, session):
        return agent(SessionDBSessionManager(session.id, storage=SessionDBStorage(db))).messages


@pytest.fixture
def storage(db):
    return SessionDBStorage(db)


@pytest.fixture
def ours(storage):
    return lambda **options: SessionDBSessionManager("chat", storage=storage, **options)


def said(db):
    return [message.text for message in db.get("chat").messages() if message.text]


def restored(db):
    return texts(agent(SessionDBStorage(db)).messages)


@pytest.mark.parametrize("options", [{}, {"save_latest_on": "message"}, {"snapshot_trigger": lambda **_: True}])
def test_a_turn_that_is_longer_than_the_window_is_kept_whole(db, ours, options):
    agent(ours())("sloe")
    agent(ours(**options), *LONG_TURN, "Done.")("plum")
    (peer := agent(manager(InMemoryStorage()), *LONG_TURN, "Done."))("plum")
    assert said(db) == ["sloe", "re: sloe", "plum", "Done."]
    assert [message.role for message in db.get("chat").messages()][3:-1] == ["assistant", "tool"] * 30
    assert (db.get("chat").count(), db.usage()[0].calls, restored(db)[-38:]) == (64, 32, texts(peer.messages)[-38:])


def test_a_long_turn_is_no_stale_one_with_their_manager_either(db, storage, caplog):
    agent(storage)  # only to look
    (chat := agent(storage, "Yes.", *LONG_TURN))("sloe")
    chat("plum")
    assert "last turn" not in caplog.text


@pytest.mark.parametrize("change", ["turn", "state"])
def test_a_stale_agent_is_always_refused_and_its_turn_is_not_logged(db, ours, change):
    (stale := agent(sessions := ours()))("sloe")
    other = agent(its := ours())
    other.state.set("paid", True)
    other("plum") if change == "turn" else its.sync_agent(other)
    agent(ours())
    with pytest.raises(ConflictError):
        stale("bullace")
    asyncio.run(sessions.restore_snapshot(stale))
    stale("damson")
    assert (said(db), agent(ours()).state.get("paid")) == (restored(db), True)
    assert said(db)[::2] == ["sloe", *["plum"] * (change == "turn"), "damson"]


def test_an_undo_is_no_conflict_and_no_warning_whoever_has_looked(db, ours, caplog):
    agent(ours())("sloe")
    agent(ours())
    (chat := agent(ours()))("plum")
    del chat.messages[-2:]
    chat("damson")
    assert (restored(db)[::2], said(db)[::2], caplog.text) == (["sloe", "damson"], ["sloe", "plum", "damson"], "")


def test_an_edit_erases_nothing(db, ours):
    (chat := agent(sessions := ours(snapshot_trigger=lambda **_: True)))("plum")
    chat.messages.pop()
    chat.messages[0]["content"] = [{"text": "damson"}]
    chat()
    first = asyncio.run(sessions.list_snapshot_ids(chat))[0]
    asyncio.run(sessions.restore_snapshot(chat, snapshot_id=first))
    assert (texts(chat.messages), restored(db)) == (["plum", "re: plum"], ["damson", "re: damson"])


@pytest.mark.parametrize("strategy", ["invocation", "message"])
def test_a_guardrails_redaction_erases(db, ours, strategy):
    agent(ours(save_latest_on=strategy), Stub.BLOCK)("nightshade")
    assert said(db) == restored(db) == [NOTICE, "Blocked."]
    assert "nightshade" not in repr(list(db.get("chat").entries(None)))


@pytest.mark.sqlite_only
def test_a_blocked_prompt_never_reaches_the_disk(path, ours):
    agent(ours(), Stub.BLOCK)("nightshade")
    assert b"nightshade" not in bytes_on_disk(path.parent)


def test_a_deleted_session_stays_away_but_a_new_agent_may_bring_its_messages(db, ours):
    (old := agent(ours()))("plum")
    db.delete("chat")
    with pytest.raises(NotFoundError):
        old("sloe")
    agent(ours(), messages=old.messages[:2])("damson")
    assert restored(db)[::2] == ["plum", "damson"]


def test_it_writes_under_the_storages_claim(db, storage, ours):
    with storage.claim("chat"):
        agent(ours())("plum")
    assert said(db) == ["plum", "re: plum"]


def test_another_storage_is_refused():
    with pytest.raises(InvalidInputError, match="must be a SessionDBStorage"):
        SessionDBSessionManager("chat", storage=InMemoryStorage())
