"""Lists and drops the standing rules, which redactions have left for later imports."""

from collections import defaultdict
from typing import NamedTuple

from sessiondb.core import standing
from sessiondb.errors import NotFoundError
from sessiondb.rows import sources
from sessiondb.store import Store


class StandingRule(NamedTuple):
    """`name` is "secrets", the path of a policy file, or the label of a rule that was made in code."""

    name: str
    kind: str  # "secrets", "file" or "code"
    sessions: int  # the imported ones that it has changed


def standing_rules(db: Store) -> list[StandingRule]:
    """The rules that imports apply, or need, because of an earlier `redact`."""
    changed: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    with db.snapshot():
        for row in db._core.read(sources.rules):
            kind = {standing.SECRETS: "secrets", standing.CODE: "code"}.get(row.origin, "file")
            ids = changed[standing.name_of(row), kind]
            ids.update(source.id for source in db._core.read(lambda tx: sources.with_id(tx, row.target)))  # noqa: B023
    return [StandingRule(name, kind, len(ids)) for (name, kind), ids in sorted(changed.items())]


def drop_rule(db: Store, name: str) -> None:
    """Later imports no longer apply or need the rule of that name, so they may bring back what it matches.

    Raises `NotFoundError` if there is none.
    """
    with db._core.engine.transaction() as tx:
        if not (rows := [row for row in sources.rules(tx) if standing.name_of(row) == name]):
            raise NotFoundError(f"there is no standing rule {name!r}; list them to see their names")
        for row in rows:
            sources.delete_rule(tx, row)
