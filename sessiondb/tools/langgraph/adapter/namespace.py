"""One namespace of the long-term store, in one session. For `("users", "ada")` its id is `memories:users.ada`.

    key/KEY                      a page with the item's two times, by which its value is found
    item/UPDATED/CREATED/KEY     a page with the value, so that a scan gives the newest first
    expiry/KEY                   for an item with a TTL, a page with the time at which it expires, and the TTL
    expiring                     a label, once any item has had one
    under/DIGEST                 a label for each prefix of the namespace, by which it is listed

Times are microseconds since the epoch. All that finds an item is in names and numbers, which no redaction changes.
This is a permanent format: a change that an earlier release would misread takes a new protocol.
"""

import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, TypedDict

from sessiondb import Session
from sessiondb.adapting import protocols
from sessiondb.adapting.names import named_number, number_name
from sessiondb.tools.langgraph.layout import KINDS, NAMESPACE_IDS, STORE, path_of

Path = tuple[str, ...]

LONGEST_PATH, LONGEST_KEY = 503, 979  # in bytes: what the rest leaves of an id, and of a page's name

EXPIRING = "expiring"
_KEYS, _ITEMS, _EXPIRIES = "key/", "item/", "expiry/"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Stored(TypedDict):
    """The arguments of LangGraph's `Item`."""

    namespace: Path
    key: str
    value: dict[str, Any]
    created_at: datetime
    updated_at: datetime


class Put(NamedTuple):
    """An item that is to be written. One that is copied brings its times."""

    value: dict[str, Any]
    ttl: int | None = None
    times: tuple[int, int] | None = None  # created and updated
    expires_at: int | None = None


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
        self.session, self._pages = session, session.pages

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

    def put(self, key: str, put: Put) -> None:
        created = updated = now()
        if before := self._pages.get(_KEYS + key):
            self._pages.delete(_item_page(key, *before))
            created, updated = before[0], max(updated, before[1] + 1)  # even if the clock is behind
        created, updated = put.times or (created, updated)
        self._pages.update({_item_page(key, created, updated): put.value, _KEYS + key: [created, updated]})
        if put.ttl is None:
            self._drop_expiry(key)
        else:
            self._pages[_EXPIRIES + key] = [put.expires_at or now() + put.ttl, put.ttl]
            self.session.label({EXPIRING: ""})

    def delete(self, key: str) -> None:
        if times := self._pages.pop(_KEYS + key, None):
            self._pages.delete(_item_page(key, *times))
            self._drop_expiry(key)

    def updated(self) -> dict[str, int]:
        """Each item's time, without its value."""
        return {page.name.removeprefix(_KEYS): page.value[1] for page in self._pages.scan(_KEYS)}

    def expiry(self, key: str) -> tuple[int, int] | None:
        """When it expires, and its TTL."""
        found = self._pages.get(_EXPIRIES + key) if EXPIRING in self.session.labels else None
        return (found[0], found[1]) if found else None

    def renew(self, key: str) -> None:
        if expiry := self.expiry(key):
            self._pages[_EXPIRIES + key] = [now() + expiry[1], expiry[1]]

    def expired(self) -> list[str]:
        return [page.name.removeprefix(_EXPIRIES) for page in self._pages.scan(_EXPIRIES) if page.value[0] < now()]

    def _drop_expiry(self, key: str) -> None:
        if EXPIRING in self.session.labels:
            self._pages.delete(_EXPIRIES + key)

    def is_empty(self) -> bool:
        return next(self._pages.scan(reverse=True, limit=1), None) is None  # from the end, which has small pages

    def _stored(self, name: str, value: Any) -> Stored:
        _, updated, created, key = name.split("/", 3)
        return Stored(namespace=self.path, key=key, value=value, created_at=_time(created), updated_at=_time(updated))


def now() -> int:
    return time.time_ns() // 1000


def microseconds(moment: datetime) -> int:
    return (moment.astimezone(UTC) - _EPOCH) // timedelta(microseconds=1)


def _item_page(key: str, created: int, updated: int) -> str:
    return f"{_ITEMS}{number_name(updated)}/{number_name(created)}/{key}"


def _time(name: str) -> datetime:
    return _EPOCH + timedelta(microseconds=named_number(name))
