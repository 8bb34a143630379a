"""`SessionDBStore`: LangGraph's interface to long-term memory, with a session for each namespace."""

import dataclasses
import datetime
import enum
import heapq
import itertools
import os
import re
import sys
import uuid
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any

from langgraph.store.base import (
    BaseStore,
    GetOp,
    InvalidNamespaceError,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    validate_op_namespace,
)

from sessiondb import ANY, InvalidInputError, Session, Store, aio
from sessiondb.adapting.access import StoreAccess, fixed_scope
from sessiondb.messages.text import plainly, texts
from sessiondb.tools.langgraph.adapter import matching
from sessiondb.tools.langgraph.adapter.namespace import (
    LONGEST_KEY,
    LONGEST_PATH,
    Namespace,
    Path,
    is_under,
    session_id,
)
from sessiondb.tools.langgraph.layout import STORE, prefix_label, prefix_labels

Changes = dict[str, dict[str, Any] | None]  # by key; None deletes


class SessionDBStore(BaseStore):
    """For `graph.compile(store=...)`, sync and async. It has no vector search and no TTL.

    The sessions that it creates are pinned, so that no prune removes them, unless `pinned` is False.
    """

    def __init__(
        self, db: Store | aio.Store, *, scope: str | os.PathLike[str] = "memories", pinned: bool = True
    ) -> None:
        self._aio = StoreAccess(db).aio
        self._db = self._aio.sync
        self._scope = fixed_scope(scope)
        self._pinned = pinned

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """As in LangGraph's own stores, all the reads come first. The writes then land together, or none does."""
        ops = list(map(_checked, ops))
        changes: dict[Path, Changes] = {}
        for op in ops:
            if isinstance(op, PutOp):
                changes.setdefault(tuple(op.namespace), {})[op.key] = _value_to_put(op)
        results: list[Result] = [None] * len(ops)
        if not all(isinstance(op, PutOp) for op in ops):
            with self._db.snapshot():
                results = list(map(self._read, ops))
        if changes:
            with self._transaction(*changes):
                for path, its in changes.items():
                    self._write(path, its)
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        ops = list(ops)
        return await self._aio.run(lambda: self.batch(ops), writes=any(isinstance(op, PutOp) for op in ops))

    def delete_namespace(self, prefix: tuple[str, ...]) -> int:
        """Delete a namespace and all under it, each in a transaction of its own. Returns how many there were.

        `"*"` is no wildcard here.
        """
        if not prefix:
            raise InvalidInputError("an empty prefix would delete every memory; name a namespace")
        _checked(SearchOp(prefix))
        deleted = 0
        for namespace in self._under(tuple(prefix)):
            with self._transaction(namespace.path):
                if (session := self._session(namespace.path)) and is_under(session, namespace.path):
                    deleted += session.delete()
        return deleted

    async def adelete_namespace(self, prefix: tuple[str, ...]) -> int:
        return await self._aio.run(lambda: self.delete_namespace(prefix))

    def _read(self, op: Op) -> Result:
        match op:
            case GetOp(path, key):
                found = (session := self._session(path)) and Namespace(session).get(key)
                return Item(**found) if found else None
            case SearchOp():
                return self._search(op)
            case ListNamespacesOp():
                return self._list_namespaces(op)
        return None

    def _search(self, op: SearchOp) -> list[SearchItem]:
        """Newest first, but those with words of the `query` before all others, the best first."""
        is_wanted, window = matching.fields_test(_as_json(op.filter or {}, "filter")), _window(op)
        namespaces = self._under(tuple(op.namespace_prefix))
        streams = (namespace.newest_first(window.stop // len(namespaces) or 1) for namespace in namespaces)
        items = heapq.merge(*streams, key=lambda item: item["updated_at"], reverse=True)
        wanted = (SearchItem(**item) for item in items if is_wanted(item["value"]))
        return list(itertools.islice(_by_words(op.query, wanted) if op.query else wanted, window.start, window.stop))

    def _list_namespaces(self, op: ListNamespacesOp) -> list[Path]:
        conditions = op.match_conditions or ()
        if any(condition.match_type not in ("prefix", "suffix") for condition in conditions):
            raise InvalidInputError("a condition's match_type must be 'prefix' or 'suffix'")
        depth, window = None if op.max_depth is None else _count(op.max_depth, "max_depth"), _window(op)
        prefix = next((condition.path for condition in conditions if condition.match_type == "prefix"), ())
        paths = (namespace.path for namespace in self._under(tuple(itertools.takewhile("*".__ne__, prefix))))
        return sorted({path[:depth] for path in paths if all(matching.meets(path, c) for c in conditions)})[window]

    def _write(self, path: Path, changes: Changes) -> None:
        has_values = any(value is not None for value in changes.values())
        session = self._session(path) or (self._create(path) if has_values else None)
        if session is None:
            return
        namespace = Namespace(session)
        for key, value in changes.items():
            if value is None:
                namespace.delete(key)
            else:
                namespace.put(key, value)
        if not has_values and namespace.is_empty():
            session.delete()

    def _create(self, path: Path) -> Session:
        labels = prefix_labels(path) + (["pinned"] if self._pinned else [])
        return self._db.create(session_id(path), scope=self._scope, protocol=STORE, labels=dict.fromkeys(labels, ""))

    def _session(self, path: Path) -> Session | None:
        return self._db.get(session_id(path), scope=self._scope)

    def _under(self, prefix: Path) -> list[Namespace]:
        """In the order of their ids, so that items of the same time keep their order from one page to the next."""
        labelled = self._db.list(scope=self._scope, labels={prefix_label(prefix): ANY})
        return [Namespace(found) for found in sorted(labelled, key=lambda found: found.id) if is_under(found, prefix)]

    def _transaction(self, *paths: Path) -> AbstractContextManager[None]:
        ids = list(map(session_id, paths))
        return self._db.transaction(id=ids[0] if len(ids) == 1 else ids, scope=self._scope)


def _by_words(text: str, items: Iterable[SearchItem]) -> Iterable[SearchItem]:
    """A query is mostly a user's message, of any length, in which a quotation mark or a star demands nothing."""
    from sessiondb.search import query, ranking

    if not isinstance(text, str):
        raise InvalidInputError(f"a query must be a str, not {type(text).__name__}")
    asked, rest = query.Query(re.sub('["*]', " ", text[: query.LONGEST])), dict(enumerate(items))
    for at, score in ranking.of_texts(asked, [texts(plainly(item.value)) for item in rest.values()]):
        (item := rest.pop(at)).score = score
        yield item
    yield from rest.values()


def _checked(op: Op) -> Op:
    if not isinstance(op, Op):
        raise InvalidInputError(f"a batch takes GetOp, SearchOp, PutOp and ListNamespacesOp, not {type(op).__name__}")
    paths = [c.path for c in op.match_conditions or ()] if isinstance(op, ListNamespacesOp) else [op[0]]
    if not all(isinstance(path, tuple | list) for path in paths):  # each letter of a str would be taken for a part
        raise InvalidInputError("a namespace must be a tuple of str, such as ('users', 'ada')")
    validate_op_namespace(op)
    if isinstance(op, GetOp | PutOp) and not isinstance(op.key, str):
        raise InvalidInputError(f"a key must be a str, not {type(op.key).__name__}")
    return op


def _value_to_put(op: PutOp) -> dict[str, Any] | None:
    if op.value is None:
        return None
    if op.ttl is not None:
        raise NotImplementedError("TTL is not supported by SessionDBStore; pass ttl=None")
    if not op.namespace:
        raise InvalidNamespaceError("an item's namespace cannot be empty")
    for what, text, longest in [("namespace", ".".join(op.namespace), LONGEST_PATH), ("key", op.key, LONGEST_KEY)]:
        if len(text.encode(errors="surrogatepass")) > longest:
            raise InvalidInputError(f"an item's {what} may have at most {longest} bytes")
    if not isinstance(op.value, Mapping):
        raise InvalidInputError(f"an item's value must be a dict, not {type(op.value).__name__}")
    return dict(_as_json(op.value, "value"))


def _as_json(value: Any, what: str) -> Any:
    """Convert the types that LangGraph's SQL stores do. Writing refuses whatever else is not JSON."""

    def convert(item: Any) -> Any:
        match item:
            case enum.Enum():
                return convert(item.value)
            case Mapping():
                return {key: convert(field) for key, field in item.items()}
            case list() | tuple():
                return list(map(convert, item))
            case datetime.date() | datetime.time():
                return item.isoformat()
            case uuid.UUID():
                return str(item)
        if dataclasses.is_dataclass(type(item)):
            return {field.name: convert(getattr(item, field.name)) for field in dataclasses.fields(item)}
        return item

    try:
        return convert(value)
    except RecursionError:
        raise InvalidInputError(f"the {what} contains itself, or is nested too deeply") from None


def _window(op: SearchOp | ListNamespacesOp) -> slice:
    start = _count(op.offset, "offset")
    return slice(start, min(start + _count(op.limit, "limit"), sys.maxsize))


def _count(value: object, what: str) -> int:
    if not isinstance(value, int) or value < 0:
        raise InvalidInputError(f"{what} must be a whole number, 0 or more")
    return min(value, sys.maxsize)
