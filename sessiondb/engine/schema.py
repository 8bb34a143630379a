"""The schema as it is today. migrations/ builds it, and a test holds the two equal.

Times are microseconds since the epoch. JSON is text: typed JSON columns change numbers, and refuse some strings.
"""

from typing import Any

import sqlalchemy as sa

metadata = sa.MetaData()

# On SQLite only the exact type INTEGER makes a primary key the rowid.
Integer = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
# Names sort by code point, whatever the database's own collation.
Name = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def _process(role: str, *, required: bool) -> list[sa.Column[Any]]:
    return [
        sa.Column(f"{role}_pid", Integer, nullable=not required),
        sa.Column(f"{role}_started", Integer),
        sa.Column(f"{role}_boot", sa.Text),
        sa.Column(f"{role}_namespace", sa.Text),
        sa.Column(f"{role}_host", sa.Text),
    ]


def _checksum(name: str = "checksum") -> sa.Column[int]:
    """See rows/checksums.py."""
    return sa.Column(name, sa.Integer)


def _session_key(table: str) -> sa.Column[int]:
    parent = sa.ForeignKey("sessions.key", ondelete="CASCADE", name=f"{table}_session")
    return sa.Column("session_key", Integer, parent, nullable=False, autoincrement=False)


sessions = sa.Table(
    "sessions",
    metadata,
    sa.Column("key", Integer, primary_key=True),
    sa.Column("scope", Name, nullable=False),
    sa.Column("id", Name, nullable=False),
    sa.Column("uid", sa.Text, nullable=False),
    sa.Column("revision", Integer, nullable=False),
    # The time of the last write to within 10 ms, pushed forward as far as needed to exceed every other session's.
    sa.Column("write_order", Integer, nullable=False),
    sa.Column("protocol", Integer, nullable=False),
    sa.Column("parent", sa.Text),
    sa.Column("created_at", Integer, nullable=False),
    sa.Column("updated_at", Integer, nullable=False),
    *_process("owner", required=False),
    # A session and its forks, and theirs, are a family, known by the first one's key. NULL in that first one.
    sa.Column("family", Integer),
    sa.Column("last_seq", Integer, nullable=False, server_default=sa.text("0")),
    sa.Column("loose_tips", Integer),  # the head of its list in `loose_tips`
    sa.Column("label_count", Integer),
    sa.Column("branch_count", Integer),
    sa.Column("source_count", Integer),
    _checksum(),
    sa.UniqueConstraint("scope", "id", name="sessions_name"),
    sa.CheckConstraint("id <> ''", name="sessions_id_given"),
    sa.CheckConstraint("revision >= 1", name="sessions_revision_positive"),
    sa.CheckConstraint("protocol >= 0", name="sessions_protocol_not_negative"),
    sa.Index("sessions_by_order", "write_order"),
    sa.Index("sessions_by_scope_order", "scope", "write_order"),
    sa.Index(
        "sessions_with_owner",
        "key",
        sqlite_where=sa.text("owner_pid IS NOT NULL"),
        postgresql_where=sa.text("owner_pid IS NOT NULL"),
    ),
    sa.Index(
        "sessions_by_family",
        "family",
        sqlite_where=sa.text("family IS NOT NULL"),
        postgresql_where=sa.text("family IS NOT NULL"),
    ),
    sa.Index(
        "sessions_by_parent",
        "parent",
        sqlite_where=sa.text("parent IS NOT NULL"),
        postgresql_where=sa.text("parent IS NOT NULL"),
    ),
    # The shell has foreign keys off: a reused key would give a session deleted by hand's pages to another.
    sqlite_autoincrement=True,
)

# Apart from `sessions`, because every write updates that row, and SQLite rewrites a row whole.
session_data = sa.Table(
    "session_data",
    metadata,
    _session_key("session_data"),
    sa.Column("revision", Integer, nullable=False),  # the session's, when `data` was last written
    sa.Column("data", sa.Text, nullable=False),
    _checksum(),
    sa.PrimaryKeyConstraint("session_key"),
)

pages = sa.Table(
    "pages",
    metadata,
    _session_key("pages"),
    sa.Column("name", Name, nullable=False),
    sa.Column("revision", Integer, nullable=False),  # the session's at the write, so it never repeats
    sa.Column("updated_at", Integer, nullable=False),
    sa.Column("value", sa.Text),
    sa.Column("bytes", sa.LargeBinary),
    _checksum(),
    sa.PrimaryKeyConstraint("session_key", "name"),
    sa.CheckConstraint("(value IS NULL) <> (bytes IS NULL)", name="pages_value_or_bytes"),
)

labels = sa.Table(
    "labels",
    metadata,
    _session_key("labels"),
    sa.Column("name", Name, nullable=False),
    sa.Column("value", Name, nullable=False),
    _checksum(),
    sa.PrimaryKeyConstraint("session_key", "name"),
    sa.Index("labels_by_value", "name", "value"),
    sqlite_with_rowid=False,
)

# The log. docs/internals/storage.md explains how these tables fit together.
entries = sa.Table(
    "entries",
    metadata,
    sa.Column("key", Integer, primary_key=True, autoincrement=False),  # its run, then 28 bits of depth in the tree
    sa.Column("family", Integer, nullable=False),
    sa.Column("id", Name, nullable=False),
    sa.Column("seq", Integer, nullable=False),  # the order of appends, in any session that sees it
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("created_at", Integer, nullable=False),
    sa.Column("size", Integer, nullable=False),  # of the value in bytes, so that it need not be loaded to tell
    sa.Column("value", sa.Text),
    sa.Column("bytes", sa.LargeBinary),
    _checksum(),
    sa.CheckConstraint("(value IS NULL) <> (bytes IS NULL)", name="entries_value_or_bytes"),
    sa.Index("entries_by_id", "family", "id"),
)

runs = sa.Table(
    "runs",
    metadata,
    sa.Column("key", Integer, primary_key=True),
    sa.Column("family", Integer, nullable=False),
    sa.Column("parent", Integer),  # the entry that its first one follows
    # Prune has cut its end off. It never grows again, so that no entry's key comes to mean another entry.
    sa.Column("sealed", sa.Boolean, nullable=False),
    _checksum(),
    sa.Index("runs_by_family", "family"),
    sqlite_autoincrement=True,
)

branches = sa.Table(
    "branches",
    metadata,
    _session_key("branches"),
    sa.Column("name", Name, nullable=False),
    sa.Column("tip", Integer),
    _checksum(),
    sa.PrimaryKeyConstraint("session_key", "name"),
    sqlite_with_rowid=False,
)

# A second record of `sessions.family`, so that damage to that cannot make a prune overlook a fork.
forks = sa.Table(
    "forks",
    metadata,
    _session_key("forks"),
    sa.Column("family", Integer, nullable=False),
    sa.PrimaryKeyConstraint("session_key"),
    sa.Index("forks_by_family", "family"),
    sqlite_with_rowid=False,
)

# Where branches were before they were moved or deleted: linked lists, whose tails forks share.
loose_tips = sa.Table(
    "loose_tips",
    metadata,
    sa.Column("key", Integer, primary_key=True),
    sa.Column("family", Integer, nullable=False),
    sa.Column("tip", Integer, nullable=False),
    sa.Column("previous", Integer),
    _checksum(),
    sa.Index("loose_tips_by_family", "family"),
    sqlite_autoincrement=True,
)

# Families that may have entries which no session sees.
unswept_families = sa.Table(
    "unswept_families",
    metadata,
    sa.Column("family", Integer, primary_key=True, autoincrement=False),
    sa.Column("stamp", Integer, nullable=False),  # housekeeping.deletions, when it last lost something
)

claims = sa.Table(
    "claims",
    metadata,
    sa.Column("scope", Name, primary_key=True),
    sa.Column("id", Name, primary_key=True),
    sa.Column("token", sa.Text, nullable=False),
    sa.Column("claimed_at", Integer, nullable=False),
    sa.Column("expires_at", Integer),
    sa.Column("presence_inode", sa.Text),
    sa.Column("presence_byte", Integer),
    *_process("holder", required=True),
    _checksum(),
    sa.CheckConstraint("(presence_inode IS NULL) = (presence_byte IS NULL)", name="claims_presence_whole"),
    sqlite_with_rowid=False,
)

# A directory with no row here is never pruned.
temporary_directories = sa.Table(
    "temporary_directories",
    metadata,
    sa.Column("scope", Name, primary_key=True),
    sa.Column("id", Name, primary_key=True),
    _checksum(),
    sqlite_with_rowid=False,
)

# A move renames no folder, which a crash could leave half done. It records here which folder a name has.
moved_directories = sa.Table(
    "moved_directories",
    metadata,
    sa.Column("digest", Name, primary_key=True),  # of the name
    sa.Column("folder", sa.Text, nullable=False),  # the digest that it ends in
    _checksum(),
    sqlite_with_rowid=False,
)

# Where each imported session came from. A row outlives its session, so that no update brings that back.
sources = sa.Table(
    "sources",
    metadata,
    sa.Column("id", Name, primary_key=True),  # a digest of the tool, and of its own id for the session
    sa.Column("scope", Name, primary_key=True),  # a digest of the scope in which it was first found
    sa.Column("tool", sa.Text, nullable=False),
    sa.Column("is_archive", sa.Boolean, nullable=False),
    sa.Column("root", Name),  # the same for a conversation and the tool's forks of it
    sa.Column("session_key", Integer),
    sa.Column("kept_labels", sa.Text, nullable=False),
    _checksum(),  # of the columns above, which are read without the two below
    sa.Column("ledger", sa.Text),
    _checksum("ledger_checksum"),
    sa.Column("lines", sa.LargeBinary, nullable=False),
    _checksum("lines_checksum"),
    sa.Index("sources_by_session", "session_key"),
    sa.Index("sources_by_root", "root"),
)

standing_rules = sa.Table(
    "standing_rules",
    metadata,
    sa.Column("target", Name, primary_key=True),
    sa.Column("origin", Name, primary_key=True),
    sa.Column("label", Name, primary_key=True),
    _checksum(),
    sqlite_with_rowid=False,
)

# The tables that may have rows from before there were checksums.
checksum_backlog = sa.Table(
    "checksum_backlog",
    metadata,
    sa.Column("name", Name, primary_key=True),
    sa.Column("through", sa.Text, nullable=False),  # the key of the last row that has been given one, in JSON
    sqlite_with_rowid=False,
)

# Which releases may use a revision that is newer than their own. One with no row here admits none.
compatibility = sa.Table(
    "compatibility",
    metadata,
    sa.Column("revision", Name, primary_key=True),
    sa.Column("oldest", sa.Text, nullable=False),  # the revision of the oldest such release
    sqlite_with_rowid=False,
)

housekeeping = sa.Table(
    "housekeeping",
    metadata,
    sa.Column("id", Integer, primary_key=True, autoincrement=False),
    sa.Column("pruned_at", Integer, nullable=False),  # when the last automatic pass began
    sa.Column("pruned_through", Integer, nullable=False),  # the session key at which it stopped
    sa.Column("deletions", Integer, nullable=False),
    # The store's state at the last scrub, or a random mark from its making or a redaction. A search index is of one.
    sa.Column("scrubbed_state", sa.Text),
    sa.CheckConstraint("id = 1", name="housekeeping_one_row"),
)
