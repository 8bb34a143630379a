"""The one tokenizer, and the queries that match its words. Change `VERSION` with anything that changes the words."""

import functools
import itertools
import re
import string
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sessiondb.engine.search_index import Phrase
from sessiondb.messages.text import uncoloured
from sessiondb.system.lazy import cached_property

VERSION = 2

_BREAK = "\x1f"  # white space that no phrase crosses
_KEPT = (string.ascii_letters + string.digits + _BREAK).encode() + bytes(range(128, 256))
_PUNCTUATION_TO_SPACE = bytes(byte if byte in _KEPT else ord(" ") for byte in range(256))
_NOT_ASCII = re.compile(r"[^\0-\x7f]+")
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")  # its end would join the next word
# Scripts with no spaces between words: Thai, Lao, Myanmar, Khmer, kana and Han; and Hangul, whose words take endings.
# Each character is a word.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u31f0-\u31ff\u3400-\u9fff\uf900-\ufaff"
    "\uac00-\ud7a3\U00020000-\U0003ffff]"
)
# Accents, the vowel points of Hebrew and Arabic, the soft hyphen and variation selectors.
_IGNORED = re.compile("[\u0300-\u036f\u0591-\u05bd\u05bf-\u05c7\u064b-\u065f\xad\ufe00-\ufe0f]")
_STROKED = str.maketrans("ØøŁłĐđĦħı", "OoLlDdHhi")

_SHORTEST_BASE64, _LONGEST_WORD = 60, 128
_BASE64 = (string.ascii_letters + string.digits + "+/_-").encode()
_BASE64_TO_X = bytes(ord("x" if byte in _BASE64 else " ") for byte in range(256))
_LONG_RUN = re.compile(rf"[A-Za-z0-9+/_-]{{{_SHORTEST_BASE64},}}")
_OVERLONG_WORD = re.compile(rf"[A-Za-z0-9]{{{_LONGEST_WORD + 1},}}")
_BETWEEN_PARTS = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
# A run of ASCII, or a character with those that combine with it.
_UNIT = re.compile(r"(?s)[\0-\x7f]+(?![\u0300-\u036f])|.[\u0300-\u036f\u1160-\u11ff\u3099\u309a\uff9e\uff9f]*")
_SLICE = re.compile(r"(?s).{1,1000000}\S*")

_USUAL_LENGTH = 500
_WINDOW, _SNIPPET, _LEAD = 2000, 160, 40


class Words:
    """The words of one value's texts, in lower case and without accents, with spaces between."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._cased = _plain(_BREAK.join(texts))
        self.whole = self._cased.lower()

    @cached_property
    def parts(self) -> str:
        """Those of each word like `parseSeedLot`, once."""
        found: dict[str, None] = {}
        for piece in _SLICE.finditer(self._cased):  # a list of all the words of a large text would be ten times it
            found |= dict.fromkeys(itertools.filterfalse(str.islower, piece[0].split()))
        return _BREAK.join(filter(None, map(_parts, found)))

    def for_index(self) -> str:
        return f"{self.whole} {self.parts}"


class _Term(NamedTuple):
    """A word or phrase of a query, as it may appear among whole words, and among the parts of one."""

    whole: Phrase
    parts: Phrase

    def count(self, words: Words) -> int:
        found = len(_pattern(self.whole).findall(words.whole))
        if not found and "".join(self.parts.words) in words.whole:  # far cheaper than taking its words apart
            found = len(_pattern(self.parts).findall(words.parts))
        return found


class Query:
    """Words, "phrases" and prefixes* that must all be in one value. Nothing else is syntax."""

    def __init__(self, text: str) -> None:
        terms = []
        for found in re.finditer(r'"[^"]*"\*?|\S+', text):
            if words := _plain(found[0]).split():
                parts = " ".join(_parts(word) or word.lower() for word in words).split()
                whole, is_prefix = tuple(map(str.lower, words)), found[0].removesuffix('"').endswith("*")
                terms.append(_Term(Phrase(whole, is_prefix), Phrase(tuple(parts), is_prefix)))
        self.terms = list(dict.fromkeys(terms))

    def score(self, texts: Iterable[str]) -> float:
        """0 unless every term is there. More for repeats and for a short text, as in BM25."""
        words, total = Words(texts), 0.0
        for term in self.terms:
            if not (count := term.count(words)):
                return 0.0
            total += count / (count + 0.3 + 0.9 * len(words.whole) / _USUAL_LENGTH)
        return total

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Where the terms are in a short text, in order."""
        plain, offsets = _plain_with_offsets(text)
        found = [match.span() for term in self.terms for match in _pattern(term.whole).finditer(plain.lower())]
        for word in re.finditer(r"(?<!\S)\S+[A-Z]\S*", plain):
            parts = _parts(word[0])
            for match in (match for term in self.terms for match in _pattern(term.parts).finditer(parts)):
                start, end = (word.start() + at - parts.count(" ", 0, at) for at in match.span())
                found.append((start, end))
        return sorted({(offsets[start][0], offsets[end - 1][1]) for start, end in found})

    def snippet(self, texts: Iterable[str]) -> str:
        """One line, from the first place that has the most terms."""
        best, most = ("", 0), -1
        for text, at in _windows(texts):
            words = Words([text[at : _word_end(text, at + _WINDOW)]])
            if (present := sum(term.count(words) > 0 for term in self.terms)) > most:
                best, most = (text, at), present
            if most == len(self.terms):
                break
        text, at = best
        line = " ".join(uncoloured(text[at : at + _WINDOW + _SNIPPET]).split())
        first, first_end = next(iter(self.spans(line)), (0, 0))
        start = max(0, min(first - _LEAD, len(line) - _SNIPPET))
        if start:  # at the start of a word, if there is one
            start = line.find(" ", start - 1, first) + 1 or start
        end = max(_word_end(line, start + _SNIPPET), min(first_end, start + _SNIPPET))
        is_cut = end < len(line) or at + _WINDOW + _SNIPPET < len(text)
        return f"{'…' if at or start else ''}{line[start:end].rstrip()}{'…' if is_cut else ''}"


class _Folding(dict[int, str]):
    """For `str.translate`: what each character beyond ASCII counts as. ASCII keeps its case, which shows the parts."""

    def __missing__(self, code: int) -> str:
        char = chr(code)
        bare = _IGNORED.sub("", unicodedata.normalize("NFD", char)).translate(_STROKED)
        if bare and unicodedata.category(char)[0] not in "LNM":
            bare = " "
        elif _UNSPACED.match(char):
            bare = f" {char} "
        elif not bare.isascii():
            bare = unicodedata.normalize("NFC", bare).casefold()
        self[code] = bare
        return bare


_FOLDING = _Folding()


def _plain(text: str) -> str:
    """Only letters, digits and spaces. Ordinary text passes through no loop in Python."""
    if "\x1b" in text:
        text = _COLOUR_CODE.sub(lambda code: " " * len(code[0]), text)
    if not text.isascii():
        text = _NOT_ASCII.sub(lambda run: run[0].translate(_FOLDING), unicodedata.normalize("NFKC", text))
    encoded = text.encode()
    if b"x" * _SHORTEST_BASE64 in encoded.translate(_BASE64_TO_X):
        encoded = _LONG_RUN.sub(_without_base64, text).encode()
    return encoded.translate(_PUNCTUATION_TO_SPACE).decode()


def _without_base64(run: re.Match[str]) -> str:
    """Unlike a long path or name, base64 is about two fifths capitals, and seldom has a separator. The length stays."""
    text = run[0]
    capitals = sum(map(text.count, string.ascii_uppercase))
    if capitals > len(text) / 4 and sum(map(text.count, "/_-")) < len(text) / 12 and not text.isupper():
        return " " * len(text)
    return _OVERLONG_WORD.sub(lambda word: " " * len(word[0]), text)


def _plain_with_offsets(text: str) -> tuple[str, list[tuple[int, int]]]:
    """Also, for each character of the result, the span of the text that it came from."""
    pieces, offsets = [], []
    for unit in _UNIT.finditer(text):
        pieces.append(piece := _plain(unit[0]))
        start, end = unit.span()
        offsets += [(at, at + 1) for at in range(start, end)] if unit[0].isascii() else [(start, end)] * len(piece)
    return "".join(pieces), offsets


@functools.lru_cache(maxsize=50_000)
def _parts(word: str) -> str:
    """Empty if it has none, or so many short ones that it must be a random id."""
    parts = _BETWEEN_PARTS.split(word)
    return "" if len(parts) == 1 or (len(parts) > 4 and len(word) < 3 * len(parts)) else " ".join(parts).lower()


@functools.lru_cache(maxsize=256)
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
