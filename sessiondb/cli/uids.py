"""`@3548f20b`: the start of a session's uid, which tables show and commands take in place of an id and a scope.

Text that is the id of a session, a parent or a claim, in any scope, is never taken as a prefix; nor is a new id. A
`--scope` narrows the choice. A dump keeps uids, so a session that was moved and then restored has a twin.
"""

import itertools
from collections.abc import Iterable

from sessiondb import Store, arguments
from sessiondb.cli import words
from sessiondb.cli.exits import Failure, Status
from sessiondb.records import Name
from sessiondb.rows import uids

SHOWN = 8
FEWEST_TO_READ = 4
# A script may name a session `@1234` that has gone. Among 1,000 others, those four digits would match one time in 66.
FEWEST_TO_CHANGE = SHOWN


def shortened(whole: Iterable[str]) -> dict[str, str]:
    """Each uid as `@3548f20b`, and longer where that would not tell it from another of these."""
    lengths = dict.fromkeys(whole, SHOWN)
    for pair in itertools.pairwise(sorted(lengths, key=str)):  # a damaged one may be bytes
        one, next_one = map(str, pair)
        needed = next((end for end in range(SHOWN, len(next_one)) if one[:end] != next_one[:end]), len(next_one))
        for uid in pair:
            lengths[uid] = max(lengths[uid], needed)
    return {uid: f"@{str(uid)[:length]}" for uid, length in lengths.items()}


def resolve(db: Store, id: str, scope: str) -> Name:
    """The name of the session that `@PREFIX` stands for. Any other id, or a prefix that fits none, is left as given.

    The empty scope, which is the default, looks in all. A text that the store uses as an id is never a prefix.
    """
    given, prefix = arguments.name(scope, id), id[1:].lower()
    if not id.startswith("@") or len(prefix) < _fewest(db):
        return given
    rows = db._core.read(lambda tx: [] if uids.is_used_as_id(tx, id) else uids.starting_with(tx, prefix))
    rows = [row for row in rows if scope in ("", row.name.scope)]
    if len(rows) > 1:
        short = shortened(row.uid for row in rows)
        # A dump keeps uids, so a session that was moved and then restored has a twin.
        way_out = "give more of the uid" if len(short) > 1 else "they have the same uid, so give the id and --scope"
        candidates = words.some([f"{short[row.uid]} ({row.name})" for row in rows])
        raise Failure(f"{id!r} could be {candidates}; {way_out}", Status.USAGE)
    return rows[0].name if rows else given


def advice(db: Store, id: str) -> str | None:
    """For an id that was not found, if it may be a prefix that is too short, or that lacks its @."""
    if id.startswith("@") and len(id[1:]) < _fewest(db):
        return f"to name one by its uid, give this command at least {_fewest(db)} characters of it"
    if len(id) >= FEWEST_TO_READ and db._core.read(lambda tx: uids.starting_with(tx, id.lower())):
        return f"to name one by its uid, write @{id}"
    return None


def _fewest(db: Store) -> int:
    return FEWEST_TO_READ if db._core.engine.settings.readonly else FEWEST_TO_CHANGE
