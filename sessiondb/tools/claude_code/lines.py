"""How the lines of a Claude transcript become entries: their ids, and which lines are dropped as repeats.

Claude Code may write a `uuid` again with other content, and the SDK's reader takes the last. The SDK also sends lines
twice, when it retries a batch or imports a file again. So a line is compared with the stored versions of its `uuid`.

A repeat is stored only where the SDK would otherwise read something else:

    it is the batch's last of its `uuid`, and the newest stored version differs     b:"Run", b:"Runner", b:"Run"
    it is the batch's last message, and has no reply or is a subagent's             b, its sibling c, b

Any other is a replay, and moves neither the conversation's end nor the summary's `git_branch`. So an import in several
batches may store a few lines again, but once it ends it reads as the file does.

The first version's entry id is the digest of [branch, uuid], and later ones take the first free of [branch, uuid, "2"]
and so on. Content has no part in it. A line without a `uuid`, or whose id a rule matches, gets an id of the store's.
"""

import contextlib
import itertools
import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sessiondb import Entry, ExistsError, RefusedError, Session, Store
from sessiondb.adapting.names import hashed_name


def entry_id(branch: str, uuid: str, version: int = 1) -> str:
    """Not the uuid itself: a subagent's transcript may repeat it, and a rule may match it.

    The content has no part in it, as a digest would let someone test guesses at what the policy took out.
    """
    return hashed_name(branch, uuid) if version == 1 else hashed_name(branch, uuid, str(version))


def append_lines(db: Store, session: Session, branch: str, lines: Sequence[Any]) -> list[Entry]:
    """Append all but the repeats, and return the new entries. Call it in a transaction."""
    # Nearly always every uuid is new, and nothing need be read. RefusedError: a rule may match even an entry's id.
    with contextlib.suppress(ExistsError, RefusedError), db.transaction(id=session.id, scope=session.scope):
        return [
            session.append(line, branch=branch, id=entry_id(branch, uuid) if (uuid := _uuid(line)) else None)
            for line in lines
        ]

    allowed = _after_policy(db, session, branch, lines)
    transcript = _Transcript(session, branch)
    before = len(transcript.entries)
    final = {_uuid(line): index for index, line in enumerate(lines)}
    for index, line in enumerate(lines):
        versions = transcript.versions(line)
        if final[_uuid(line)] == index:  # the reader takes this one, so it must equal the latest version
            versions = versions[-1:]
        if not versions or {_content(line), _content(allowed[index])}.isdisjoint(_content(v.data) for v in versions):
            transcript.append(line)

    # The reader ends the conversation at the leaf written last, so a repeat is stored if it moves that end.
    if (last := _last_message(allowed)) is not None and transcript.would_end_at(lines[last]):
        transcript.append(lines[last])
    return transcript.entries[before:]


class _Transcript:
    """A branch's entries in memory, indexed by id and by uuid."""

    def __init__(self, session: Session, branch: str) -> None:
        self._session, self._branch = session, branch
        self.entries: list[Entry] = []
        self._by_id: dict[str, int] = {}
        self._by_uuid: defaultdict[str | None, list[int]] = defaultdict(list)
        for entry in session.entries(branch):
            self._index(entry)

    def versions(self, line: Any) -> list[Entry]:
        """The entries with the line's uuid, oldest first. A policy may have taken it from their data or their ids."""
        if not (uuid := _uuid(line)):
            return []
        by_id = (self._by_id[id] for id in self._taken_ids(uuid) if id in self._by_id)
        return [self.entries[index] for index in sorted({*by_id, *self._by_uuid[uuid]})]

    def append(self, line: Any) -> None:
        id = entry_id(self._branch, uuid, len(self._taken_ids(uuid)) + 1) if (uuid := _uuid(line)) else None
        try:
            self._index(self._session.append(line, branch=self._branch, id=id))
        except RefusedError:  # a rule matches the id; the line itself was admitted earlier
            self._index(self._session.append(line, branch=self._branch))

    def would_end_at(self, message: Any) -> bool:
        """Whether appending a stored message again would move the end of the conversation to it."""
        lines = [entry.data for entry in self.entries]
        last = _last_message(lines)
        if last is None or self.entries[last] in self.versions(message):
            return False
        if _last_message([lines[last], message]) == 0:  # a side message does not displace a main one
            return False
        # A subagent's conversation ends at its last message, leaf or not.
        return self._branch != "main" or _uuid(message) in _leaves(lines)

    def _taken_ids(self, uuid: str) -> list[str]:
        """The ids of the uuid's versions, including entries that a rewind left off the branch."""
        ids = (entry_id(self._branch, uuid, version) for version in itertools.count(1))
        return list(itertools.takewhile(lambda id: id in self._by_id or self._session.entry(id), ids))

    def _index(self, entry: Entry) -> None:
        self._by_id[entry.id] = len(self.entries)
        self._by_uuid[_uuid(entry.data)].append(len(self.entries))
        self.entries.append(entry)


class _Rollback(Exception):
    """Raised to roll a transaction back."""


def _after_policy(db: Store, session: Session, branch: str, lines: Sequence[Any]) -> list[Any]:
    """The lines as the policy would store them. Only a write can tell, so one is made and rolled back."""
    with contextlib.suppress(_Rollback), db.transaction(id=session.id, scope=session.scope):
        written = session.extend(lines, branch=branch)
        raise _Rollback
    return [entry.data for entry in written]


def _uuid(line: Any, field: str = "uuid") -> str | None:
    value = line.get(field) if isinstance(line, dict) else None
    return value if value and isinstance(value, str) else None


def _content(line: dict[str, Any]) -> str:
    """As text, since in Python 1 equals True. Without the uuid, which one policy may redact and the next not."""
    return json.dumps({**line, "uuid": None}, sort_keys=True)


def _is_message(line: Any) -> bool:
    return _uuid(line) is not None and line.get("type") in ("user", "assistant")


def _last_message(lines: Sequence[Any]) -> int | None:
    """Its index. As for the SDK's reader, the main conversation's messages go before all others."""
    messages = [index for index, line in enumerate(lines) if _is_message(line)]
    main = [index for index in messages if not any(map(lines[index].get, ("isSidechain", "isMeta", "teamName")))]
    return max(main or messages, default=None)


def _leaves(lines: Sequence[Any]) -> set[str | None]:
    """The uuids at which a conversation may end: from each line that has no child, all up to the nearest message."""
    latest = {_uuid(line): line for line in lines if _uuid(line)}
    found: set[str | None] = set()
    for uuid in latest.keys() - {_uuid(line, "parentUuid") for line in lines}:
        while uuid in latest and uuid not in found:
            found.add(uuid)
            if not _is_message(latest[uuid]):
                uuid = _uuid(latest[uuid], "parentUuid")
    return found
