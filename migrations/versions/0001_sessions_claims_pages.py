"""Sessions, claims and pages."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

Integer = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Name = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    _create_sessions()
    _create_claims()
    _create_housekeeping()
    _create_views()


def downgrade() -> None:
    for view in ("v_pages", "v_claims", "v_sessions"):
        op.execute(f"DROP VIEW {view}")
    for table in ("housekeeping", "temporary_directories", "claims", "pages", "session_data", "sessions"):
        op.drop_table(table)


def _create_sessions() -> None:
    op.create_table(
        "sessions",
        sa.Column("key", Integer, primary_key=True),
        sa.Column("scope", Name, nullable=False),
        sa.Column("id", Name, nullable=False),
        sa.Column("uid", sa.Text, nullable=False),
        sa.Column("revision", Integer, nullable=False),
        sa.Column("write_order", Integer, nullable=False),
        sa.Column("protocol", Integer, nullable=False),
        sa.Column("parent", sa.Text),
        sa.Column("created_at", Integer, nullable=False),
        sa.Column("updated_at", Integer, nullable=False),
        *_process("owner", required=False),
        sa.UniqueConstraint("scope", "id", name="sessions_name"),
        sa.CheckConstraint("id <> ''", name="sessions_id_given"),
        sa.CheckConstraint("revision >= 1", name="sessions_revision_positive"),
        sa.CheckConstraint("protocol >= 0", name="sessions_protocol_not_negative"),
        sqlite_autoincrement=True,
    )
    op.create_index("sessions_by_order", "sessions", ["write_order"])
    op.create_index("sessions_by_scope_order", "sessions", ["scope", "write_order"])
    owned = sa.text("owner_pid IS NOT NULL")
    op.create_index("sessions_with_owner", "sessions", ["key"], sqlite_where=owned, postgresql_where=owned)
    op.create_table(
        "session_data",
        _session_key("session_data"),
        sa.Column("revision", Integer, nullable=False),
        sa.Column("data", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("session_key"),
    )
    op.create_table(
        "pages",
        _session_key("pages"),
        sa.Column("name", Name, nullable=False),
        sa.Column("revision", Integer, nullable=False),
        sa.Column("updated_at", Integer, nullable=False),
        sa.Column("value", sa.Text),
        sa.Column("bytes", sa.LargeBinary),
        sa.PrimaryKeyConstraint("session_key", "name"),
        sa.CheckConstraint("(value IS NULL) <> (bytes IS NULL)", name="pages_value_or_bytes"),
    )


def _create_claims() -> None:
    op.create_table(
        "claims",
        sa.Column("scope", Name, primary_key=True),
        sa.Column("id", Name, primary_key=True),
        sa.Column("token", sa.Text, nullable=False),
        sa.Column("claimed_at", Integer, nullable=False),
        sa.Column("expires_at", Integer),
        sa.Column("presence_inode", sa.Text),
        sa.Column("presence_byte", Integer),
        *_process("holder", required=True),
        sa.CheckConstraint("(presence_inode IS NULL) = (presence_byte IS NULL)", name="claims_presence_whole"),
        sqlite_with_rowid=False,
    )


def _create_housekeeping() -> None:
    op.create_table(
        "temporary_directories",
        sa.Column("scope", Name, primary_key=True),
        sa.Column("id", Name, primary_key=True),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "housekeeping",
        sa.Column("id", Integer, primary_key=True, autoincrement=False),
        sa.Column("pruned_at", Integer, nullable=False),
        sa.Column("pruned_through", Integer, nullable=False),
        sa.Column("deletions", Integer, nullable=False),
        sa.Column("scrubbed_state", sa.Text),
        sa.CheckConstraint("id = 1", name="housekeeping_one_row"),
    )
    op.execute("INSERT INTO housekeeping (id, pruned_at, pruned_through, deletions) VALUES (1, 0, 0, 0)")


def _create_views() -> None:
    op.execute(f"""CREATE VIEW v_sessions AS
SELECT s.scope, s.id, s.uid, s.revision, s.protocol, s.parent, s.owner_pid, s.owner_host,
  {_iso("s.created_at")} AS created_at,
  {_iso("s.updated_at")} AS updated_at,
  s.write_order, d.data
FROM sessions s LEFT JOIN session_data d ON d.session_key = s.key""")
    op.execute(f"""CREATE VIEW v_claims AS
SELECT c.scope, c.id, c.holder_pid, c.holder_host,
  {_iso("c.claimed_at")} AS claimed_at,
  {_iso("c.expires_at")} AS expires_at
FROM claims c""")
    op.execute(f"""CREATE VIEW v_pages AS
SELECT s.scope, s.id, p.name, p.revision,
  {_iso("p.updated_at")} AS updated_at,
  p.value, p.bytes
FROM pages p JOIN sessions s ON s.key = p.session_key""")


def _iso(column: str) -> str:
    if op.get_bind().dialect.name == "postgresql":
        return f"""to_char(timestamp 'epoch' + {column} / 1000 * interval '1 ms', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"')"""
    return f"strftime('%Y-%m-%dT%H:%M:%fZ', {column} / 1000 / 1000.0, 'unixepoch')"


def _process(role: str, *, required: bool) -> list[sa.Column[Any]]:
    return [
        sa.Column(f"{role}_pid", Integer, nullable=not required),
        sa.Column(f"{role}_started", Integer),
        sa.Column(f"{role}_boot", sa.Text),
        sa.Column(f"{role}_namespace", sa.Text),
        sa.Column(f"{role}_host", sa.Text),
    ]


def _session_key(table: str) -> sa.Column[int]:
    parent = sa.ForeignKey("sessions.key", ondelete="CASCADE", name=f"{table}_session")
    return sa.Column("session_key", Integer, parent, nullable=False, autoincrement=False)
