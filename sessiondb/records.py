"""Plain values that the API takes and returns."""

import enum
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, Final, Literal, NamedTuple

from sessiondb.errors import RECOVER, CorruptError
from sessiondb.process import Liveness, ProcessId
from sessiondb.system.lazy import LazyModule

if TYPE_CHECKING:
    import decimal
else:
    decimal = LazyModule("decimal")


class Unconditional(enum.Enum):
    """The type of `ANY`."""

    ANY = "ANY"

    def __repr__(self) -> str:
        return "ANY"


ANY: Final = Unconditional.ANY
"""For an `if_...` argument or `parent`, no condition; for a label, any value. None there means "there is none"."""


class Name(NamedTuple):
    """What a session, a claim and a directory are known by."""

    scope: str
    id: str

    def __str__(self) -> str:
        return f"{self.id!r} in scope {self.scope!r}" if self.scope else repr(self.id)


class Page(NamedTuple):
    """A named value of a session, and the revision at which it was written."""

    name: str
    value: Any
    revision: int


class Entry(NamedTuple):
    """One item of a session's log. `parent` is the id of the entry before it."""

    id: str
    parent: str | None
    kind: str
    data: Any
    created_at: datetime


Kind = Literal[
    "text",  # what was said; `name` is the agent, where several may speak
    "thinking",
    "call",  # `name` is the tool, and `value` its arguments
    "output",  # what a tool printed
    "error",  # the same, of a tool or a model that failed
    "media",  # `name` is the type of an image, a sound or a file, and `value` its size in bytes or None
    "context",  # text that a program put in a person's mouth
    "event",  # a transcript's bookkeeping: `name` is its type, and `value` a title or the like, or ""
    "other",  # `value` has an unknown shape
]


class Part(NamedTuple):
    """A piece of a message. `value` is text, unless its kind says otherwise."""

    kind: Kind
    value: Any
    name: str = ""


class Message(NamedTuple):
    """One step of a conversation, in a form that is the same for every tool."""

    entry: str | None  # the id of the entry that it was read from; None, as is the time, if that was a page
    role: str  # such as "user", "assistant", "system" or "tool"; empty if nobody spoke
    parts: list[Part]
    text: str  # what was said, without the tool's wrappers
    created_at: datetime | None
    is_aside: bool  # bookkeeping, injected context or a second copy


class Hit(NamedTuple):
    """A value that a search found: an entry, a page, or with neither something else, such as data or a label."""

    scope: str
    id: str
    entry: str | None
    page: str | None
    snippet: str
    complete: bool = True  # False if the session lacks some of the words


class ClaimRecord(NamedTuple):
    """A claim as anyone sees it, from `Store.claims`."""

    id: str
    scope: str
    holder: ProcessId
    liveness: Liveness
    expires_at: datetime | None
    claimed_at: datetime


class PruneReport(NamedTuple):
    """What a prune removed, or in a dry run would remove. Names are (scope, id)."""

    sessions: list[tuple[str, str]]
    claims: list[tuple[str, str]]
    entries: int
    directories: int
    scrubbed: bool
    unknown_sessions: list[tuple[str, str]]
    unknown_claims: list[tuple[str, str]]
    excess_bytes: int  # by which what had to be spared is still over `max_bytes`
    spared: dict[str, int]  # for each reason, how many sessions it kept that were old enough to go


class RedactReport(NamedTuple):
    """The sessions, as (scope, id), that a redaction changed and those where a match may remain. One can be both."""

    changed: list[tuple[str, str]]
    skipped: list[tuple[str, str]]


class SaveReport(NamedTuple):
    """The ids that a draft's save acted on. `kept` are those that it deleted, but someone had written or relaunched."""

    written: list[str]
    deleted: list[str]
    kept: list[str]
    pruned: list[str]


class Usage(NamedTuple):
    """The model calls of one group, and their tokens."""

    group: dict[str, Any]  # by each name in `by`
    calls: int
    input: int  # without the cache
    cache_read: int
    cache_write: int
    output: int  # with the reasoning
    reasoning: int
    cost: "decimal.Decimal | None"  # in US dollars at list prices; None unless every call has a price


class Stats(NamedTuple):
    """Counts of stored rows, the dead that await a prune included, and the size of the files."""

    location: str
    schema: str
    scopes: int
    sessions: int
    claims: int
    pages: int
    file_bytes: int
    free_bytes: int
    wal_bytes: int
    entries: int
    without_checksum: int  # rows that an earlier release wrote, until a prune has come to them


# Times are stored as whole microseconds since the epoch.
SECOND: Final = 1_000_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def is_time(stored: object) -> bool:
    """Whether it is a whole number within the years 1 to 9999."""
    return isinstance(stored, int) and -62_135_596_800 * SECOND <= stored < 253_402_300_800 * SECOND


def to_datetime(stored: int) -> datetime:
    try:
        return _EPOCH + _MICROSECOND * stored
    except (TypeError, OverflowError):
        raise CorruptError(f"a stored time is damaged; {RECOVER}") from None


def from_datetime(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND
