"""Gives sessions other names. Only their own rows change, so the cost does not depend on what they hold."""

from sessiondb.core import tool_rules
from sessiondb.core.lifecycle import find_visible, has_dead_owner, record_write, taken
from sessiondb.core.shared import Core
from sessiondb.engine import Transaction
from sessiondb.errors import NotFoundError
from sessiondb.records import Name
from sessiondb.rows import claims, housekeeping, sessions
from sessiondb.rows.sessions import SessionRow


def move(core: Core, tx: Transaction, name: Name, to: Name) -> SessionRow:
    row = find_visible(tx, name)
    if row is None:
        raise NotFoundError(f"there is no session {name}; check the scope")
    core.claims.require_unclaimed(tx, name)
    if to != name:
        _rename(core, tx, row, to)
        if to.scope == name.scope:  # a parent is an id in the child's own scope
            sessions.rename_parent(tx, name, to.id)
    moved = sessions.find(tx, to)
    assert moved is not None
    return moved


def move_scope(core: Core, tx: Transaction, scope: str, to: str) -> int:
    for claim in claims.in_scope(tx, scope):  # reservations too, whose sessions would be left behind
        core.claims.require_unclaimed(tx, claim.name)
    moved = 0
    for row in sessions.in_scope(tx, scope) if to != scope else ():
        target = Name(to, row.name.id)
        if not has_dead_owner(sessions.sound(row)):
            _rename(core, tx, row, target)
            moved += 1
        elif not (sessions.find(tx, target) or core.claims.in_force(tx, target) or core.directories.exists(tx, target)):
            _rename(core, tx, row, target)  # the session is over, but its directory outlives it
    return moved


def _rename(core: Core, tx: Transaction, row: SessionRow, to: Name) -> None:
    core.claims.require_unclaimed(tx, to)
    if there := sessions.find(tx, to):
        if not has_dead_owner(there):
            raise taken(to)
        sessions.delete(tx, there)
    core.directories.move(tx, row.name, to)
    record_write(tx, sessions.require_head(tx, row), None)
    sessions.rename(tx, row.key, to)
    tool_rules.relabel(tx, row, to.id)
    housekeeping.count_deletion(tx)  # which makes drafts look at every owner again, and `claim` at every number
