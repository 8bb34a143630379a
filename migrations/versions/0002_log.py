"""The log: entries, branches, and the history that forks share."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

Integer = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Name = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("sessions", sa.Column("family", Integer))
    op.add_column("sessions", sa.Column("last_seq", Integer, nullable=False, server_default=sa.text("0")))
    op.add_column("sessions", sa.Column("loose_tips", Integer))
    forked = sa.text("family IS NOT NULL")
    op.create_index("sessions_by_family", "sessions", ["family"], sqlite_where=forked, postgresql_where=forked)
    _create_entries()
    _create_tips()
    _create_view()


def downgrade() -> None:
    op.execute("DROP VIEW v_entries")
    for table in ("unswept_families", "loose_tips", "branches", "runs", "entries"):
        op.drop_table(table)
    op.drop_index("sessions_by_family", "sessions")
    for column in ("loose_tips", "last_seq", "family"):
        op.drop_column("sessions", column)


def _create_entries() -> None:
    op.create_table(
        "entries",
        sa.Column("key", Integer, primary_key=True, autoincrement=False),
        sa.Column("family", Integer, nullable=False),
        sa.Column("id", Name, nullable=False),
        sa.Column("seq", Integer, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("created_at", Integer, nullable=False),
        sa.Column("size", Integer, nullable=False),
        sa.Column("value", sa.Text),
        sa.Column("bytes", sa.LargeBinary),
        sa.CheckConstraint("(value IS NULL) <> (bytes IS NULL)", name="entries_value_or_bytes"),
    )
    op.create_index("entries_by_id", "entries", ["family", "id"])
    op.create_table(
        "runs",
        sa.Column("key", Integer, primary_key=True),
        sa.Column("family", Integer, nullable=False),
        sa.Column("parent", Integer),
        sa.Column("sealed", sa.Boolean, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("runs_by_family", "runs", ["family"])
    op.create_table(
        "unswept_families",
        sa.Column("family", Integer, primary_key=True, autoincrement=False),
        sa.Column("stamp", Integer, nullable=False),
    )


def _create_tips() -> None:
    session = sa.ForeignKey("sessions.key", ondelete="CASCADE", name="branches_session")
    op.create_table(
        "branches",
        sa.Column("session_key", Integer, session, nullable=False, autoincrement=False),
        sa.Column("name", Name, nullable=False),
        sa.Column("tip", Integer),
        sa.PrimaryKeyConstraint("session_key", "name"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "loose_tips",
        sa.Column("key", Integer, primary_key=True),
        sa.Column("family", Integer, nullable=False),
        sa.Column("tip", Integer, nullable=False),
        sa.Column("previous", Integer),
        sqlite_autoincrement=True,
    )
    op.create_index("loose_tips_by_family", "loose_tips", ["family"])


# The keys of the entries that the session `s` sees.
_SEEN = """
  WITH RECURSIVE
    loose (tip, previous) AS (
      SELECT l.tip, l.previous FROM loose_tips l WHERE l.key = s.loose_tips
      UNION SELECT l.tip, l.previous FROM loose JOIN loose_tips l ON l.key = loose.previous),
    reached (tip) AS (
      SELECT tip FROM (SELECT b.tip FROM branches b WHERE b.session_key = s.key UNION SELECT tip FROM loose) AS tips
      UNION SELECT runs.parent FROM reached JOIN runs ON runs.key = reached.tip >> 28)
  SELECT seen.key FROM (SELECT max(tip) AS top FROM reached GROUP BY tip >> 28) AS tops
  CROSS JOIN entries seen WHERE seen.key BETWEEN ((tops.top >> 28) << 28) AND tops.top"""


def _create_view() -> None:
    # The walk is a subquery of the session, so that asking for one session walks only that one.
    if op.get_bind().dialect.name == "postgresql":
        time = """to_char(timestamp 'epoch' + e.created_at / 1000 * interval '1 ms', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"')"""
        join, condition = f"CROSS JOIN LATERAL ({_SEEN}) AS k JOIN entries e ON e.key = k.key", ""
    else:
        time = "strftime('%Y-%m-%dT%H:%M:%fZ', e.created_at / 1000 / 1000.0, 'unixepoch')"
        join, condition = "CROSS JOIN entries e", f"WHERE e.key IN ({_SEEN})"
    op.execute(f"""CREATE VIEW v_entries AS
SELECT s.scope, s.id, e.seq, e.id AS entry_id, p.id AS parent_id, e.kind,
  {time} AS created_at,
  e.value AS data, e.bytes
FROM sessions s
{join}
JOIN runs r ON r.key = e.key >> 28
LEFT JOIN entries p ON p.key = CASE WHEN (e.key & 268435455) = coalesce(r.parent & 268435455, 0) + 1
  THEN r.parent ELSE e.key - 1 END
{condition}""")
