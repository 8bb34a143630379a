"""Finds the smallest free number of a scope, without looking again at those that it found taken.

A number whose directory has files is not free: they would be handed to a stranger.
"""

from sessiondb.core.claims import Claims
from sessiondb.core.directories import Directories
from sessiondb.core.lifecycle import has_dead_owner
from sessiondb.engine import Transaction
from sessiondb.process import Liveness, ProcessId
from sessiondb.records import Name
from sessiondb.rows import housekeeping, sessions

_PER_QUERY = 64
_MOST_SCOPES = 1024


class _Passed:
    """The numbers below `next`. A session keeps its own until its owner dies, or something counts as a deletion."""

    def __init__(self, deletions: object) -> None:
        self.deletions, self.next = deletions, 1
        self.owned: dict[ProcessId, list[int]] = {}
        self.unsettled: list[int] = []  # those with no session to keep them, which a claim or files may or may not


class Numbering:
    """What one store remembers of the numbers in its scopes."""

    def __init__(self, claims: Claims, folders: Directories) -> None:
        self._claims, self._folders = claims, folders
        self._scopes: dict[str, _Passed] = {}

    def smallest_free(self, tx: Transaction, scope: str) -> Name:
        """Call in a write that excludes all others."""
        deletions = housekeeping.deletions(tx)
        passed = self._scopes.pop(scope, None)  # and put back only once it is whole again
        if passed is None or passed.deletions != deletions:
            passed = _Passed(deletions)
        for owner in [owner for owner in passed.owned if owner.liveness() is Liveness.DEAD]:
            passed.unsettled += passed.owned.pop(owner)
        while (name := self._first_free(tx, scope, passed)) is None:
            self._look_further(tx, scope, passed)
        if len(self._scopes) >= _MOST_SCOPES:
            self._scopes.clear()
        tx.on_rollback(self._scopes.clear)
        self._scopes[scope] = passed
        return name

    def _first_free(self, tx: Transaction, scope: str, passed: _Passed) -> Name | None:
        numbers, passed.unsettled = sorted(passed.unsettled), []
        for index, number in enumerate(numbers):
            row = sessions.find(tx, name := Name(scope, str(number)))
            if row and not has_dead_owner(row):
                if row.owner:
                    passed.owned.setdefault(row.owner, []).append(number)
            elif self._claims.can_take(tx, name) and not self._folders.has_files(tx, name):
                passed.unsettled += numbers[index:]
                return name
            else:
                passed.unsettled.append(number)
        return None

    def _look_further(self, tx: Transaction, scope: str, passed: _Passed) -> None:
        numbers = range(passed.next, passed.next + _PER_QUERY)
        lasting = sessions.without_owner(tx, scope, [str(number) for number in numbers])
        passed.unsettled += (number for number in numbers if str(number) not in lasting)
        passed.next = numbers.stop
