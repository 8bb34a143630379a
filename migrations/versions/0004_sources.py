"""A mark by which a search index knows its store."""

import os

from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    # The index of a store that had this path before must not pass for this one's.
    op.execute(f"UPDATE housekeeping SET scrubbed_state = 'new {os.urandom(8).hex()}'")


def downgrade() -> None:
    pass
