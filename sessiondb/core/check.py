"""Looks for damage everywhere, without stopping at the first."""

import contextlib
from collections.abc import Iterator
from functools import partial

from sessiondb import arguments, values
from sessiondb.core import walk
from sessiondb.core.history import repeats
from sessiondb.core.ledger import Ledger
from sessiondb.engine import Transaction
from sessiondb.errors import CorruptError
from sessiondb.records import is_time
from sessiondb.rows import branches, checksums, claims, database, entries, housekeeping, labels, runs, sessions, sources


def find_problems(tx: Transaction) -> list[str]:
    """The damage, and what a deletion by hand has left."""
    problems, orphans = find_damage(tx)
    if orphans:
        cause = "deleted or lost" if problems else "deleted by hand; `sessiondb prune` removes them"
        problems.append(f"rows remain of {len(orphans)} session(s) {cause}")
    return problems


def find_damage(tx: Transaction) -> tuple[list[str], list[int]]:
    """Also the keys of the sessions that have gone, and left rows behind."""
    problems, orphans = list[str](), list[int]()
    for search in (_structure, _sessions, _claims, _histories, _sources, _directories, partial(_orphans, orphans)):
        try:
            search(tx, problems)
        except CorruptError as error:
            problems.append(str(error))
    return list(dict.fromkeys(problems)), orphans


@contextlib.contextmanager
def _checking(what: str, problems: list[str]) -> Iterator[None]:
    try:
        yield
    except (ValueError, CorruptError):
        problems.append(f"{what} is damaged")


def _structure(tx: Transaction, problems: list[str]) -> None:
    problems.extend(tx.connection.structural_faults())
    database.read_views(tx)
    housekeeping.read(tx)


def _sessions(tx: Transaction, problems: list[str]) -> None:
    for row in sessions.every(tx):
        whose = f"session {row.name}"
        with _checking(f"the row of {whose}", problems):
            log = sessions.log_state(tx, sessions.sound(row).key)
            arguments.name(*row.name)
            arguments.id(row.uid)
            arguments.optional_id(row.parent)
            arguments.owner(row.owner)
            _require_counts(row.revision, row.protocol, log.family, log.last_seq, log.loose_tips or 0)
            _require_times(row.created_at, row.updated_at, row.write_order)
        with _checking(f"the data of {whose}", problems):
            data = sessions.read_data(tx, row.key)
            values.decode_object(data.text)
            _require_counts(data.revision)
        for page in walk.pages_of(tx, row.key, past_damage=True):
            with _checking(f"page {page.name!r} of {whose}", problems):
                arguments.page_name(page.name)
                values.decode(page.stored)
                _require_counts(page.revision)
                _require_times(page.updated_at)
        with _checking(f"a label of {whose}", problems):
            arguments.labels(labels.of_session(tx, row.key))
        with _checking(f"the source of {whose}", problems):
            sources.require_none_missing(tx, row.key)
        with _checking(f"a branch of {whose}", problems):
            for name in branches.of_session(tx, row.key):
                arguments.id(name)


def _claims(tx: Transaction, problems: list[str]) -> None:
    for claim in claims.in_scope(tx, None):
        with _checking(f"the claim on {claim.name}", problems):
            _require(not claim.is_damaged)
            arguments.name(*claim.name)
            arguments.id(claim.token)
            arguments.owner(claim.holder)
            _require_times(claim.claimed_at, 0 if claim.expires_at is None else claim.expires_at)


def _sources(tx: Transaction, problems: list[str]) -> None:
    for source in sources.every(tx):
        row = sessions.with_key(tx, source.session) if isinstance(source.session, int) else None
        with _checking(f"the source of {f'session {row.name}' if row else 'a deleted session'}", problems):
            Ledger.of(tx, source)
            _require_counts(source.session or 0)
    sources.rules(tx)


def _directories(tx: Transaction, problems: list[str]) -> None:
    if database.failing(tx, checksums.TEMPORARY) or database.failing(tx, checksums.MOVED):
        problems.append("the record of a temporary or moved directory is damaged")


def _histories(tx: Transaction, problems: list[str]) -> None:
    for family in walk.every_family(tx, with_log=True):
        if not family.disowned:  # else a row or an index is damaged, and has been reported
            problems.extend(_history(tx, family))


def _history(tx: Transaction, family: walk.Family) -> Iterator[str]:
    whose = f"session {family.members[0].name}" + (" or its forks" if len(family.members) > 1 else "")
    try:
        for stretch in family.survey().stretches:
            for entry in walk.entries_in(tx, stretch):
                try:
                    values.decode(entry.stored)
                    arguments.id(entry.id)
                    arguments.id(entry.kind)
                    _require_counts(entry.seq)
                    _require_times(entry.created_at)
                except ValueError:
                    yield f"entry {entry.id!r} of {whose} is damaged"
            run = runs.run_of(stretch.low)
            if not entries.all_belong(tx, *stretch, family.key) or runs.family_of(tx, run) != family.key:
                yield f"part of the history of {whose} is recorded as another's"
        for row, id, n in repeats.repeated_ids(tx, family.key, family.members):
            yield f"session {row.name} has {n} entries with the id {id!r}"
    except CorruptError:
        yield f"part of the history of {whose} is missing"


def _orphans(keys: list[int], tx: Transaction, problems: list[str]) -> None:
    """A page that fails its checksum may be any session's. Other rows would be missed by theirs."""
    keys += housekeeping.orphaned_keys(tx)
    for key in keys:
        if any(page.stored is None for page in walk.pages_of(tx, key, past_damage=True)):
            problems.append("a page that belongs to no session is damaged")


def _require_counts(*numbers: object) -> None:
    for number in numbers:
        arguments.count(number, "number")


def _require_times(*times: object) -> None:
    _require(all(map(is_time, times)))


def _require(is_sound: bool) -> None:
    if not is_sound:
        raise ValueError
