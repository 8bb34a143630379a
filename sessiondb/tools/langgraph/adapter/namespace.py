"""One namespace of the long-term store, in one session. For `("users", "ada")` its id is `memories:users.ada`.

    key/KEY                      a page with the item's two times, by which its value is found
    item/UPDATED/CREATED/KEY     a page with the value, so that a scan gives the newest first
    under/DIGEST                 a label for each prefix of the namespace, by which it is listed

Times are microseconds since the epoch. All that finds an item is in names and numbers, which no redaction changes.
This is a permanent format: a change to it takes a new protocol.
"""

import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, TypedDict

from sessiondb import Session
from sessiondb.adapting import protocols
from sessiondb.adapting.names import named_number, number_name
from sessiondb.tools.langgraph.layout import KINDS, NAMESPACE_IDS, STORE, path_of

Path = tuple[str, ...]

LONGEST_PATH, LONGEST_KEY = 503, 979  # in bytes: what the rest leaves of an id, and of a page's name

_KEYS, _ITEMS = "key/", "item/"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Stored(TypedDict):
    """The arguments of LangGraph's `Item`."""

    namespace: Path
    key: str
    value: dict[str, Any]
    created_at: datetime
    updated_at: datetime


def session_id(path: Path) -> str:
    """LangGraph allows no period in a part."""
    return NAMESPACE_IDS + ".".join(path)


def is_under(session: Session, prefix: Path) -> bool:
    """A label does not prove it: anyone may set one, and an earlier release left them on a fork or after a move."""
    is_namespace = session.protocol == STORE and session.id.startswith(NAMESPACE_IDS)
    return is_namespace and path_of(session.id)[: len(prefix)] == prefix


class Namespace:
    """The items of a namespace. The caller supplies the transaction or the snapshot."""

    def __init__(self, session: Session) -> None:
        if session.protocol != STORE:
            raise protocols.wrong_kind(session, KINDS[STORE])
        self.path = path_of(session.id)
        self._pages = session.pages

    def get(self, key: str) -> Stored | None:
        times = self._pages.get(_KEYS + key)
        page = times and self._pages.read(_item_page(key, *times))
        return self._stored(page.name, page.value) if page else None

    def newest_first(self, step: int) -> Iterator[Stored]:
        """It reads `step` items, and then more each time, as most callers stop early."""
        after = None
        while True:
            count = 0
            for page in self._pages.scan(_ITEMS, reverse=True, after=after, limit=step):
                after, count = page.name, count + 1
                yield self._stored(page.name, page.value)
            if count < step:
                return
            step *= 4

    def put(self, key: str, value: dict[str, Any]) -> None:
        created = updated = time.time_ns() // 1000
        if before := self._pages.get(_KEYS + key):
            self._pages.delete(_item_page(key, *before))
            created, updated = before[0], max(updated, before[1] + 1)  # even if the clock is behind
        self._pages.update({_item_page(key, created, updated): value, _KEYS + key: [created, updated]})

    def delete(self, key: str) -> None:
        if times := self._pages.pop(_KEYS + key, None):
            self._pages.delete(_item_page(key, *times))

    def is_empty(self) -> bool:
        return next(self._pages.scan(reverse=True, limit=1), None) is None  # from the end, which has small pages

    def _stored(self, name: str, value: Any) -> Stored:
        _, updated, created, key = name.split("/", 3)
        return Stored(namespace=self.path, key=key, value=value, created_at=_time(created), updated_at=_time(updated))


def _item_page(key: str, created: int, updated: int) -> str:
    return f"{_ITEMS}{number_name(updated)}/{number_name(created)}/{key}"


def _time(name: str) -> datetime:
    return _EPOCH + timedelta(microseconds=named_number(name))
