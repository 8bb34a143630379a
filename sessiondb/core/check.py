"""Looks for damage everywhere, without stopping at the first."""

from collections import Counter
from collections.abc import Callable, Iterator

from sessiondb import arguments, values
from sessiondb.core.history import reading, tree
from sessiondb.engine import Transaction
from sessiondb.errors import CorruptError
from sessiondb.records import is_time
from sessiondb.rows import branches, claims, database, entries, families, housekeeping, pages, runs, sessions
from sessiondb.rows.sessions import SessionRow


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
    for row in sessions.every(tx):
        yield from _session(tx, row)


def _session(tx: Transaction, row: SessionRow) -> Iterator[str]:
    def fields() -> None:
        log = sessions.log_state(tx, row.key)
        arguments.name(*row.name)
        arguments.id(row.uid)
        arguments.optional_id(row.parent)
        arguments.owner(row.owner)
        _require_counts(row.revision, row.protocol, log.family, log.last_seq, log.loose_tips or 0)
        _require_times(row.created_at, row.updated_at, row.write_order)

    def data() -> None:
        found = sessions.read_data(tx, row.key)
        values.decode_object(found.text)
        _require_counts(found.revision)

    def page(name: str) -> None:
        found = pages.find(tx, row.key, arguments.page_name(name)) or pages.PageRow(name, None, 0)
        values.decode(found.stored)
        _require_counts(found.revision)
        _require_times(found.updated_at)

    if _fails(fields):
        yield f"the row of session {row.name} is damaged"
    if _fails(data):
        yield f"the data of session {row.name} is damaged"
    for name in pages.names(tx, row.key, ""):
        if _fails(page, name):
            yield f"page {name!r} of session {row.name} is damaged"
    for name in branches.of_session(tx, row.key):
        if _fails(arguments.id, name):
            yield f"branch {name!r} of session {row.name} is damaged"


def _claims(tx: Transaction) -> Iterator[str]:
    def fields(claim: claims.ClaimRow) -> None:
        arguments.name(*claim.name)
        arguments.id(claim.token)
        arguments.owner(claim.holder)
        _require_times(claim.claimed_at, 0 if claim.expires_at is None else claim.expires_at)

    for claim in claims.in_scope(tx, None):
        if _fails(fields, claim):
            yield f"the claim on {claim.name} is damaged"


def _histories(tx: Transaction) -> Iterator[str]:
    for family in families.with_sessions(tx):
        if members := sessions.in_family(tx, family):  # else the row or the index is damaged, and has been reported
            whose = f"session {members[0].name}" + (" or its forks" if len(members) > 1 else "")
            try:
                yield from _entries(tx, family, members, whose)
                for row, id, n in repeated_ids(tx, family, members):
                    yield f"session {row.name} has {n} entries with the id {id!r}"
            except CorruptError:
                yield f"part of the history of {whose} is missing"


def _entries(tx: Transaction, family: int, members: list[SessionRow], whose: str) -> Iterator[str]:
    def fields(entry: entries.EntryRow) -> None:
        values.decode(entry.stored)
        arguments.id(entry.id)
        arguments.id(entry.kind)
        _require_counts(entry.seq)
        _require_times(entry.created_at)

    for stretch in tree.survey(tx, family, [row.key for row in members]).stretches:
        for entry in reading.read_stretch(tx, stretch):
            if _fails(fields, entry):
                yield f"entry {entry.id!r} of {whose} is damaged"
        if not entries.all_belong(tx, *stretch, family) or runs.family_of(tx, runs.run_of(stretch.low)) != family:
            yield f"part of the history of {whose} is recorded as another's"


def repeated_ids(tx: Transaction, family: int, members: list[SessionRow]) -> Iterator[tuple[SessionRow, str, int]]:
    """Forks may use one id for different entries, so long as no session sees two of them."""
    by_run: dict[int, list[tuple[int, str]]] = {}
    for id in entries.repeated_ids(tx, family):
        for key in entries.keys_with_id(tx, family, id):
            by_run.setdefault(runs.run_of(key), []).append((key, id))
    for row in members if by_run else ():
        tops = (stretch.high for stretch in tree.reach(tx, tree.all_tips(tx, row.key)))
        seen = Counter(id for top in tops for key, id in by_run.get(runs.run_of(top), ()) if key <= top)
        yield from ((row, id, n) for id, n in seen.items() if n > 1)


def _orphans(tx: Transaction) -> Iterator[str]:
    if keys := housekeeping.orphaned_keys(tx):
        yield f"rows remain of {len(keys)} session(s) deleted by hand; `sessiondb prune` removes them"


def _require_counts(*numbers: object) -> None:
    for number in numbers:
        arguments.count(number, "number")


def _require_times(*times: object) -> None:
    if not all(map(is_time, times)):
        raise ValueError("not a time")


def _fails(attempt: Callable[..., object], *given: object) -> bool:
    try:
        attempt(*given)
    except (ValueError, CorruptError):
        return True
    return False
