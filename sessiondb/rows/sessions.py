"""The `sessions` table, and `session_data` and `forks` beside it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sessiondb.engine import Transaction
from sessiondb.engine.transaction import Query
from sessiondb.errors import RECOVER, CorruptError
from sessiondb.process import ProcessId
from sessiondb.records import Name
from sessiondb.rows import branches, checksums, families, housekeeping, labels
from sessiondb.rows.checksums import DATA, SESSIONS
from sessiondb.rows.columns import damaged_or_missing, from_process, in_batches, process_columns, to_process
from sessiondb.rows.runs import DEPTH_BITS

NEVER_STORED = -1  # a revision that nothing in the database has

Position = tuple[int, int]  # write_order, then key


class SessionRow(NamedTuple):
    """A session's own row, without its `data`."""

    key: int
    name: Name
    uid: str
    revision: int
    write_order: int
    protocol: int
    parent: str | None
    created_at: int
    updated_at: int
    owner: ProcessId | None
    is_damaged: bool = False  # then any field may be wrong, and the owner is one that stays UNKNOWN

    @property
    def position(self) -> Position:
        return self.write_order, self.key


class Data(NamedTuple):
    """A session's `data` as stored. It has no text if the row is damaged, and no revision either if that is missing."""

    revision: int | None
    text: str | None


class LogState(NamedTuple):
    """A session's place in its family's history."""

    family: int
    last_seq: int
    loose_tips: int | None


class Head(NamedTuple):
    """All that a write must know of its session first, from one statement."""

    key: int
    uid: str
    revision: int
    write_order: int
    others_newest_order: int
    claim_token: str | None
    family: int
    last_seq: int
    branch: str | None = None  # which the rest describe
    tip: int | None = None
    tip_checksum: int | None = None
    tip_id: str | None = None
    may_continue: bool = False  # the key after the tip is free to use, and there is no fork that could take it


SELECT = f"SELECT key, {SESSIONS.columns}, checksum FROM sessions"
# Bounded and cast, so that one damaged row cannot stop the writes to all the others.
_LAST_ORDER = 2**62
_NEWEST_ORDER = f"SELECT CAST(coalesce(max(write_order), 0) AS BIGINT) FROM sessions WHERE write_order < {_LAST_ORDER}"
_HEAD_OF = (
    f"SELECT s.key, s.uid, s.revision, s.write_order, ({_NEWEST_ORDER} AND key <> s.key), c.token, "
    "coalesce(s.family, s.key), s.last_seq{} FROM sessions s "
    "LEFT JOIN claims c ON c.scope = s.scope AND c.id = s.id {} WHERE s.scope = ? AND s.id = ?"
)
_HEAD = _HEAD_OF.format("", "")
_HEAD_AND_TIP = _HEAD_OF.format(
    ", CAST(? AS TEXT), b.tip, b.checksum, e.id, "
    "s.family IS NULL AND NOT EXISTS (SELECT 1 FROM sessions WHERE family = s.key) "
    f"AND EXISTS (SELECT 1 FROM runs WHERE key = b.tip >> {DEPTH_BITS} AND NOT sealed) "
    "AND NOT EXISTS (SELECT 1 FROM entries WHERE key = b.tip + 1)",
    "LEFT JOIN branches b ON b.session_key = s.key AND b.name = ? LEFT JOIN entries e ON e.key = b.tip",
)
_DATA_AND_LABELS = (
    "SELECT session_key, '', data, checksum, revision, (SELECT label_count FROM sessions WHERE key = session_key) "
    "FROM session_data WHERE session_key = {0} "
    "UNION ALL SELECT session_key, name, value, checksum, NULL, NULL FROM labels WHERE session_key = {0}"
)
_DATA_BY_KEY = _DATA_AND_LABELS.format("?")
_DATA_BY_NAME = _DATA_AND_LABELS.format("(SELECT key FROM sessions WHERE scope = ? AND id = ?)")
_FIND = f"{SELECT} WHERE scope = ? AND id = ?"
_SAME = "key = ? AND uid = ? AND scope = ? AND id = ?"
_EXISTS = f"SELECT 1 FROM sessions WHERE {_SAME}"
_INSERT, _WRITE_DATA = SESSIONS.insert, DATA.upsert
_TOUCH = (
    "UPDATE sessions SET revision = ?, last_seq = last_seq + ?, {}checksum = "
    + checksums.plus(f"? - revision % {checksums.PRIME}{{}}")
    + " WHERE key = ?"
)
_TOUCHES = {
    (time, order): _TOUCH.format(
        "updated_at = ?, " * time + "write_order = ?, " * order,
        f" - updated_at % {checksums.PRIME}" * time + f" - write_order % {checksums.PRIME}" * order,
    )
    for time in (False, True)
    for order in (False, True)
}
BATCH = 200


def to_row(tx: Transaction, columns: tuple[Any, ...]) -> SessionRow:
    tx.last_write = None  # whoever has seen a revision must see it move at the next write
    key, name = columns[0], Name(columns[1], columns[2])
    if checksums.holds(columns[1:]):
        return SessionRow._make((key, name, *columns[3:10], to_process(tx, columns[10:15]), False))
    return SessionRow._make((key, name, *columns[3:10], tx.process_id(0), True))


def sound(row: SessionRow) -> SessionRow:
    if row.is_damaged:
        raise damaged(row.name)
    return row


def handle_queries(name: Name) -> tuple[Query, Query]:
    """What `find` asks, and then `read_data_and_labels`."""
    return (_FIND, *name), (_DATA_BY_NAME, *name, *name)


def find(tx: Transaction, name: Name) -> SessionRow | None:
    found = tx.recall((_FIND, *name))
    return to_row(tx, found[0]) if found else None


def with_key(tx: Transaction, key: int) -> SessionRow | None:
    columns = tx.one(f"{SELECT} WHERE key = ?", key)
    return to_row(tx, columns) if columns else None


def find_again(tx: Transaction, row: SessionRow) -> SessionRow | None:
    columns = tx.one(f"{SELECT} WHERE {_SAME}", *_identity(row))
    return sound(to_row(tx, columns)) if columns else None


def exists_query(row: SessionRow) -> Query:
    return _EXISTS, *_identity(row)


def exists(tx: Transaction, row: SessionRow) -> bool:
    return bool(tx.recall(exists_query(row)))


def remember_existence(tx: Transaction, row: SessionRow) -> None:
    tx.remember(exists_query(row), [(1,)])


def _identity(row: SessionRow) -> tuple[object, ...]:
    """The uid too, as a key that was rolled back is given out again; and the name, which a move changes."""
    return row.key, row.uid, *row.name


def head_query(name: Name, branch: str | None) -> Query:
    return (_HEAD, *name) if branch is None else (_HEAD_AND_TIP, branch, branch, *name)


def head(tx: Transaction, row: SessionRow, branch: str | None) -> Head | None:
    """With no `branch` it may describe the main one, if the transaction knows that already."""
    found = tx.known.get(head_query(row.name, branch or "main")) if tx.is_block else None
    found = found or tx.recall(head_query(row.name, branch))
    if not found or found[0][:2] != (row.key, row.uid):
        return None
    if not isinstance((head := Head(*found[0])).revision, int):
        raise damaged(row.name)
    if head.tip_checksum is not None and head.tip_checksum != checksums.of((head.key, head.branch, head.tip)):
        raise damaged_or_missing(tx, "a branch", row.key)
    if head.tip is None and head.branch == "main" and head.last_seq:
        branches.of_session(tx, row.key)  # which raises if it has gone missing, lest the conversation begin again
    return head


def remember_head(tx: Transaction, row: SessionRow, head: Head) -> None:
    """As a write has left it, so that the next call in its transaction need not ask."""
    tx.remember(head_query(row.name, head.branch), [head])
    remember_existence(tx, row)


def require_head(tx: Transaction, row: SessionRow) -> Head:
    """For a row that this transaction has just found."""
    if found := head(tx, row, None):
        return found
    raise damaged(row.name)


def in_scope(tx: Transaction, scope: str) -> list[SessionRow]:
    return [to_row(tx, columns) for columns in tx.all(f"{SELECT} WHERE scope = ? ORDER BY id", scope)]


def without_owner(tx: Transaction, scope: str, ids: list[str]) -> set[str]:
    """Those of the ids that have a session with no owner."""
    sql = f"SELECT id FROM sessions WHERE scope = ? AND id IN ({', '.join('?' * len(ids))}) AND owner_pid IS NULL"
    return {id for (id,) in tx.all(sql, scope, *ids)}


def by_key(tx: Transaction, scope: str | None, after: int, limit: int, *, owned: bool) -> list[SessionRow]:
    """A stretch of the table. Its order does not change with writes, so a pass in steps misses nothing."""
    only_owned = "AND owner_pid IS NOT NULL" if owned else ""
    # `scope || ''` keeps the planner on the key: by way of the scope's index each step would sort it all.
    in_scope, scopes = ("", ()) if scope is None else ("AND scope || '' = ?", (scope,))
    batch = tx.all(f"{SELECT} WHERE key > ? {only_owned} {in_scope} ORDER BY key LIMIT ?", after, *scopes, limit)
    if batch and batch[-1][0] <= after:  # the next step would be this one again
        raise out_of_order()
    return [to_row(tx, columns) for columns in batch]


def every(tx: Transaction, scope: str | None = None, *, owned: bool = False) -> Iterator[SessionRow]:
    """By key, in bounded memory."""
    after = 0
    while batch := by_key(tx, scope, after, BATCH, owned=owned):
        yield from batch
        after = batch[-1].key


def newest_order(tx: Transaction) -> int:
    return int(tx.all(_NEWEST_ORDER)[0][0])


def writes_so_far(tx: Transaction) -> str:
    """Changes with every write to a session, unless that deletes it. It reads the whole table."""
    # Not every write moves the order. The remainder keeps the sum from overflowing.
    return ".".join(map(str, tx.all("SELECT count(*), max(key), sum(revision % 1000000007) FROM sessions")[0]))


def insert(tx: Transaction, row: SessionRow, data: str) -> SessionRow:
    """Returns `row` as it will be read, with the key that it was given."""
    nothing_else_yet = None, 0, None, 0, 0, 0
    key = tx.insert(_INSERT, *checksums.signed(*row.name, *row[2:9], *from_process(row.owner), *nothing_else_yet))
    write_data(tx, key, row.revision, data)
    tx.written.add(key)
    return row._replace(key=key, owner=to_process(tx, from_process(row.owner)))


def set_origin(tx: Transaction, row: SessionRow) -> None:
    """Its protocol, parent, time of creation and owner."""
    owner = dict(zip(process_columns("owner").split(", "), from_process(row.owner), strict=True))
    checksums.update(
        tx, SESSIONS, [row.key], protocol=row.protocol, parent=row.parent, created_at=row.created_at, **owner
    )


def set_protocol(tx: Transaction, key: int, protocol: int) -> None:
    tx.execute(f"UPDATE sessions SET {checksums.setting('protocol')} WHERE key = ?", protocol, protocol, key)


def free_order(tx: Transaction, wanted: int) -> int:
    """`wanted`, or if a session has that, one just after it. With no ties, a copy of the store keeps the order."""
    while tx.one("SELECT 1 FROM sessions WHERE write_order = ?", wanted):
        sql = "SELECT max(write_order) FROM sessions WHERE write_order BETWEEN ? AND ?"
        wanted = int(tx.all(sql, wanted, wanted + 999)[0][0]) + 1
    return wanted


def touch(tx: Transaction, key: int, revision: int, updated_at: int | None, order: int | None, appended: int) -> None:
    """With no `order` that column is not named, since SQLite would rewrite its indexes even for the same value."""
    times = (() if updated_at is None else (updated_at,)) + (() if order is None else (order,))
    sql = _TOUCHES[updated_at is not None, order is not None]
    tx.change_one(sql, revision, appended, *times, (revision + appended + sum(times)) % checksums.PRIME, key)
    tx.written.add(key)


def rename(tx: Transaction, key: int, name: Name) -> None:
    checksums.update(tx, SESSIONS, [key], scope=name.scope, id=name.id)


def rename_parent(tx: Transaction, parent: Name, id: str) -> None:
    for key in tx.all("SELECT key FROM sessions WHERE parent = ? AND scope || '' = ?", parent.id, parent.scope):
        checksums.update(tx, SESSIONS, key, parent=id)


def delete(tx: Transaction, row: SessionRow) -> bool:
    """Compare-and-delete: only that very session, and only at that revision. Its pages go with it."""
    log = log_state(tx, row.key)
    deleted = tx.execute(f"DELETE FROM sessions WHERE {_SAME} AND revision = ?", *_identity(row), row.revision)
    if deleted and not isinstance(log.family, int):
        families.mark_all_unswept(tx)
    elif deleted and log.last_seq:
        families.mark_unswept(tx, log.family)
    elif deleted:
        housekeeping.count_deletion(tx)
    return bool(deleted)


def log_state(tx: Transaction, key: int) -> LogState:
    columns = tx.one("SELECT coalesce(family, key), last_seq, loose_tips FROM sessions WHERE key = ?", key)
    return LogState(*columns or (key, 0, None))


def log_state_and_age(tx: Transaction, key: int) -> tuple[int, int | None, int, object]:
    """Its family, its loose tips and its revision, and the store's count of deletions."""
    family, loose_tips, revision, deletions = tx.one(
        "SELECT coalesce(family, key), loose_tips, CAST(revision AS BIGINT), (SELECT deletions FROM housekeeping) "
        "FROM sessions WHERE key = ?",
        key,
    ) or (key, None, 0, None)
    return family, loose_tips, revision, deletions


def set_log_state(tx: Transaction, key: int, state: LogState) -> None:
    tx.change_one(
        f"UPDATE sessions SET {checksums.setting(*LogState._fields)} WHERE key = ?",
        *(None if state.family == key else state.family, *state[1:]) * 2,
        key,
    )
    if state.family != key:
        tx.change_one("INSERT INTO forks (session_key, family) VALUES (?, ?) ON CONFLICT DO NOTHING", key, state.family)


def count(tx: Transaction) -> int:
    return int(tx.all("SELECT count(*) FROM sessions")[0][0])


def has_key(tx: Transaction, key: int) -> bool:
    return tx.one("SELECT 1 FROM sessions WHERE key = ?", key) is not None


def in_family(tx: Transaction, family: int) -> list[SessionRow]:
    return [
        to_row(tx, columns) for columns in tx.all(f"{SELECT} WHERE key = ? OR family = ? ORDER BY key", family, family)
    ]


def recorded_forks(tx: Transaction, family: int) -> list[int]:
    """Their keys, from a table of their own."""
    return [key for (key,) in tx.all("SELECT session_key FROM forks WHERE family = ?", family)]


def having_names(tx: Transaction, names: set[Name]) -> set[Name]:
    """Those that a session has. It reads the whole table, for a second opinion beside that of the index."""
    found: set[Name] = set()
    for marks, ids in in_batches({name.id for name in names}):
        sql = f"SELECT scope, id, uid FROM sessions WHERE id || '' IN ({marks})"  # no index has the uid
        found.update(Name(scope, id) for scope, id, _ in tx.all(sql, *ids))
    return found & names


def any_in_family(tx: Transaction, family: int) -> bool:
    return has_key(tx, family) or tx.one("SELECT 1 FROM sessions WHERE family = ? LIMIT 1", family) is not None


def read_data(tx: Transaction, key: int) -> Data:
    return _data(tx.one(f"{DATA.select} WHERE session_key = ?", key))


def _data(columns: Sequence[Any] | None) -> Data:
    return Data(columns[1], columns[2] if checksums.holds(columns) else None) if columns else Data(None, None)


def read_data_and_labels(tx: Transaction, row: SessionRow) -> tuple[Data, dict[str, str] | None]:
    """In one statement, as every handle needs both. The labels are None if one is damaged or missing."""
    data, count, rows = None, None, []
    for found in tx.known.get((_DATA_BY_NAME, *row.name, *row.name)) or tx.all(_DATA_BY_KEY, row.key, row.key):
        if found[1] == "":
            data, count = (found[0], found[4], found[2], found[3]), found[5]
        else:
            rows.append(found[:4])
    return _data(data), labels.verified(rows, count)


def own_bytes(tx: Transaction, key: int) -> int:
    """Those of its data and pages."""
    data, value, raw = map(tx.connection.byte_length.format, ("data", "value", "bytes"))
    sql = (
        f"SELECT coalesce((SELECT {data} FROM session_data WHERE session_key = ?), 0) + "
        f"coalesce((SELECT sum(coalesce({value}, {raw})) FROM pages WHERE session_key = ?), 0)"
    )
    return int(tx.all(sql, key, key)[0][0])


def data_revision(tx: Transaction, key: int) -> int | None:
    columns = tx.one("SELECT revision FROM session_data WHERE session_key = ?", key)
    return columns[0] if columns else None


def write_data(tx: Transaction, key: int, revision: int, data: str) -> None:
    tx.change_one(_WRITE_DATA, *checksums.signed(key, revision, data))


def out_of_order() -> CorruptError:
    return CorruptError(f"the table of sessions is damaged; {RECOVER}")


def damaged(name: Name) -> CorruptError:
    return CorruptError(f"the row of session {name} is damaged; `delete` it, {RECOVER}")
