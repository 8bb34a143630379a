"""The line of a value that shows why it was found."""

import bisect
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sessiondb.engine.search_index import STEM, Need, Phrase
from sessiondb.messages.text import uncoloured
from sessiondb.search import words
from sessiondb.search.query import Query

_WINDOW, _SNIPPET, _LEAD = 2000, 160, 40
_COMPOUND = re.compile(r"(?<!\S)\S[^\sA-Z]*+[A-Z]\S*")


class Place(NamedTuple):
    """Where a text has something that was asked for."""

    start: int
    end: int
    need: Need


def snippet(query: Query, texts: Iterable[str]) -> str:
    """From the first place that has the most of what was asked for."""
    needs, best, most = _needs(query), ("", 0), -1
    for text, at in _windows(texts):
        its_words = words.of([text[at : _word_end(text, at + _WINDOW)]])
        if (present := sum(any(phrase.text in its_words for phrase in need) for need in needs)) > most:
            best, most = (text, at), present
        if most == len(needs):
            break
    text, at = best
    line = " ".join(uncoloured(text[at : at + _WINDOW + _SNIPPET]).split())
    first, first_end = _densest(places(query, line)) if len(line) > _SNIPPET else (0, 0)
    start = max(0, min(first - _LEAD, len(line) - _SNIPPET))
    if start:  # at the start of a word, if there is one
        start = line.find(" ", start - 1, first) + 1 or start
    end = max(_word_end(line, start + _SNIPPET), min(first_end, start + _SNIPPET))
    is_cut = end < len(line) or at + _WINDOW + _SNIPPET < len(text)
    return f"{'…' if at or start else ''}{line[start:end].rstrip()}{'…' if is_cut else ''}"


def places(query: Query, text: str) -> list[Place]:
    """In a short text, in order. They may overlap."""
    plain, starts, ends = words.plain_with_offsets(text)
    lower, found = plain.lower(), set()
    compounds = [(word.start(), " ".join(words.parts(word[0]))) for word in _COMPOUND.finditer(plain)]
    every = " ".join(["", *lower.split(), *(parts for _, parts in compounds), ""])
    for need in _needs(query):
        for pattern in (_pattern(phrase) for phrase in _spelled_out(need, every) if phrase.text in every):
            found |= {(*match.span(), need) for match in pattern.finditer(lower)}
            for offset, parts in compounds:
                for match in pattern.finditer(parts):
                    start, end = (offset + at - parts.count(" ", 0, at) for at in match.span())
                    found.add((start, end, need))
    return sorted(Place(starts[start], ends[end - 1], need) for start, end, need in found)


def _needs(query: Query) -> list[Need]:
    return [need for term in query.terms for need in term.needs]


def _spelled_out(need: Need, its_words: str) -> Iterator[Phrase]:
    """With each stem replaced by the words that have it."""
    for phrase in need:
        if not phrase.text.startswith(f" {STEM}"):
            yield phrase
        else:
            stem = phrase.words[0].removeprefix(STEM)
            start = stem[: max(len(stem) - 2, 1)]  # a stemmer changes no more than that
            yield from (
                Phrase.of([word]) for word in set(re.findall(rf" ({start}\S*)", its_words)) if words.stem(word) == stem
            )


def _densest(found: list[Place]) -> tuple[int, int]:
    def needs_from(at: int) -> int:
        end = bisect.bisect(found, found[at].start + _SNIPPET - _LEAD, key=lambda place: place.start)
        return len({place.need for place in found[at:end]})

    return found[max(range(len(found)), key=needs_from)][:2] if found else (0, 0)


def _pattern(phrase: Phrase) -> re.Pattern[str]:
    first, *rest = map(re.escape, phrase.words)
    # The test of its start comes second, since `re` looks for a leading literal much faster.
    return re.compile(" +".join([rf"{first}(?<!\S{first})", *rest]) + (r"\S*" if phrase.is_prefix else r"(?!\S)"))


def _windows(texts: Iterable[str]) -> Iterator[tuple[str, int]]:
    """Each text, with the starts of pieces that overlap."""
    for text in texts:
        for at in range(0, len(text), _WINDOW - 2 * _SNIPPET):
            yield text, at and (text.find(" ", at, at + _LEAD) + 1 or at)


def _word_end(text: str, at: int) -> int:
    """`at`, or the space shortly before it if it is inside a word."""
    space = text.rfind(" ", at - _LEAD, at + 1) if at < len(text) else -1
    return at if space < 0 else space
