"""What both engines need to run Alembic. Imported only when a schema has to change."""

from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from sessiondb.engine import versions
from sessiondb.system import atfork
from sessiondb.system.interrupts import Mutex


class _OneAtATime(atfork.Hooks):
    """The lock around Alembic, whose context is in module globals and so is shared even by separate databases."""

    lock = Mutex()

    def after_fork(self) -> None:
        self.lock = Mutex()


alembic = _OneAtATime()


def scripts_folder() -> Path:
    """Inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    inside = package / "migrations"
    return inside if inside.is_dir() else package.parent / "migrations"


def upgrade(bound: sa.Connection) -> None:
    config = Config(attributes={"connection": bound})
    config.set_main_option("script_location", str(scripts_folder()).replace("%", "%%"))
    command.upgrade(config, versions.HEAD)
