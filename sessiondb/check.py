"""Looks for damage everywhere, without stopping at the first."""

from collections.abc import Callable, Iterator

from sessiondb import arguments, values
from sessiondb.engine import Transaction
from sessiondb.errors import CorruptError, InvalidInputError
from sessiondb.history import reading, tree
from sessiondb.records import to_datetime
from sessiondb.rows import claims, database, families, housekeeping, pages, sessions
from sessiondb.rows.sessions import SessionRow

_SESSIONS_PER_STEP = 500


def find_problems(tx: Transaction) -> list[str]:
    problems: list[str] = []
    for search in (_structure, _sessions, _claims, _histories, _orphans):
        try:
            problems.extend(search(tx))
        except CorruptError as error:
            problems.append(str(error))
    return list(dict.fromkeys(problems))


def _structure(tx: Transaction) -> Iterator[str]:
    yield from tx.connection.structural_faults()
    database.read_views(tx)
    housekeeping.read(tx)


def _sessions(tx: Transaction) -> Iterator[str]:
    after = 0
    while batch := sessions.by_key(tx, None, after, _SESSIONS_PER_STEP, owned=False):
        for row in batch:
            yield from _session(tx, row)
        after = batch[-1].key


def _session(tx: Transaction, row: SessionRow) -> Iterator[str]:
    def fields() -> None:
        arguments.name(*row.name)
        arguments.owner(row.owner)
        for number in (row.revision, row.protocol):
            arguments.count(number, "number")
        for time in (row.created_at, row.updated_at, row.write_order):
            to_datetime(time)

    def page(name: str) -> None:
        found = pages.find(tx, row.key, arguments.page_name(name))
        values.decode(found and found.stored)

    if _fails(fields):
        yield f"the row of session {row.name} is damaged"
    if _fails(lambda: values.decode_object(sessions.read_data(tx, row.key).text)):
        yield f"the data of session {row.name} is damaged"
    for name in pages.names(tx, row.key, ""):
        if _fails(page, name):
            yield f"page {name!r} of session {row.name} is damaged"


def _claims(tx: Transaction) -> Iterator[str]:
    for claim in claims.in_scope(tx, None):
        times = (claim.claimed_at, claim.expires_at or 0)
        if _fails(arguments.owner, claim.holder) or any(_fails(to_datetime, time) for time in times):
            yield f"the claim on {claim.name} is damaged"


def _histories(tx: Transaction) -> Iterator[str]:
    for family in families.with_sessions(tx):
        members = sessions.in_family(tx, family)
        whose = f"session {members[0].name}" + (" or its forks" if len(members) > 1 else "")
        try:
            for stretch in tree.survey(tx, family, [row.key for row in members]).stretches:
                for entry in reading.read_stretch(tx, stretch):
                    if _fails(reading.to_entry, entry, members[0].name) or _fails(arguments.count, entry.seq, "seq"):
                        yield f"entry {entry.id!r} of {whose} is damaged"
        except CorruptError:
            yield f"part of the history of {whose} is missing"


def _orphans(tx: Transaction) -> Iterator[str]:
    if keys := housekeeping.orphaned_keys(tx):
        yield f"rows remain of {len(keys)} session(s) deleted by hand; `sessiondb prune` removes them"


def _fails(attempt: Callable[..., object], *given: object) -> bool:
    try:
        attempt(*given)
    except (ValueError, InvalidInputError, CorruptError):
        return True
    return False
