"""The one tokenizer. Change `VERSION` with anything that changes the words."""

import itertools
import re
import string
import threading
import unicodedata
from collections.abc import Iterable

import snowballstemmer

from sessiondb.engine.search_index import BREAK, STEM

VERSION = 3

_END = "\x1f"  # of a text
_KEPT = (string.ascii_letters + string.digits + _END).encode() + bytes(range(128, 256))
_PUNCTUATION_TO_SPACE = bytes(byte if byte in _KEPT else ord(" ") for byte in range(256))
_COMBINING = r"\u0300-\u036f\u1160-\u11ff\u3099\u309a\uff9e\uff9f"
# In short pieces, as normalizing a run of combining marks takes quadratic time.
_NOT_ASCII = re.compile(rf"[^\0-\x7f]{{1,200}}[{_COMBINING}]{{0,8}}")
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

_MOST_CACHED = 400_000  # words, in about 60 MB
_SHORTEST_BASE64, LONGEST_WORD = 60, 128
_BASE64 = (string.ascii_letters + string.digits + "+/_-").encode()
_BASE64_TO_X = bytes(ord("x" if byte in _BASE64 else " ") for byte in range(256))
_LONG_RUN = re.compile(rf"[A-Za-z0-9+/_-]{{{_SHORTEST_BASE64},}}")
_OVERLONG_WORD = re.compile(rf"[A-Za-z0-9]{{{LONGEST_WORD + 1},}}")
_BETWEEN_PARTS = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
# A run of ASCII, or a character with those that combine with it.
_UNIT = re.compile(rf"(?s)[\0-\x7f]+(?![\u0300-\u036f])|.[{_COMBINING}]*")
_SLICE = re.compile(r"(?s).{1,1000000}\S*")


def of(texts: Iterable[str]) -> str:
    """The words of one value, in lower case and without accents, each between two spaces. Their other forms follow.

    So "Sow parseSeedLots" gives " sow parseseedlots | parse seed lots ~parseseedlot ~pars ~lot ".
    """
    pieces, distinct = [], set[str]()
    # In slices, since a list of all the words of a large text would be ten times its size.
    for piece in _SLICE.finditer(plain(_END.join(texts)).replace(_END, f" {BREAK} ")):
        found = piece[0].split()
        distinct.update(itertools.filterfalse(str.isdigit, found))
        if not piece[0].isascii() and len(max(found, key=len, default="")) > LONGEST_WORD:
            found = [word for word in found if len(word) <= LONGEST_WORD]
        pieces.append(" ".join(found).lower())
    return " ".join(["", *filter(None, pieces), *filter(None, map(_OTHER_FORMS.__getitem__, distinct)), ""])


def parts(word: str) -> list[str]:
    """Those of a word like `parseSeedLot`, or else the word, in lower case. A random id has many short ones."""
    if word.islower():
        return [word]
    found = _BETWEEN_PARTS.split(word)
    is_random = len(found) > 4 and len(word) < 3 * len(found) and not word.isalpha()
    return [word.lower()] if is_random else [part.lower() for part in found]


class _Stemmers(threading.local):
    """One for each thread, as it keeps its work in itself."""

    def __init__(self) -> None:
        self.stemmer = snowballstemmer.stemmer("english")
        self.stemmer.maxCacheSize = 0  # PyStemmer's cache costs more than it saves behind ours


_OF_THIS_THREAD = _Stemmers()


def stem(word: str) -> str:
    """Of a word in lower case."""
    if word.isascii() and word.isalpha():
        return str(_OF_THIS_THREAD.stemmer.stemWord(word))
    return word


def _other_forms(word: str) -> str:
    """Its parts, and the stems that differ from their words."""
    if len(word) > LONGEST_WORD:
        return ""
    if word.islower():
        return "" if (short := stem(word)) == word else STEM + short
    forms = [BREAK, *found] if len(found := parts(word)) > 1 else []
    forms += [_OTHER_FORMS[each] for each in (word.lower(), *forms[1:]) if each.islower()]
    return " ".join(filter(None, forms))


class _OtherForms(dict[str, str]):
    """A cache of those. `lru_cache` would take a third of the time of indexing to keep its order."""

    def __missing__(self, word: str) -> str:
        forms = _other_forms(word)
        if len(self) > _MOST_CACHED:
            self.clear()
        if word.isalpha():  # numbers and ids seldom come again
            self[word] = forms
        return forms


_OTHER_FORMS = _OtherForms()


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


def plain(text: str) -> str:
    """Only letters, digits and spaces. Ordinary text passes through no loop in Python."""
    if "\x1b" in text:
        text = _COLOUR_CODE.sub(lambda code: " " * len(code[0]), text)
    if not text.isascii():
        text = _NOT_ASCII.sub(lambda run: unicodedata.normalize("NFKC", run[0]).translate(_FOLDING), text)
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


def plain_with_offsets(text: str) -> tuple[str, list[int], list[int]]:
    """Also, for each character of the result, the start and the end of the text that it came from."""
    pieces, starts, ends = [], list[int](), list[int]()
    for unit in _UNIT.finditer(text):
        pieces.append(piece := plain(unit[0]))
        start, end = unit.span()
        starts += range(start, end) if unit[0].isascii() else [start] * len(piece)
        ends += range(start + 1, end + 1) if unit[0].isascii() else [end] * len(piece)
    return "".join(pieces), starts, ends
