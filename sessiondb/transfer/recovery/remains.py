"""Gathers every row that can be read of a damaged store, in a scratch database whose columns take anything."""

import contextlib
import itertools
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from sessiondb import values
from sessiondb.rows import checksums
from sessiondb.rows.columns import to_value
from sessiondb.rows.directories import is_digest
from sessiondb.transfer.recovery.blocks import Blocks
from sessiondb.transfer.recovery.btrees import Node, Row

NAMES, PAGE_NAMES = "sqlite_autoindex_sessions_1", "sqlite_autoindex_pages_1"


class _Tree(NamedTuple):
    """A table or an index that is worth reading, with its columns in the order in which they are stored."""

    columns: str
    has_rowid: bool
    # Whether a row looks like one of its own, for blocks that damage has cut off. Without it those are passed over.
    resembles: Callable[[list[Any]], object] | None = None
    key: str = ""  # of several rows that have it, the first is kept

    def fits(self, row: Row | None) -> bool:
        # A row lacks the columns that later revisions added.
        names = self.columns.split(", ")
        added = ("family", "label_count") if "last_seq" in names else ("checksum",)
        widths = [len(names), *(at for at, name in enumerate(names) if name in added)]
        return row is not None and (row.rowid is not None) == self.has_rowid and len(row.columns) in widths


def _types(*types: Any) -> Callable[[list[Any]], bool]:
    return lambda columns: all(map(isinstance, columns, types))


_NONE = type(None)  # in the place of a column that is the rowid
_SCHEMA = _Tree("type, name, tbl_name, rootpage, sql", True, _types(str, str, str, int))
_TREES = {
    "alembic_version": _Tree("version_num", True, _types(str)),
    "sessions": _Tree(f"key, {checksums.SESSIONS.columns}, checksum", True, _types(_NONE, str, str, str), "key"),
    "session_data": _Tree("key, revision, data, checksum", True, _types(_NONE, int, str), "key"),
    "pages": _Tree(
        "session, name, revision, updated_at, value, bytes, checksum", True, _types(int, str, int, int), "session, name"
    ),
    "entries": _Tree(f"{checksums.ENTRIES.columns}, checksum", True, _types(_NONE, int, str), "key"),
    "runs": _Tree("key, family, parent, sealed, checksum", True, lambda columns: columns[3] in (0, 1), "key"),
    "loose_tips": _Tree("key, family, tip, previous, checksum", True, _types(_NONE, int, int), "key"),
    "unswept_families": _Tree("key, stamp", True, _types(_NONE, int), "key"),
    "branches": _Tree("session, name, tip, checksum", False, _types(int, str, int | None), "session, name"),
    "labels": _Tree("session, name, value, checksum", False, _types(int, str, str), "session, name"),
    "moved_directories": _Tree(
        "digest, folder, checksum", False, lambda columns: all(map(is_digest, columns[:2])), "digest"
    ),
    "sources": _Tree(
        "id, scope, tool, is_archive, root, session, kept_labels, checksum, "
        "ledger, ledger_checksum, lines, lines_checksum",
        True,
        lambda columns: all(map(is_digest, columns[:2])),
        "id, scope",
    ),
    "standing_rules": _Tree("target, origin, label, checksum", False),
    # These indexes repeat what matters of a row, and so can tell what was lost or make up for it.
    NAMES: _Tree("scope, id, session", False, key="session"),
    PAGE_NAMES: _Tree("session, name, at", False, key="session, name"),
    "labels_by_value": _Tree("name, value, session", False),
}
# What is spoilt in a row that fails its checksum, so that its loss is told. With nothing, the row is left out, and
# missed by those that lead to it. Sessions and sources are checked where they are rebuilt.
_CHECKED = {
    **dict.fromkeys(("entries", "runs", "loose_tips"), ()),
    "session_data": ("data",),
    "pages": ("value",),
    "branches": ("tip",),
    "labels": ("value",),
    "moved_directories": ("folder",),
    "standing_rules": ("target",),
}
_SPOILT = 0.5  # which no column holds


class Remains:
    """The rows, in tables named like the originals but with `session_names` and `page_names` for two indexes.

    `damaged` has the trees of which something could not be read. An entry that is damaged is left out.
    """

    def __init__(self, blocks: Blocks, scratch: sqlite3.Connection) -> None:
        self._blocks, self._scratch = blocks, scratch
        self._placed: set[int] = set()  # blocks whose tree is known
        self.damaged: set[str] = set()
        for name, tree in _TREES.items():
            # `at` is the rowid, and `is_stray` says that the row's table was guessed.
            columns = f"{tree.columns}, {'at, ' * (name == 'pages')}is_stray{f', UNIQUE ({tree.key})' * bool(tree.key)}"
            scratch.execute(f"CREATE TABLE {_table(name)} ({columns})")
        self.roots = self._read_schema()

    def gather(self) -> None:
        for name in _TREES:
            for row in self._rows_under(self.roots[name], name) if self.roots.get(name) else ():
                self._keep(name, row, is_stray=False)
        if unknown := {name for name in _TREES if not self.roots.get(name)} | self.damaged:
            self._gather_strays(unknown)
        if "labels" in self.damaged:
            self._scratch.execute(
                "INSERT OR IGNORE INTO labels SELECT session, name, value, NULL, 0 FROM labels_by_value"
            )
        self._scratch.execute(
            # What looked like a branch may be a row of the index of ids, or of pages.
            "DELETE FROM branches WHERE is_stray AND tip IS NOT NULL "
            "AND NOT EXISTS (SELECT 1 FROM entries WHERE key = tip AND id <> name)"
        )
        self._scratch.execute("CREATE INDEX by_name ON sessions (scope, id)")
        self._scratch.execute("CREATE INDEX by_session ON sources (session)")
        self._scratch.execute("CREATE INDEX by_rowid ON pages (at)")

    def rows(self, sql: str, *parameters: object) -> Iterator[Any]:
        return self._scratch.execute(sql, parameters)

    def row(self, sql: str, *parameters: object) -> Any:
        return self._scratch.execute(sql, parameters).fetchone()

    def _read_schema(self) -> dict[str, int]:
        """Where each tree begins. For a view, and where two claim one place, 0."""
        rows = list(self._rows_under(1, "schema"))
        if "schema" in self.damaged:
            rows += (row for _, found in self._strays({"schema": _SCHEMA}) for row in found)
        roots = {row.columns[1]: row.columns[3] for row in rows if _types(str, str, str, int)(row.columns)}
        claims = Counter(roots.values())
        return {name: root if claims[root] == 1 else 0 for name, root in roots.items()}

    def _rows_under(self, root: int, name: str) -> Iterator[Row]:
        tree = _TREES.get(name, _SCHEMA)
        for number, node in self._nodes_under(root):
            is_own = node is not None
            for row in node.rows() if node else ():
                if row and tree.fits(row):
                    yield row
                else:
                    is_own = False
            if is_own:
                self._placed.add(number)
            else:
                self.damaged.add(name)

    def _nodes_under(self, root: int) -> Iterator[tuple[int, Node | None]]:
        pending, visited = [root], set()
        while pending:
            node = None
            if (number := pending.pop()) not in visited:
                visited.add(number)
                with contextlib.suppress(ValueError):
                    node = Node(self._blocks, number)
                    pending += reversed(node.children)
            yield number, node

    def _gather_strays(self, names: set[str]) -> None:
        if "schema" in self.damaged:
            self.damaged |= names
        for name, root in self.roots.items():
            if name not in _TREES:
                self._placed.update(number for number, _ in self._nodes_under(root))
        for name, rows in self._strays(_TREES):
            if name in names:
                self.damaged.add(name)
                for row in rows:
                    self._keep(name, row, is_stray=True)

    def _strays(self, trees: dict[str, _Tree]) -> Iterator[tuple[str, list[Row]]]:
        """The rows of each block that no tree leads to, with the first of `trees` that they all look like."""
        free = self._blocks.free()
        for number in range(1, self._blocks.count + 1):
            if number not in self._placed and number not in free:
                try:
                    rows = list(filter(None, Node(self._blocks, number).rows()))
                except ValueError:
                    continue
                for name, tree in trees.items() if rows else ():
                    if tree.resembles and all(tree.fits(row) and tree.resembles(row.columns) for row in rows):
                        yield name, rows
                        break

    def _keep(self, name: str, row: Row, *, is_stray: bool) -> None:
        names = _TREES[name].columns.split(", ")
        columns = [column for column, _ in itertools.zip_longest(row.columns, names)]
        if names[0] == "key":
            columns[0] = row.rowid
        if name in _CHECKED and not checksums.holds(columns[name in ("runs", "loose_tips") :]):
            if not _CHECKED[name]:
                return
            for column in _CHECKED[name]:
                columns[names.index(column)] = _SPOILT
        if name == "pages":
            columns.append(row.rowid)
        if name != "entries" or is_sound(to_value(*columns[-3:-1])):
            marks = "?, " * len(columns)
            self._scratch.execute(f"INSERT OR IGNORE INTO {_table(name)} VALUES ({marks}?)", (*columns, is_stray))


def is_sound(stored: object) -> bool:
    try:
        values.decode(stored)
    except ValueError:
        return False
    return True


def _table(tree: str) -> str:
    return {NAMES: "session_names", PAGE_NAMES: "page_names"}.get(tree, tree)
