"""`Meter`: finds the calls of a model in a tool's records, and gives their tokens in one form."""

from collections.abc import Iterable
from typing import NamedTuple

from sessiondb.messages.parts import Fields

_MOST_TOKENS = 10**9  # no call has more, and the sums must fit in SQL's integers


class Tokens(NamedTuple):
    """What one call used."""

    input: int = 0  # without the cache
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0  # with the reasoning
    reasoning: int = 0
    # These only bear on the price.
    cache_write_1h: int = 0  # within `cache_write`
    web_searches: int = 0

    def less_cache(self) -> "Tokens":
        """For a source whose input includes the cache."""
        return self._replace(input=max(self.input - self.cache_read - self.cache_write, 0))


class Call(NamedTuple):
    """One call of a model. With no tokens, no call of that key is counted."""

    key: tuple[object, ...]  # the same wherever the call is repeated, and for no other call of that tool
    time: int
    tokens: Tokens
    model: str = ""
    provider: str = ""
    made_in: str = ""  # the tool's id of the session that made it, if the record says


class Record(NamedTuple):
    """An entry or a page."""

    name: str  # an entry's id
    time: int
    value: object


class Meter:
    """One pass over consecutive entries, or over a session's pages. This base is that of a tool that records none."""

    words: tuple[str, ...] = ()  # a record of interest has one of these in its JSON; no other is decoded
    pages: tuple[str, ...] = ()  # how the names of the pages begin that can have calls
    context = 0  # a pass that begins in the middle of a path is first shown so many entries, whose calls are dropped

    def see(self, record: Record) -> Iterable[Call]:
        return ()

    def finish(self) -> Iterable[Call]:
        """The calls that it has held back. It can go on afterwards."""
        return ()


def count(fields: Fields, *keys: str) -> int:
    """The first of those fields that is a number of tokens other than 0, else 0."""
    for key in keys:
        if type(value := fields.get(key)) in (int, float) and value and 0 < value <= _MOST_TOKENS:
            return int(value)
    return 0
