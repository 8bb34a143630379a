"""Ranks sessions by BM25 twice over, and adds the two: by their best value, and as wholes.

A term counts once in a value, however often it is there, since the index says no more than that.
"""

import bisect
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from sessiondb.rows import runs
from sessiondb.search import contents, shelves
from sessiondb.search.contents import Text
from sessiondb.search.matches import Candidate, Matches, Span
from sessiondb.search.query import Query
from sessiondb.search.shelves import PRINTED

_OF_A_TOOL = 0.4  # what it was asked and what it printed, beside 1 for what was said
_OF_A_TITLE, _OF_A_LABEL = 2.0, 0.1  # many sessions share a label, and nobody said it
_OF_A_NEIGHBOUR = (
    0.5  # a term that a message lacks, and the one before or after it has, as a question and its answer do
)
# For a value that has the whole query as typed. Other scores go up to 2, so an error's text that was pasted is first.
_TWO_IN_A_ROW, _MORE_IN_A_ROW = 0.3, 2.0
_K1, _B = 1.2, 0.5  # BM25's, for a session
# For a value. Length costs little, as a long one has no repeats to make up for it.
_BY_LENGTH = [1 / (1 + 0.15 * math.log1p(2 ** (length / 2) / 200)) for length in range(shelves.LENGTHS)]
_LOOKED_AT_CLOSELY = 20  # sessions, in which neighbours count
_MOST_VALUES = 10_000  # past so many, a commoner term adds to the values that have a rarer one, and brings no others


class Ranked(NamedTuple):
    """A session that matches."""

    candidate: Candidate
    is_complete: bool
    best_value: float
    as_a_whole: float
    bonus: float


class Scored(NamedTuple):
    """A value that matches. The least is the best, and of equals the oldest."""

    lacks: int  # 1 if it lacks a term, and -1 if it has them all in a row
    negated_score: float
    name: str  # if it is no entry
    key: int  # if it is one, else 0
    likeness: tuple[int, ...]  # its length and its terms


class Ranking:
    """`sessions` has those that match, with their scores: the best first, and of equals the one written last.

    A common word has thousands of spans, so it works on lists with an item for each, and not on one span at a time.
    """

    def __init__(self, found: Matches) -> None:
        self._found, self._terms = found, found.query.scored
        self._wanted = (1 << found.query.wanted) - 1  # a bit for each term, here and below
        self._required = sum(1 << at for at, term in enumerate(found.query.terms) if term.is_required)
        self._bounds = [bound for span in found.spans for bound in span.bounds()]
        self._weights = list(map(_weight, found.spans))
        self._joined = [(at, span.before) for at, span in enumerate(found.spans) if span.before is not None]
        self._several = [(at, each.spans[1:]) for at, each in enumerate(found.candidates) if len(each.spans) > 1]
        self._rarity: list[float] = []  # by term, among values
        self._worth = functools.cache(self._worth_of)
        self._scored: dict[int, list[Scored]] = {}
        ranked = [each for each, _ in _in_order(self._ranked())]
        for at, each in enumerate(ranked[:_LOOKED_AT_CLOSELY]):
            ranked[at] = each._replace(best_value=-min(value.negated_score for value in self.values(each.candidate)))
        self.sessions = _in_order(ranked)

    def values(self, candidate: Candidate) -> list[Scored]:
        """Those of a session that match."""
        if candidate.key not in self._scored:
            spans = self._found.spans_of(candidate)
            self._scored[candidate.key] = [value for span in spans for value in self._values_in(span)]
        return self._scored[candidate.key]

    def _ranked(self) -> list[Ranked]:
        found, scored, candidates = self._found, self._terms, self._found.candidates
        counts = [self._counts(numbers) if numbers else [0.0] * len(candidates) for numbers in found.numbers]
        terms, whole = [0] * len(candidates), [0.0] * len(candidates)
        for term, its in enumerate(counts):
            terms = [bits | 1 << term if count else bits for bits, count in zip(terms, its, strict=True)]
        if not any(terms):
            return []
        # Only the sessions with a term are known here, so the others are taken to be as long.
        usual = sum(lengths := [each.length for each in itertools.compress(candidates, terms)]) / len(lengths)
        norms = [_K1 * (1 - _B + _B * each.length / usual) for each in candidates]
        for its in counts[:scored]:
            rarity = _rarity(len(its) - its.count(0), found.searched)
            whole = [
                total + rarity * count / (count + norm) for total, count, norm in zip(whole, its, norms, strict=True)
            ]
        in_values = [round(math.fsum(its), 6) for its in counts[:scored]]
        self._rarity = [_rarity(count, found.searched * usual) for count in in_values]
        every, in_a_row = self._wanted, _TWO_IN_A_ROW if found.query.in_a_row == 2 else _MORE_IN_A_ROW
        return [
            Ranked(each, bits & every == every, best, total, in_a_row * (bits >> scored))
            for each, bits, best, total in zip(candidates, terms, self._best_values(in_values), whole, strict=True)
            if bits and bits & self._required == self._required
        ]

    def _counts(self, numbers: list[int]) -> list[float]:
        """For each candidate, its values with a term, each by its weight."""
        counts = [
            (said_end - said + (printed_end - printed) * _OF_A_TOOL) * weight
            for said, said_end, printed, printed_end, weight in self._slices(numbers)
        ]
        return self._by_candidate(counts, operator.add)

    def _best_values(self, in_values: list[float]) -> list[float]:
        """For each candidate."""
        sums: dict[int, float] = {}
        so_far = 0.0
        for term in sorted(filter(in_values.__getitem__, range(self._terms)), key=in_values.__getitem__):
            numbers, rarity, so_far = self._found.numbers[term], self._rarity[term], so_far + in_values[term]
            if not sums:
                sums = dict.fromkeys(numbers, rarity)
            else:
                for number in numbers if so_far <= _MOST_VALUES else sums.keys() & numbers:
                    sums[number] = sums.get(number, 0.0) + rarity
        numbers = sorted(sums)
        scores = [sums[number] * _BY_LENGTH[number % shelves.LENGTHS] for number in numbers]
        best = [
            max([0, max([0, *scores[printed:printed_end]]) * _OF_A_TOOL, *scores[said:said_end]]) * weight
            for said, said_end, printed, printed_end, weight in self._slices(numbers)
        ]
        return self._by_candidate(best, max)

    def _slices(self, numbers: list[int]) -> Iterator[tuple[int, int, int, int, float]]:
        """For each span, where its bounds are among the numbers, and its weight."""
        places = map(bisect.bisect_left, itertools.repeat(numbers), self._bounds)
        return zip(places, places, places, places, self._weights, strict=True)

    def _by_candidate(self, by_span: list[float], join: Callable[[float, float], float]) -> list[float]:
        for at, before in self._joined:
            by_span[at] = join(by_span[at], by_span[before])
        joined = [by_span[each.spans[0]] for each in self._found.candidates]
        for at, others in self._several:
            for other in others:
                joined[at] = join(joined[at], by_span[other])
        return joined

    def _values_in(self, span: Span) -> Iterator[Scored]:
        terms = self._found.terms_in(span)
        by_depth, weight = dict(zip(map(shelves.depth_of, terms), terms.values(), strict=True)), _weight(span)
        name, run = (span.place, 0) if isinstance(span.place, str) else ("", runs.key_at(span.place, 0))
        for number, (depth, bits) in zip(terms, by_depth.items(), strict=True):
            if bits & self._required or not self._required:
                lacks, score = self._worth(bits, by_depth.get(depth - 1, 0) | by_depth.get(depth + 1, 0))
                length = number % shelves.LENGTHS
                score *= weight * _BY_LENGTH[length] * (_OF_A_TOOL if number & PRINTED else 1)
                yield Scored(lacks, -score, name, run + depth, (length, bits))

    def _worth_of(self, bits: int, neighbours: int) -> tuple[int, float]:
        """Of a value with those terms: what it lacks, as `Scored` has that, and its score."""
        shares = (1 if bits >> term & 1 else _OF_A_NEIGHBOUR * (neighbours >> term & 1) for term in range(self._terms))
        lacks = -(bits >> self._terms) if bits & self._wanted == self._wanted else 1
        return lacks, sum(map(operator.mul, shares, self._rarity))


def of_texts(query: Query, each: Iterable[list[str]]) -> list[tuple[int, float]]:
    """Ranks values that are in no session. Returns the place of each that matches, and a score up to 1."""
    found = Matches(query, 0)
    for at, texts in enumerate(each):
        found.searched += 1
        if found.add_value(at + 1, 0, Text(texts, False, 0)):
            found.candidates.append(Candidate(at, -at, 1, [len(found.spans)]))
            found.spans.append(Span(at + 1, 0, 0, contents.DATA))
    ranked = Ranking(found).sessions
    most = max([score for _, score in ranked], default=1)
    return [(each.candidate.key, (each.is_complete + score / most) / 2) for each, score in ranked]


def _in_order(ranked: list[Ranked]) -> list[tuple[Ranked, float]]:
    top_value = max([each.best_value for each in ranked], default=0) or 1
    top_whole = max([each.as_a_whole for each in ranked], default=0) or 1
    scored = [
        (each, round(each.best_value / top_value + each.as_a_whole / top_whole + each.bonus, 9)) for each in ranked
    ]
    return sorted(
        scored,
        key=lambda pair: (pair[0].is_complete, pair[1], pair[0].candidate.updated_at, pair[0].candidate.key),
        reverse=True,
    )


def _rarity(having: float, among: float) -> float:
    return math.log1p((max(among - having, 0) + 0.5) / (having + 0.5))


def _weight(span: Span) -> float:
    if not isinstance(span.place, str) or not span.place.startswith(contents.LABEL):
        return 1
    return _OF_A_TITLE if span.place == contents.TITLE else _OF_A_LABEL
