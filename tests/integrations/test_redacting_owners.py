"""A redaction leaves what a framework's session is found by, and the command says so."""

import asyncio
import json

import pytest
from langgraph.graph import START, MessagesState, StateGraph

from sessiondb import Policy, RefusedError
from sessiondb.integrations import claude
from sessiondb.integrations.langgraph import SessionDBSaver
from sessiondb.integrations.openai_agents import SessionDBSession
from tests.support import ids
from tests.support.aio import on_a_loop
from tests.support.cli import call

MAIL = r"\w+@example\.org"
POLICY = Policy(redact={"mail": MAIL})


def langgraph(db, id, user):
    graph = StateGraph(MessagesState).add_node("answer", lambda state: {}).add_edge(START, "answer")
    config = {"configurable": {"thread_id": id, "customer": user}}
    graph.compile(SessionDBSaver(db, scope="s", labels=["customer"])).invoke({"messages": [("user", user)]}, config)


def openai(db, id, user):
    session = SessionDBSession(id, db, scope="s", labels={"customer": user})
    asyncio.run(session.add_items([{"role": "user", "content": user}]))


def claude_sdk(db, id, user):
    line = {"type": "user", "uuid": "u", "message": {"role": "user", "content": user}}
    asyncio.run(claude.SessionDBStore(db).append({"project_key": "s", "session_id": id}, [line]))
    db.get(id, scope="s").label({"customer": user})


@pytest.mark.parametrize("write", [langgraph, openai, claude_sdk])
def test_two_users_stay_two(db, path, tmp_path, write):
    for id in ("ada", "ben"):
        write(db, id, f"{id}@example.org")
        db.get(id, scope="s").label({"title": f"Of {id}@example.org"})
    both = [("s", "ada"), ("s", "ben")]
    assert db.redact(POLICY, dry_run=True) == db.redact(POLICY) == (both, both)
    [chat] = db.list(labels={"customer": "ada@example.org"})
    assert (chat.id, chat.labels["title"]) == ("ada", "Of [REDACTED:mail]")

    (policy := tmp_path / "policy.toml").write_text(f"redact.mail = '{MAIL}'")
    assert call(path, "scan", "--policy", policy).out.count("--fix leaves it") == 2
    outcome = call(path, "scan", "--fix", "--json", "--policy", policy)
    left = [(found["place"], found["reason"]) for found in json.loads(outcome.out)["findings"]]
    assert (outcome.status, left) == (4, [("labels.customer", "found_by")] * 2)
    for id in ("ada", "ben"):
        db.get(id, scope="s").label({"customer": id})
    assert call(path, "scan", "--fix", "--policy", policy).status == 0
    assert ids(db.list(labels={"customer": "ben"})) == ["ben"]


@on_a_loop
async def test_a_subagent_with_a_digest_for_a_name_is_still_listed(db):
    store, key = claude.SessionDBStore(db), {"project_key": "s", "session_id": "a"}
    subpath = "ada@example.org/" + "x" * 2000
    await store.append({**key, "subpath": subpath}, [{"type": "user", "uuid": "u"}])
    assert db.redact(POLICY) == ([], [("s", "a")])
    assert await store.list_subkeys(key) == [subpath]


def test_a_write_does_not_alter_any_label_of_a_thread_either(connect):
    with pytest.raises(RefusedError, match="label"):
        langgraph(db := connect(policy=POLICY), "ada", "ada@example.org")
    assert db.list() == []
