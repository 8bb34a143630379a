"""Sessions in the order of writes, narrowed by scope, parent, labels and time."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from sessiondb.engine import Transaction
from sessiondb.records import ANY, Unconditional
from sessiondb.rows import sessions
from sessiondb.rows.columns import in_batches
from sessiondb.rows.sessions import Position, SessionRow


class Filter(NamedTuple):
    """Which sessions are wanted. For a label or the parent, a str must be equal and None absent."""

    scope: str | None = None
    parent: str | Unconditional | None = ANY
    labels: Mapping[str, str | Unconditional | None] = {}  # ANY means present
    since: int | None = None  # last written then or later
    until: int | None = None  # last written before then


EVERY = Filter()


class _Sql(NamedTuple):
    """A piece of a statement, and its parameters."""

    text: str
    parameters: tuple[object, ...] = ()


def newest_first(tx: Transaction, wanted: Filter, after: Position | None = None) -> Iterator[SessionRow]:
    """Its cost follows the sessions that have the rarest of the things wanted, not the store."""
    keys = _rarest(tx, wanted)
    return _in_order(tx, wanted, after) if keys is None else _sorted(tx, wanted, after, keys)


def among(tx: Transaction, wanted: Filter, keys: Iterable[int]) -> Iterator[SessionRow]:
    """As `newest_first`, of the sessions with those keys."""
    where, found = _conditions(wanted, None, " || ''"), []
    for marks, batch in in_batches(keys):
        sql = f"SELECT CAST(write_order AS BIGINT), key FROM sessions WHERE key IN ({marks}) AND {where.text}"
        found += tx.all(sql, *batch, *where.parameters)
    return filter(None, (sessions.with_key(tx, key) for _, key in sorted(found, reverse=True)))


def keys_of(tx: Transaction, wanted: Filter, id: str | None = None) -> set[int]:
    """With `id`, only of the sessions that have it, in any scope."""
    if rarest := _rarest(tx, wanted):
        where = _conditions(wanted, None, " || ''")
        where = _Sql(f"key IN ({rarest.text}) AND {where.text}", rarest.parameters + where.parameters)
    else:
        where = _conditions(wanted, None, "")
    if id is not None:
        where = _Sql(f"{where.text} AND id || '' = ?", (*where.parameters, id))
    return {key for (key,) in tx.all(f"SELECT key FROM sessions WHERE {where.text}", *where.parameters)}


def under(tx: Transaction, wanted: Filter, top: str, protocol: int) -> Iterator[SessionRow]:
    """As `newest_first`, of the sessions with that protocol whose scope begins with `top` and a slash."""
    sql = "SELECT key FROM sessions WHERE scope > ? AND scope < ? AND protocol = ?"
    return _sorted(tx, wanted, None, _Sql(sql, (f"{top}/", f"{top}0", protocol)))


def selects(tx: Transaction, wanted: Filter, row: SessionRow) -> bool:
    return wanted.scope in (None, row.name.scope) and (not wanted.labels or any(among(tx, wanted, [row.key])))


def scope_after(tx: Transaction, scope: str | None) -> str | None:
    """The next scope that has a row, or with None the first."""
    sql = "SELECT min(scope) FROM sessions WHERE scope " + (">= ''" if scope is None else "> ?")
    found = tx.all(sql, *([] if scope is None else [scope]))[0][0]
    if found is not None and not (isinstance(found, str) and (scope is None or found > scope) and "\0" not in found):
        raise sessions.out_of_order()
    return found


def _in_order(tx: Transaction, wanted: Filter, after: Position | None) -> Iterator[SessionRow]:
    """Down the index of the order, which can stop early."""
    size = 8  # most callers want the first few
    ends: set[int] = set()  # a damaged index can lead in a circle
    while True:
        where = _conditions(wanted, after, "")
        sql = f"{sessions.SELECT} WHERE {where.text} ORDER BY write_order DESC, key DESC LIMIT ?"
        batch = [sessions.to_row(tx, columns) for columns in tx.all(sql, *where.parameters, size)]
        yield from batch
        if len(batch) < size:
            return
        if batch[-1].key in ends:
            raise sessions.out_of_order()
        ends.add(batch[-1].key)
        after, size = batch[-1].position, min(size * 8, sessions.BATCH)


def _sorted(tx: Transaction, wanted: Filter, after: Position | None, keys: _Sql) -> Iterator[SessionRow]:
    """By sorting those that `keys` selects. The `+ 0` and `|| ''` keep the planner off the other indexes."""
    where = _conditions(wanted, None, " || ''")
    if after:
        where = _Sql(f"{where.text} AND (write_order + 0, key + 0) < (?, ?)", where.parameters + after)
    sql = (
        f"SELECT key FROM sessions WHERE key IN ({keys.text}) AND {where.text} ORDER BY write_order + 0 DESC, key DESC"
    )
    for (key,) in tx.all(sql, *keys.parameters, *where.parameters):
        if row := sessions.with_key(tx, key):
            yield row


def _rarest(tx: Transaction, wanted: Filter) -> _Sql | None:
    """The query for the keys of the smallest indexed set that holds all that are wanted. None if that is the scope."""
    sets: list[_Sql] = []
    for name, value in wanted.labels.items():
        if value is not None:
            label = _label(name, value)
            sets.append(_Sql(f"SELECT session_key FROM labels WHERE {label.text}", label.parameters))
    if isinstance(wanted.parent, str):
        sets.append(_Sql("SELECT key FROM sessions WHERE parent = ?", (wanted.parent,)))
    scope = _Sql("SELECT key FROM sessions WHERE scope = ?", (wanted.scope,))
    if sets and wanted.scope is not None:
        sets.insert(0, scope)
    bound = 256
    while len(sets) > 1:  # each is counted only up to a bound, which grows until one falls short of it
        for keys in sets:
            if tx.all(f"SELECT count(*) FROM ({keys.text} LIMIT ?) AS found", *keys.parameters, bound)[0][0] < bound:
                return None if keys is scope else keys
        bound *= 8
    return sets[0] if sets else None


def _conditions(wanted: Filter, after: Position | None, unindexed: str) -> _Sql:
    parts = [_Sql("true")]
    if wanted.scope is not None:
        parts.append(_Sql(f"scope{unindexed} = ?", (wanted.scope,)))
    if wanted.parent is not ANY:
        parts.append(_Sql("parent IS NULL") if wanted.parent is None else _Sql("parent || '' = ?", (wanted.parent,)))
    for name, value in wanted.labels.items():
        label = _label(name, value)
        # A count, since a planner may turn EXISTS into a join that begins at the labels.
        found = f"(SELECT count(*) FROM labels WHERE session_key = sessions.key AND {label.text})"
        parts.append(_Sql(f"{found} = {value is not None:d}", label.parameters))
    for test, time in ((">=", wanted.since), ("<", wanted.until)):
        if time is not None:
            parts.append(_Sql(f"updated_at + 0 {test} ?", (time,)))
    if after:
        parts.append(_Sql("(write_order, key) < (?, ?)", after))
    return _Sql(" AND ".join(part.text for part in parts), sum((part.parameters for part in parts), ()))


def _label(name: str, value: object) -> _Sql:
    return _Sql("name = ? AND value = ?", (name, value)) if isinstance(value, str) else _Sql("name = ?", (name,))
