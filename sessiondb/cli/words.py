"""Names, times and sizes, as people read them."""

from datetime import UTC, datetime

from sessiondb import ClaimRecord, Liveness
from sessiondb.records import Name

_TIME_UNITS = (("d", 86_400), ("h", 3600), ("m", 60))
_MOST_NAMED = 5
_SIZE_UNITS = (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10))


def name(scope: str, id: str) -> str:
    return str(Name(scope, id))


def count(number: int, one: str, many: str = "") -> str:
    return f"{number} {one if number == 1 else many or one + 's'}"


def some(things: list[str]) -> str:
    more = len(things) - _MOST_NAMED
    return ", ".join(things[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def labels(labels: dict[str, str]) -> str:
    return ", ".join(f"{key}={value}" if value else str(key) for key, value in labels.items())


def holder(claim: ClaimRecord | None) -> str | None:
    if claim is None:
        return None
    return f"{claim.holder.pid}" + ("" if claim.liveness is Liveness.ALIVE else f" ({claim.liveness.value})")


def age(time: datetime | None) -> str:
    """None is a time that is damaged."""
    return "?" if time is None else _span((datetime.now(UTC) - time).total_seconds())


def moment(time: datetime | None) -> str:
    return "?" if time is None else f"{time.isoformat(timespec='seconds')} ({age(time)} ago)"


def expiry(time: datetime | None) -> str | None:
    """None is a claim with no lease."""
    if time is None:
        return None
    left = (time - datetime.now(UTC)).total_seconds()
    return f"in {_span(left)}" if left > 0 else "expired"


def size(number: int) -> str:
    for unit, length in _SIZE_UNITS:
        if number >= length:
            return f"{number / length:.1f} {unit}"
    return count(number, "byte")


def _span(seconds: float) -> str:
    for unit, length in _TIME_UNITS:
        if seconds >= length:
            return f"{int(seconds // length)}{unit}"
    return f"{max(0, int(seconds))}s"  # the writer's clock may have been ahead
