"""Labels, an index of parents, directories that follow a move, and entries' sizes in bytes."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

Integer = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Name = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    session = sa.ForeignKey("sessions.key", ondelete="CASCADE", name="labels_session")
    op.create_table(
        "labels",
        sa.Column("session_key", Integer, session, nullable=False, autoincrement=False),
        sa.Column("name", Name, nullable=False),
        sa.Column("value", Name, nullable=False),
        sa.PrimaryKeyConstraint("session_key", "name"),
        sqlite_with_rowid=False,
    )
    op.create_index("labels_by_value", "labels", ["name", "value"])
    op.create_table(
        "moved_directories",
        sa.Column("digest", Name, primary_key=True),
        sa.Column("folder", sa.Text, nullable=False),
        sqlite_with_rowid=False,
    )
    child = sa.text("parent IS NOT NULL")
    op.create_index("sessions_by_parent", "sessions", ["parent"], sqlite_where=child, postgresql_where=child)
    op.execute("""CREATE VIEW v_labels AS
SELECT s.scope, s.id, l.name, l.value
FROM labels l JOIN sessions s ON s.key = l.session_key""")

    on_server = op.get_bind().dialect.name == "postgresql"
    # Until now it counted the characters of JSON text.
    size = "octet_length(value)" if on_server else "length(CAST(value AS BLOB))"
    op.execute(f"UPDATE entries SET size = {size} WHERE size <> {size}")
    if on_server:
        _copy_grants("pages", to="labels, moved_directories")
        _copy_grants("v_pages", to="v_labels")


def downgrade() -> None:
    """Labels are lost, pins too, and a directory that followed a move belongs to its first name again."""
    op.execute("DROP VIEW v_labels")
    op.drop_index("sessions_by_parent", "sessions")
    for table in ("moved_directories", "labels"):
        op.drop_table(table)


def _copy_grants(model: str, to: str) -> None:
    """Else the roles that were let into the store could no longer read a session."""
    op.execute(f"""DO $$ DECLARE granted record; BEGIN
  FOR granted IN SELECT a.* FROM pg_class c, aclexplode(c.relacl) a WHERE c.oid = CAST('{model}' AS regclass) LOOP
    EXECUTE 'GRANT ' || granted.privilege_type || ' ON {to} TO '
      || CASE granted.grantee WHEN 0 THEN 'PUBLIC' ELSE quote_ident(pg_get_userbyid(granted.grantee)) END;
  END LOOP;
END $$""")
