"""Ways to open a store that never migrate one. Those that write do so under `--policy`."""

from collections.abc import Callable

import sessiondb
from sessiondb import NotFoundError, Store
from sessiondb.cli import options
from sessiondb.engine import target as engine_target

TIMEOUT = 30.0


def to_read(target: str | None, *, timeout: float = TIMEOUT) -> Store:
    return sessiondb.connect(target, readonly=True, timeout=timeout)


def to_change(target: str | None, *, timeout: float = TIMEOUT) -> Store:
    """With no automatic prune, so that only what the command reports is removed."""
    to_read(target, timeout=timeout).close()  # for its error: `migrate=False` takes a missing store for an old one
    return sessiondb.connect(target, migrate=False, auto_prune=False, timeout=timeout, policy=options.policy())


def to_fill(target: str | None, try_out: Callable[[Store], object]) -> Store:
    """As `to_change`, but a missing store is created, unless `try_out` raises when it is given one in memory."""
    try:
        return to_change(target)
    except NotFoundError:
        pass
    with in_memory() as trial:
        try_out(trial)
    return sessiondb.connect(target, auto_prune=False, timeout=TIMEOUT, policy=options.policy())


def in_memory() -> Store:
    """For finding a refusal before a store is created. Deleting one afterwards could cost another process its work."""
    return sessiondb.connect(":memory:", auto_prune=False, policy=options.policy())


def server_url() -> str | None:
    return engine_target.server_url(options.target())
