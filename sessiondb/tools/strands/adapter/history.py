"""One agent's messages in a session's log. Use it in a transaction or a snapshot."""

import itertools
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sessiondb import CorruptError, Entry, ExistsError, Session
from sessiondb.adapting.names import hashed_name
from sessiondb.toolbox import Place
from sessiondb.tools.strands.adapter.snapshots import pack, require_loadable, unpack
from sessiondb.tools.strands.layout import COPY, EDIT, MAIN_PAGE, SESSION, SNAPSHOT, fields_of

# A text's hash, and which of the equal ones in its snapshot it is. It is never stored, as the text may be a secret.
Print = tuple[int, int]

_MARKER = "[REDACTED:"
_SHORTENED = re.compile(r"\.\.\. \[truncated: \d+ chars removed\] \.\.\.|\A\[image: \w+, \d+ bytes\]\Z")


def prints(texts: Sequence[str]) -> list[Print]:
    counts: dict[int, int] = {}
    found = []
    for digest in map(hash, texts):
        counts[digest] = count = counts.get(digest, 0) + 1
        found.append((digest, count))
    return found


def message_of(id: str) -> str:
    """What the ids of all of a message's forms have in common."""
    return id.rpartition("-")[0]


class History:
    """Each form of each message is one entry. Only a redaction takes one away."""

    def __init__(self, session: Session, agent: str, texts: Mapping[str, str]) -> None:
        """`texts` are entries that it need not read, by id. Its own copy stays true to the store."""
        self._session, self._agent, self.texts = session, agent, dict(texts)
        self._first = ""  # the agent that has `main`, once that was read
        self.added: set[str] = set()  # the ids of the messages that were new to `write`

    def read(self, ids: Sequence[str]) -> list[str]:
        if not self.texts.keys() >= set(ids):
            self.texts |= {id: unpack(data) for id, data in self._session.tail(len(ids), branch=self._branch).items()}
        for id in set(ids) - self.texts.keys():
            if (entry := self._session.entry(id)) is None:
                raise CorruptError(
                    f"session {self._session.id!r} lacks a message of this snapshot, as its entry {id!r} was popped "
                    "or trimmed; write an earlier snapshot in its place, or restore a backup"
                )
            self.texts[id] = unpack(entry.data)
        return [self.texts[id] for id in ids]

    def write(
        self, texts: Sequence[str], known: Sequence[str | None], latest: Sequence[str], *, may_redact: bool
    ) -> list[str]:
        """The messages' ids. `known` has those that were found before, and `latest` those of the latest snapshot."""
        ids, held = [], set(latest)
        for index, (text, id) in enumerate(zip(texts, known, strict=True)):
            if id and (id in held or self._session.entry(id)):
                ids.append(id)
                continue
            name = self.name(message := fields_of(value := pack(text)))
            if not message.get("tracking_id") and [*known] == [*latest[:index], None, *latest[index + 1 :]]:
                name = message_of(latest[index]) if latest[index:] else name  # it has nothing else to be known by
            try:
                ids.append(self._append(value, "message", f"{name}-0"))
                self.added.add(ids[-1])
            except ExistsError:
                ids.append(self._change(name, value, texts[index + 1 :], {*ids, *known}, may_redact))
        return ids

    def name(self, message: dict[str, Any]) -> str:
        return hashed_name(self._agent, str(message.get("tracking_id") or uuid.uuid4()))

    @property
    def _branch(self) -> str:
        self._first = self._first or self._session.pages.get(MAIN_PAGE, self._agent)
        return "main" if self._first == self._agent else f"agent/{self._agent}"

    def _append(self, value: object, kind: str, id: str, branch: str | None = None) -> str:
        entry = self._session.append(value, branch=branch or self._branch, kind=kind, id=id)
        require_loadable(Place(SESSION, kind), value, entry.data)
        self.texts[id] = unpack(entry.data)
        if entry.parent is None:
            self._session.pages.setdefault(MAIN_PAGE, self._agent)
        return id

    def _change(self, name: str, value: object, later: Sequence[str], others: set[str | None], may_redact: bool) -> str:
        """Keep another form of a message. `later` are the messages after it, and `others` the ids of the rest."""
        forms: list[Entry] = []
        while form := self._session.entry(f"{name}-{len(forms)}"):
            if unpack(form.data) == unpack(value):
                return form.id
            forms.append(form)
        new, old, id = fields_of(value), fields_of(forms[-1].data), f"{name}-{len(forms)}"
        if _adds_nothing(new, old):
            # The agent may have cut it from a text that has since been redacted here.
            is_redacted = unpack(forms[-1].data).count(_MARKER) > unpack(value).count(_MARKER)
            return forms[-1].id if is_redacted else self._append(value, COPY, id)
        # A guardrail's redaction arrives as any other save. It is told by what it does to the last user message.
        is_last = (
            may_redact and new.get("role") == "user" and all(fields_of(text).get("role") != "user" for text in later)
        )
        is_same = all(new.get(key) == old.get(key) for key in ("role", "tracking_id"))
        if is_last and is_same and others.isdisjoint(form.id for form in forms) and (notice := _notice(new)):
            self._erase(forms, value, notice)
            return forms[0].id
        return self._append(value, EDIT, id)

    def _erase(self, forms: list[Entry], value: object, notice: str) -> None:
        """Entries never change, so those from the message on are taken off and appended again, under their ids."""
        session, gone = self._session, {form.id for form in forms}
        # What was rewound is put on branches meanwhile, so that it is redacted too, and not lost.
        entries = list(session.entries(None))
        ends = {entry.id for entry in entries} - {entry.parent for entry in entries} - {*session.branches().values()}
        rewound = {f"rewound/{hashed_name(id)}": id for id in ends}
        for branch, id in rewound.items():
            session.set_branch(branch, id)
        self.texts.clear()
        tails = {
            branch: list(itertools.dropwhile(lambda entry: entry.id not in gone, session.entries(branch)))
            for branch in session.branches()
        }
        for branch, tail in tails.items():
            for _ in tail:
                session.pop(branch=branch)
        session.trim()
        for branch, tail in tails.items():
            for entry in tail:
                if session.entry(entry.id):  # with an earlier branch
                    session.set_branch(branch, entry.id)
                elif entry.id in gone:
                    self._append(value, "message" if entry.id == forms[0].id else COPY, entry.id, branch)
                else:
                    session.append(entry.data, branch=branch, kind=entry.kind, id=entry.id)
        for branch in rewound:
            session.delete_branch(branch)
        # An earlier snapshot can have copies of its blocks, in an archive or with an interrupt.
        blocks = [block for form in forms for block in _blocks(fields_of(form.data))]
        for page in list(session.pages.scan(f"session/scopes/agent/{self._agent}/")):
            if SNAPSHOT.fullmatch(page.name) and (new := _replaced(page.value, blocks, notice)) != page.value:
                session.pages[page.name] = new


def _blocks(message: dict[str, Any]) -> Iterator[Any]:
    """With a tool's result, the blocks within that."""
    for block in content if isinstance(content := message.get("content"), list) else ():
        match block:
            case {"toolResult": dict(result)}:
                yield from _blocks(result)
            case _:
                yield block


def _notice(message: dict[str, Any]) -> str | None:
    """The text, if that is all that the message has: once, or once in each tool's result, as a guardrail leaves it."""
    match list(_blocks(message)):
        case [{"text": str(text)}, *_] as blocks if blocks == [{"text": text}] * len(message["content"]):
            return text if len(blocks) == 1 or all("toolResult" in block for block in message["content"]) else None
    return None


def _adds_nothing(new: dict[str, Any], old: dict[str, Any]) -> bool:
    """Whether each block is as it was, was cut short, or was shortened or offloaded by Strands."""
    before = list(_blocks(old))
    texts = [block["text"] for block in before if isinstance(block, dict) and isinstance(block.get("text"), str)]

    def is_from_old(block: object) -> bool:
        match block:
            case {"offloaded": _}:
                return True
            case {"text": str(text)} if _SHORTENED.search(text) or any(each.startswith(text) for each in texts):
                return True
        return block in before

    return all(map(is_from_old, _blocks(new)))


def _replaced(value: Any, blocks: list[Any], notice: str) -> Any:
    if isinstance(value, list):
        return [_replaced(item, blocks, notice) for item in value]
    if not isinstance(value, dict):
        return value
    return {"text": notice} if value in blocks else {key: _replaced(v, blocks, notice) for key, v in value.items()}
