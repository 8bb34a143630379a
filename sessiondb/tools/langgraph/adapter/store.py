"""`SessionDBStore`: LangGraph's interface to long-term memory, with a session for each namespace."""

import collections
import contextlib
import heapq
import itertools
import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager

from langgraph.store.base import (
    GetOp,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
)

from sessiondb import ANY, ClaimedError, InvalidInputError, Session, Store, aio
from sessiondb.adapting.access import StoreAccess, fixed_scope
from sessiondb.tools.langgraph import ranking
from sessiondb.tools.langgraph.adapter import matching
from sessiondb.tools.langgraph.adapter.namespace import (
    EXPIRING,
    Namespace,
    Path,
    Put,
    Stored,
    is_under,
    microseconds,
    now,
    session_id,
)
from sessiondb.tools.langgraph.adapter.operations import as_json, checked, count, to_put, window_of
from sessiondb.tools.langgraph.adapter.sweeper import SweepingStore
from sessiondb.tools.langgraph.layout import STORE, path_of, prefix_label, prefix_labels

Changes = dict[str, Put | None]  # by key; None deletes


class SessionDBStore(SweepingStore):
    """For `graph.compile(store=...)`, sync and async. It has no vector search. `ttl` is as for `PostgresStore`.

    The sessions that it creates are pinned, so that no prune removes them, unless `pinned` is False.
    """

    def __init__(
        self,
        db: Store | aio.Store,
        *,
        scope: str | os.PathLike[str] = "memories",
        pinned: bool = True,
        ttl: TTLConfig | None = None,
    ) -> None:
        self._aio = StoreAccess(db).aio
        self._db = self._aio.sync
        self._scope = fixed_scope(scope)
        self._pinned = pinned
        self.ttl_config = ttl

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """As in LangGraph's own stores, all the reads come first. The writes then land together, or none does."""
        ops = list(map(checked, ops))
        changes: dict[Path, Changes] = {}
        for op in ops:
            if isinstance(op, PutOp):
                changes.setdefault(tuple(op.namespace), {})[op.key] = to_put(op)
        results: list[Result] = [None] * len(ops)
        if not all(isinstance(op, PutOp) for op in ops):
            expiring: dict[Path, set[str]] = collections.defaultdict(set)
            with self._db.snapshot():
                results = [self._read(op, expiring) for op in ops]
            self._renew(expiring)
        if changes:
            with self._transaction(*changes):
                for path, its in changes.items():
                    self._write(path, its)
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        ops = list(ops)
        return await self._aio.run(
            lambda: self.batch(ops), writes=bool(self.ttl_config) or any(isinstance(op, PutOp) for op in ops)
        )

    def delete_namespace(self, prefix: tuple[str, ...]) -> int:
        """Delete a namespace and all under it, each in a transaction of its own. Returns how many there were.

        `"*"` is no wildcard here.
        """
        if not prefix:
            raise InvalidInputError("an empty prefix would delete every memory; name a namespace")
        checked(SearchOp(prefix))
        deleted = 0
        for namespace in self._under(tuple(prefix)):
            with self._transaction(namespace.path):
                if (session := self._session(namespace.path)) and is_under(session, namespace.path):
                    deleted += session.delete()
        return deleted

    async def adelete_namespace(self, prefix: tuple[str, ...]) -> int:
        return await self._aio.run(lambda: self.delete_namespace(prefix))

    def sweep_ttl(self) -> int:
        """Delete the items that have expired, in a transaction for each namespace. Returns how many there were."""
        swept = 0
        for found in self._db.list(scope=self._scope, labels={EXPIRING: ANY}):
            if is_under(found, ()):
                with contextlib.suppress(ClaimedError), self._transaction(path := path_of(found.id)):
                    if (session := self._session(path)) and (keys := Namespace(session).expired()):
                        self._write(path, dict.fromkeys(keys))
                        swept += len(keys)
        return swept

    async def asweep_ttl(self) -> int:
        return await self._aio.run(self.sweep_ttl)

    def _take(self, item: Item, ttl: float | None, expires_at: int | None = None) -> bool:
        """Put another store's item with its times, unless the one here is as new. Returns whether it did."""
        checked(op := PutOp(tuple(item.namespace), item.key, item.value, ttl=ttl))
        put, times = to_put(op), (microseconds(item.created_at), microseconds(item.updated_at))
        assert put is not None
        with self._transaction(op.namespace):
            if (session := self._session(op.namespace)) and (ours := Namespace(session).get(op.key)):
                expiry = Namespace(session).expiry(op.key)  # which a read renews, with no change of time
                if (ours["updated_at"], expiry[0] if expiry else 0) >= (item.updated_at, expires_at or 0):
                    return False
            self._write(op.namespace, {op.key: Put(put.value, put.ttl, times, expires_at)})
        return True

    def _read(self, op: Op, expiring: dict[Path, set[str]]) -> Result:
        """Adds to `expiring` the keys whose TTLs it is to renew."""
        if isinstance(op, PutOp | ListNamespacesOp):
            return None if isinstance(op, PutOp) else self._list_namespaces(op)
        result: Result
        if isinstance(op, GetOp):
            namespaces = [Namespace(session)] if (session := self._session(op.namespace)) else []
            found = (each.get(op.key) for each in namespaces if not self._is_omitted(each, op.key))
            items = [Item(**item) for item in found if item]
            result = items[0] if items else None
        else:
            namespaces = self._under(tuple(op.namespace_prefix))
            items = [*(result := self._search(op, namespaces))]
        by_path = {each.path: each for each in namespaces}
        for item in items if op.refresh_ttl else ():
            if by_path[item.namespace].expiry(item.key):
                expiring[item.namespace].add(item.key)
        return result

    def _renew(self, expiring: dict[Path, set[str]]) -> None:
        for path, keys in expiring.items():
            with self._db.transaction(id=session_id(path), scope=self._scope, touch=False):
                if session := self._session(path):
                    for key in keys:
                        Namespace(session).renew(key)

    def _search(self, op: SearchOp, namespaces: list[Namespace]) -> list[SearchItem]:
        """Newest first, but those with words of the `query` before all others, the best first."""
        is_wanted, window = matching.fields_test(as_json(op.filter or {}, "filter")), window_of(op)
        streams = (self._items(namespace, window.stop // len(namespaces) or 1) for namespace in namespaces)
        items = heapq.merge(*streams, key=lambda item: item["updated_at"], reverse=True)
        wanted = (SearchItem(**item) for item in items if is_wanted(item["value"]))
        return list(itertools.islice(_by_words(op.query, wanted) if op.query else wanted, window.start, window.stop))

    def _items(self, namespace: Namespace, step: int) -> Iterator[Stored]:
        return (item for item in namespace.newest_first(step) if not self._is_omitted(namespace, item["key"]))

    def _is_omitted(self, namespace: Namespace, key: str) -> bool:
        expiry = namespace.expiry(key) if self.ttl_config and self.ttl_config.get("omit_expired") else None
        return expiry is not None and expiry[0] <= now()

    def _list_namespaces(self, op: ListNamespacesOp) -> list[Path]:
        conditions = op.match_conditions or ()
        if any(condition.match_type not in ("prefix", "suffix") for condition in conditions):
            raise InvalidInputError("a condition's match_type must be 'prefix' or 'suffix'")
        depth, window = None if op.max_depth is None else count(op.max_depth, "max_depth"), window_of(op)
        prefix = next((condition.path for condition in conditions if condition.match_type == "prefix"), ())
        found = self._under(tuple(itertools.takewhile("*".__ne__, prefix)))
        paths = (each.path for each in found if EXPIRING not in each.session.labels or any(self._items(each, 1)))
        return sorted({path[:depth] for path in paths if all(matching.meets(path, c) for c in conditions)})[window]

    def _write(self, path: Path, changes: Changes) -> None:
        has_values = any(value is not None for value in changes.values())
        session = self._session(path) or (self._create(path) if has_values else None)
        if session is None:
            return
        namespace = Namespace(session)
        for key, put in changes.items():
            if put is None:
                namespace.delete(key)
            else:
                namespace.put(key, put)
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
    if not isinstance(text, str):
        raise InvalidInputError(f"a query must be a str, not {type(text).__name__}")
    rest = dict(enumerate(items))
    for at, score in ranking.by_words(text, [item.value for item in rest.values()]):
        (item := rest.pop(at)).score = score
        yield item
    yield from rest.values()
