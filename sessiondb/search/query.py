"""What a query asks for."""

import functools
import itertools
import re
from typing import NamedTuple

from sessiondb.engine.search_index import STEM, Need, Phrase
from sessiondb.errors import InvalidInputError
from sessiondb.search import words

LONGEST = 1000

_MOST_NEAR = 32

_PHRASE = r'[(\[]?["\u201c][^"\u201d]*["\u201d]'
_TERM = re.compile(rf"{_PHRASE}\*?|\S+")
_CLITIC = re.compile(r"(?i)(?<=\w)['\u2019](?:s|d|m|ll|re|ve)(?=\W*$)")
_NEGATION = re.compile(r"(?i)\W*[a-z]+n['\u2019]t\W*")
_SMALL_WORDS = """a about after again all also am an and any are as at be because been before being both but by can
could did do does doing during each for from had has have having he her here hers herself him himself his how i if in
into is it its itself just me might my myself no nor not of off on once onto or our ours out over shall she should so
some such than that the their theirs them themselves then there these they this those through to too up us very was we
were what when where whether which while who whom whose why will with would you your yours"""
_SMALL = frozenset(_SMALL_WORDS.split())
# Forms of one word that no stemmer joins.
_IRREGULAR = """begin/began/begun break/broke/broken bring/brought build/built buy/bought catch/caught child/children
choose/chose/chosen come/came draw/drew/drawn drive/drove/driven eat/ate/eaten fall/fell/fallen feel/felt find/found
fly/flew/flown forget/forgot/forgotten freeze/froze/frozen get/got/gotten give/gave/given go/goes/went/gone
grow/grew/grown hang/hung hear/heard hide/hid/hidden hold/held index/indices keep/kept know/knew/known lose/lost
make/made meet/met overwrite/overwrote/overwritten pay/paid rebuild/rebuilt rerun/reran rewrite/rewrote/rewritten
ride/rode/ridden run/ran say/said see/saw/seen sell/sold send/sent sing/sang/sung sleep/slept speak/spoke/spoken
spend/spent steal/stole/stolen swim/swam/swum take/took/taken teach/taught tell/told think/thought throw/threw/thrown
wake/woke/woken wear/wore/worn win/won write/wrote/written"""


class Term(NamedTuple):
    """Something that a value has or has not."""

    needs: tuple[Need, ...]
    is_required: bool = False

    def is_in(self, its_words: str) -> bool:
        return all(any(phrase.text in its_words for phrase in need) for need in self.needs)


class Query:
    """Words, "phrases" and prefixes*. Nothing else is syntax.

    A complete match has the first `wanted` of its `terms`. Those up to `scored` come near to one of them, and any last
    one is all the words in a row.
    """

    def __init__(self, text: object, *, exact: bool = False) -> None:
        if not isinstance(text, str):
            raise InvalidInputError(f"the text to search for must be a str, not {type(text).__name__}")
        if len(text) > LONGEST:
            raise InvalidInputError(f"the text to search for is longer than {LONGEST:,} characters; use a part")
        if not isinstance(exact, bool):
            raise InvalidInputError(f"exact must be True or False, not {type(exact).__name__}")
        self.text = text.strip()
        typed = [each for each in _TERM.findall(text) if _words(each)]
        if exact:
            terms = [Term(tuple(dict.fromkeys(map(_as_typed, typed))), is_required=True)] if typed else []
        else:
            terms = [
                _loosely(each)
                for before, each in zip([".", *typed], typed, strict=False)
                if not _is_small(each, before)
            ]
        self.terms = list(dict.fromkeys(terms or map(_loosely, typed)))
        self.wanted = len(self.terms)
        near = () if exact else (term for each in typed if not _is_required(each) for term in _near(each))
        self.terms = list(dict.fromkeys([*self.terms, *itertools.islice(near, _MOST_NEAR)]))
        self.scored, self.in_a_row = len(self.terms), 0  # how many words the last term has
        if len(typed) > 1 and not any(map(_is_prefix, typed)):
            self.terms.append(Term(((Phrase.of(map(str.lower, every := _words(text))),),)))
            self.in_a_row = len(every)


def _words(typed: str) -> list[str]:
    return [word for word in words.plain(typed).split() if len(word) <= words.LONGEST_WORD]


def _is_prefix(typed: str) -> bool:
    """Not Markdown's `**bold**`."""
    return typed.rstrip('"\u201d').endswith("*") and not typed.startswith("*")


def _is_required(typed: str) -> bool:
    return _is_prefix(typed) or re.fullmatch(_PHRASE, typed) is not None


def _is_small(typed: str, before: str) -> bool:
    """Not `IT`, or `Will` inside a sentence."""
    if _is_required(typed):
        return False
    word = " ".join(_words(_CLITIC.sub("", typed)))
    is_ordinary = word.islower() or word == "I" or (before[-1] in ".?!:" and word.istitle())
    return (is_ordinary and word.lower() in _SMALL) or _NEGATION.fullmatch(typed) is not None


def _as_typed(typed: str) -> Need:
    """Its words in a row, whole or by their parts."""
    whole = _words(typed)
    forms = map(str.lower, whole), (part for word in whole for part in words.parts(word))
    return tuple(dict.fromkeys(Phrase.of(form, is_prefix=_is_prefix(typed)) for form in forms))


def _loosely(typed: str) -> Term:
    if _is_required(typed):
        return Term((_as_typed(typed),), is_required=True)
    if not _words(bare := _CLITIC.sub("", typed)):
        bare = typed
    word, *more = _words(bare)
    need = _as_typed(bare)
    if not more and word.isascii() and word.isalpha():
        stem = words.stem(word.lower())
        # A word that differs from its stem has that beside it, so only its parts need asking for.
        stems = _kindred_stems().get(stem, [stem])
        need = (*(Phrase.of([mark + each]) for each in stems for mark in ("", STEM)), *need[1:])
    return Term((need,))


def _near(typed: str) -> list[Term]:
    """For `rate-limiting`, its pieces in any form and order in one value. For unspaced text, each two characters."""
    pieces = _words(_CLITIC.sub("", typed))
    unspaced = [len(piece) == 1 and not piece.isascii() for piece in pieces]
    if any(unspaced):
        pairs = (pieces[at : at + 2] for at in range(len(pieces) - 1) if unspaced[at] and unspaced[at + 1])
        names = (piece for piece, is_unspaced in zip(pieces, unspaced, strict=True) if not is_unspaced)
        return [*map(_loosely, names), *(Term(((Phrase.of(map(str.lower, pair)),),)) for pair in pairs)]
    if len(pieces) < 2 or _NEGATION.fullmatch(typed):
        return []
    return [Term(tuple(dict.fromkeys(_loosely(piece).needs[0] for piece in pieces)))]


@functools.cache
def _kindred_stems() -> dict[str, list[str]]:
    families = (sorted({words.stem(form) for form in forms.split("/")}) for forms in _IRREGULAR.split())
    return {stem: family for family in families for stem in family}
