"""How pi spells numbers, times and lines, and the count of what an export could not spell."""

import json
from datetime import UTC, datetime
from typing import Any, TypeAlias

from sessiondb import arguments
from sessiondb.errors import InvalidInputError
from sessiondb.records import from_datetime, to_datetime
from sessiondb.transfer.report import BadInput

Record: TypeAlias = dict[str, Any]

_LARGEST_SAFE_INTEGER = 2**53 - 1
_END_OF_TIME = from_datetime(datetime(9999, 1, 1, tzinfo=UTC)) // 1000

_to_text = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def encode(record: Record) -> bytes:
    """A line. Python's escape for a lone surrogate is also JSON's."""
    return _to_text(record).encode("utf-8", "backslashreplace") + b"\n"


def integer(value: object) -> int | None:
    """The value, if JavaScript counts it as a safe integer and it is not negative."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return int(value) if 0 <= value <= _LARGEST_SAFE_INTEGER and value == int(value) else None


def usable_id(value: object) -> str | None:
    try:
        return arguments.id(value)
    except InvalidInputError:
        return None


def from_millis(value: object, what: str) -> datetime:
    millis = integer(value)
    if millis is None or millis >= _END_OF_TIME:
        raise BadInput(f"{what} is not a time in milliseconds since 1970")
    return to_datetime(millis * 1000)


def millis(moment: datetime) -> int:
    return from_datetime(moment) // 1000


def iso(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


class Losses:
    """What an export could not hold as it was, by kind."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}

    def note(self, what: str) -> None:
        """A loss that is reported without a count."""
        self._counts[what] = 0

    def count(self, what: str) -> None:
        self._counts[what] = self._counts.get(what, 0) + 1

    def lines(self) -> list[str]:
        return [f"{what}: {count:,}" if count else what for what, count in self._counts.items()]

    def iso(self, moment: datetime) -> str:
        self._check_precision(moment)
        return iso(moment)

    def millis(self, moment: datetime) -> int:
        self._check_precision(moment)
        if (result := millis(moment)) < 0:
            self.count("times before 1970 moved up to it")
        return max(result, 0)

    def _check_precision(self, moment: datetime) -> None:
        if moment.microsecond % 1000:
            self.note("times are cut to the millisecond")
