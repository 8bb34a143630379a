"""Random calls give the same answers and errors here as on both of pydantic-ai's own stores."""

import asyncio
import collections
import dataclasses
import random
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from pydantic_ai import BinaryContent, DeferredToolRequests
from pydantic_ai.conversation import Conversation, ConversationTypeAdapter
from pydantic_ai.conversation_store import ConversationEntry, ConversationRecord, InMemoryConversationStore
from pydantic_ai.exceptions import UserError
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, ToolCallPart, ToolReturnPart, UserPromptPart
from pydantic_ai.usage import RunUsage
from pydantic_ai_harness.conversation_store import SqliteConversationStore

from sessiondb.integrations.pydantic_ai import SessionDBConversationStore

NOON = datetime(2026, 5, 1, 12, tzinfo=UTC)
CALL = ToolCallPart("water", {"bed": 1}, "call")
PICTURE = BinaryContent(b"\xff\x00", media_type="application/pdf")
MESSAGES = [
    ModelRequest([UserPromptPart("Beans?", timestamp=NOON)], instructions="Be brief."),
    ModelRequest([UserPromptPart(["大根\x00", PICTURE], timestamp=NOON)]),
    ModelRequest([ToolReturnPart("water", {"litres": [1.5, None, 2**70]}, "call", timestamp=NOON)]),
    ModelResponse([TextPart("In May.")], timestamp=NOON),
    ModelResponse([CALL], timestamp=NOON, metadata={"$": ""}),
]
IDS, SCOPES, TITLES = ["a", "b", "c/ d"], [None, None, None, None, "ada", ""], [None, "", "Beans", "Peas\n"]


class Caller:
    """Makes the calls that its seed gives. Ids and revisions are random, so it numbers them as they first appear."""

    def __init__(self, store, seed):
        self.store, self.random = store, random.Random(seed)
        self.numbers, self.entries, self.copies = {}, ["none"], []

    async def step(self):
        calls = [self.save] * 5 + [self.branch, self.fork] * 2
        call = self.random.choice([*calls, self.save_old_copy, self.update, self.delete, self.read, self.stale_write])
        try:
            return call.__name__, "ok", self.plain(await call(self.random.choice(IDS), self.random.choice(SCOPES)))
        except (UserError, LookupError) as error:
            return call.__name__, type(error).__name__, None

    async def everything(self):
        records = await self.store.list_conversations()
        tips = [tip for record in records for tip in (record.head_id, *record.branches)]
        return self.plain([records, [await self.store.read_history(tip) for tip in tips]])

    def plain(self, value):
        match value:
            case list():
                return [self.plain(item) for item in value]
            case ConversationEntry():
                return self.number(value.id), self.number(value.parent_id), value.message
            case Conversation():
                return dataclasses.replace(value, revision=self.number(value.revision)), value.new_message_index
            case ConversationRecord():
                ids = {field: self.number(getattr(value, field)) for field in ("head_id", "forked_at", "revision")}
                fields = {**vars(value), **ids, "branches": list(map(self.number, value.branches)), "updated_at": None}
                return {key: list(v.values()) if key.startswith("branch_") else v for key, v in fields.items()}
        return value

    def number(self, id):
        return id and self.numbers.setdefault(id, len(self.numbers) + 1)

    def pick(self, *choices):
        return self.random.choice(choices)

    def point(self):
        at, entry = {"at": self.random.randint(-1, 4)}, {"from_entry": self.random.choice(self.entries[-12:])}
        return self.pick(at, at, entry, entry, entry, {}, at | entry)

    async def save(self, id, scope):
        loaded = await self.store.load(id, limit=self.pick(None, None, 0, 1, 3)) or Conversation(conversation_id=id)
        if self.random.random() < 0.3:
            loaded = ConversationTypeAdapter.validate_json(ConversationTypeAdapter.dump_json(loaded))
        if self.random.random() < 0.3:
            del loaded.messages[self.random.randint(0, len(loaded.messages)) :]
        loaded.messages += self.random.choices(MESSAGES, k=self.random.randint(0, 3))
        loaded.usage = RunUsage(requests=self.random.randint(0, 9), cost=self.pick(None, Decimal("0.0125")))
        loaded.deferred_tool_requests = self.pick(None, DeferredToolRequests(approvals=[CALL]))
        self.copies.append(dataclasses.replace(loaded))
        saved = await self.store.save(loaded, scope=scope)
        self.entries += [entry.id for entry in saved]
        return [saved, loaded]

    async def save_old_copy(self, id, scope):
        return await self.store.save(self.pick(Conversation(conversation_id=id), *self.copies[-3:]), scope=scope)

    async def branch(self, id, scope):
        record = await self.store.read_record(id)
        revision = self.pick(*[record and record.revision] * 5, "old")
        return await self.store.branch(id, **self.point(), expected_revision=revision, scope=scope)

    async def fork(self, id, scope):
        new, source = self.random.choice(IDS), self.pick({}, {"source_scope": None})
        if self.random.random() < 0.6:
            await self.store.delete(new)
        return await self.store.fork(id, **self.point(), new_conversation_id=new, scope=scope, **source)

    async def update(self, id, scope):
        given = {
            "title": self.random.choice(TITLES),
            "metadata": self.pick(None, {}, {"model": ["small", 1]}),
            "expected_title": self.random.choice(TITLES),
        }
        chosen = {key: value for key, value in given.items() if self.random.random() < 0.6}
        before = await self.store.read_record(id)
        after = await self.store.update(id, **chosen, scope=scope)
        return [after, after.updated_at == before.updated_at]

    async def delete(self, id, scope):
        return await self.store.delete(id, scope=scope)

    async def read(self, id, scope):
        limit = self.pick(None, 0, 1, 2, 10**12, -1)
        entries = await self.store.load_entries(id, limit=limit, scope=scope)
        listed = await self.store.list_conversations(scope=scope, limit=limit)
        return [
            entries,
            listed,
            [await self.store.read_history(entry.id, limit=limit) for entry in entries or ()],
            await self.store.read_entry(self.pick("none", *(entry.id for entry in entries or ()))),
        ]

    async def stale_write(self, id, scope):
        """What the base class passes on when it loses a race."""
        record = await self.store.read_record(id)
        lost_head = ConversationRecord(conversation_id=id, head_id="none", forked_from=self.random.choice(IDS))
        return await self.pick(
            lambda: self.store.write_record(lost_head, expected_revision=record and record.revision),
            lambda: self.store.write_record(dataclasses.replace(lost_head, head_id=None), expected_revision="old"),
            lambda: self.store.write_details(id, {"title": "Late"}, expected_revision="old"),
            lambda: self.store.write_details(
                id, {"title": "Late"}, expected_revision=record.revision if record else "old", expected={"title": None}
            ),
            lambda: self.store.delete_record(id, expected_revision="old"),
        )()


@pytest.mark.every_engine
def test_random_calls_answer_as_on_its_own_stores(connect, tmp_path):
    db, outcomes = connect(durability="normal"), collections.Counter()

    async def compare(seed):
        stores = [SessionDBConversationStore(db, scope=str(seed)), InMemoryConversationStore()]
        if seed % 2:  # which is slow
            stores.append(SqliteConversationStore(database=tmp_path / f"{seed}.db"))
        callers = [Caller(store, seed) for store in stores]
        for step in range(80):
            ours, *theirs = [await caller.step() for caller in callers]
            assert [ours] * len(theirs) == theirs, (seed, step)
            outcomes[ours[:2]] += 1
            if step % 10 == 9:
                db.prune()
                callers[0].store = SessionDBConversationStore(db, scope=str(seed))
                ours, *theirs = [await caller.everything() for caller in callers]
                assert [ours] * len(theirs) == theirs, (seed, step)

    for seed in range(4):
        asyncio.run(compare(seed))
    assert db.check() == []
    assert all(outcomes[call, "ok"] >= 5 for call in ("save", "branch", "fork", "update", "delete", "read")), outcomes
    assert all(outcomes[call, "ConversationConflict"] for call in ("save", "branch", "fork", "stale_write")), outcomes
