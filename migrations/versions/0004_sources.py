"""Sources, standing rules, checksums, which releases a schema admits, and a search index's mark of its store."""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

Integer = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Name = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")

_CHECKED = (
    *("sessions", "session_data", "pages", "labels", "entries", "runs", "branches", "loose_tips", "claims"),
    *("temporary_directories", "moved_directories"),
)
_OLD_INDEX = "search_state, search_blocks, search_sessions, search_runs, search_values, search_words"
_UUID = re.compile("[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
# Not the forks that were made in the store, which have the same labels and data.
_TRANSCRIPTS = """
SELECT s.key, s.scope, s.id, s.uid, l.value FROM labels l JOIN sessions s ON s.key = l.session_key
WHERE l.name = 'tool' AND l.value IN ('claude-code', 'codex') AND s.family IS NULL
UNION ALL
SELECT s.key, s.scope, s.id, s.uid, 'pi' FROM session_data d JOIN sessions s ON s.key = d.session_key
WHERE d.data LIKE :pi AND s.family IS NULL"""


def upgrade() -> None:
    sources = op.create_table(
        "sources",
        sa.Column("id", Name, primary_key=True),
        sa.Column("scope", Name, primary_key=True),
        sa.Column("tool", sa.Text, nullable=False),
        sa.Column("is_archive", sa.Boolean, nullable=False),
        sa.Column("root", Name),
        sa.Column("session_key", Integer),
        sa.Column("kept_labels", sa.Text, nullable=False),
        sa.Column("checksum", sa.Integer),
        sa.Column("ledger", sa.Text),
        sa.Column("ledger_checksum", sa.Integer),
        sa.Column("lines", sa.LargeBinary, nullable=False),
        sa.Column("lines_checksum", sa.Integer),
    )
    op.create_index("sources_by_session", "sources", ["session_key"])
    op.create_index("sources_by_root", "sources", ["root"])
    op.create_table(
        "standing_rules",
        sa.Column("target", Name, primary_key=True),
        sa.Column("origin", Name, primary_key=True),
        sa.Column("label", Name, primary_key=True),
        sa.Column("checksum", sa.Integer),
        sqlite_with_rowid=False,
    )
    compatibility = op.create_table(
        "compatibility",
        sa.Column("revision", Name, primary_key=True),
        sa.Column("oldest", sa.Text, nullable=False),
        sqlite_with_rowid=False,
    )
    op.bulk_insert(compatibility, [{"revision": "0004", "oldest": "0004"}])
    op.bulk_insert(sources, list(_sources()))
    op.execute(
        "INSERT INTO labels (session_key, name, value) SELECT session_key, 'tool', tool FROM sources WHERE tool = 'pi' "
        "AND NOT EXISTS (SELECT 1 FROM labels l WHERE l.session_key = sources.session_key AND l.name = 'tool')"
    )
    _add_checksums()
    # The index of a store that had this path before must not pass for this one's.
    op.execute(f"UPDATE housekeeping SET scrubbed_state = 'new {os.urandom(8).hex()}'")
    if op.get_bind().dialect.name == "postgresql":
        _copy_grants("pages", to="sources, standing_rules, compatibility, checksum_backlog, forks")
        # The search index has other columns now, and only its owner could drop it later.
        op.execute(f"DROP TABLE IF EXISTS {_OLD_INDEX}")


def downgrade() -> None:
    """An update can then bring back what was erased."""
    for table in ("forks", "checksum_backlog", "compatibility", "standing_rules", "sources"):
        op.drop_table(table)
    for table in _CHECKED:
        op.drop_column(table, "checksum")
    for column in ("source_count", "branch_count", "label_count"):
        op.drop_column("sessions", column)


def _add_checksums() -> None:
    """Columns with no default, for which neither engine rewrites a row."""
    op.create_table(
        "checksum_backlog",
        sa.Column("name", Name, primary_key=True),
        sa.Column("through", sa.Text, nullable=False),
        sqlite_with_rowid=False,
    )
    for column in ("label_count", "branch_count", "source_count"):
        op.add_column("sessions", sa.Column(column, Integer))
    for table in _CHECKED:
        op.add_column(table, sa.Column("checksum", sa.Integer))
    for table in (*_CHECKED, "sources"):
        op.execute(f"INSERT INTO checksum_backlog SELECT '{table}', '[]' WHERE EXISTS (SELECT 1 FROM {table})")
    session = sa.ForeignKey("sessions.key", ondelete="CASCADE", name="forks_session")
    op.create_table(
        "forks",
        sa.Column("session_key", Integer, session, primary_key=True, autoincrement=False),
        sa.Column("family", Integer, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("forks_by_family", "forks", ["family"])
    op.execute("INSERT INTO forks SELECT key, family FROM sessions WHERE family IS NOT NULL")


def _sources() -> Iterator[dict[str, Any]]:
    """One for each transcript that was imported. Its next update finds out which lines were read."""
    rows = op.get_bind().execute(sa.text(_TRANSCRIPTS), {"pi": '{"pi":{"header":{%'}).all()
    found = {key: (_own_id(key, str(id), tool), id, scope, uid, tool) for key, scope, id, uid, tool in rows}
    taken = set()
    for key, (own_id, _, scope, uid, tool) in sorted(found.items(), key=lambda item: item[1][0] != item[1][1]):
        name = _digest(tool, own_id), _digest(str(scope))
        if name in taken:  # it was moved, and then imported again. No file leads to it, but it is an archive still.
            name = _digest(str(uid), key), name[1]
        taken.add(name)
        fields = {"tool": tool, "is_archive": True, "session_key": key, "kept_labels": "", "lines": b""}
        yield {"id": name[0], "scope": name[1], **fields}


def _own_id(key: int, id: str, tool: str) -> str:
    """The tool's. One that is no UUID may have been given by a move, and the lines then tell."""
    if tool == "pi" or _UUID.fullmatch(id):
        return id
    # In a fork of Claude Code's the first lines are the original's. In one of Codex's, the original's header is second.
    field, order = ('%"sessionId"%', "DESC") if tool == "claude-code" else ('%"session_meta"%', "ASC")
    sql = f"SELECT value FROM entries WHERE family = :key AND value LIKE :field ORDER BY seq {order} LIMIT 10"
    for (text,) in op.get_bind().execute(sa.text(sql), {"key": key, "field": field}).all():
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            match json.loads(text):
                case {"sessionId": str(own)} | {"type": "session_meta", "payload": {"id": str(own)}}:
                    return own if _UUID.fullmatch(own) else id
    return id


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def _copy_grants(model: str, to: str) -> None:
    """Else the roles that were let into the store could no longer import, redact or prune."""
    op.execute(f"""DO $$ DECLARE granted record; BEGIN
  FOR granted IN SELECT a.* FROM pg_class c, aclexplode(c.relacl) a WHERE c.oid = CAST('{model}' AS regclass) LOOP
    EXECUTE 'GRANT ' || granted.privilege_type || ' ON {to} TO '
      || CASE granted.grantee WHEN 0 THEN 'PUBLIC' ELSE quote_ident(pg_get_userbyid(granted.grantee)) END;
  END LOOP;
END $$""")
