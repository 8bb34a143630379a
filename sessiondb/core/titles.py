"""Titles that are cut from a session's own text. A secret that the cut goes through no longer matches its rule.

So such a title is cut again, from the text as the policy leaves it.
"""

import contextlib
import functools
import re
import string
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice

from sessiondb import arguments, toolbox, values
from sessiondb.core import viewing
from sessiondb.engine import Transaction
from sessiondb.errors import CorruptError
from sessiondb.system.lazy import cached_property

_UNFIT = re.compile("[\0\ud800-\udfff]")
_IN_A_WORD = string.ascii_letters + string.digits + string.punctuation
_ELLIPSIS = "…"
_MARKER = re.compile(rf"{re.escape(values.MARKER_START)}([^\]]{{1,64}})\]")
_AFTER_MARKUP = re.compile(r"</[\w-]{1,64}>")  # a program may put context ahead of what was typed
_COMPARED = re.compile("[^\\s\0\ud800-\udfff\ufffd]")  # whoever cuts a title may change the other characters
_NO_CHANCE = 16  # a title that has so many characters of a text was taken from it
_LONGEST_LEAD = 32  # of the words ahead of them, such as "Fork of"
_USUAL_CUT, _LONG_CUT = 60, 200  # where the docs' recipes cut, and the least at which a tool or an import does


def as_title(name: object) -> str:
    """The name as a label can hold it. Empty if it is no text, or none of it fits."""
    text = _UNFIT.sub("\ufffd", name.strip()) if isinstance(name, str) else ""
    if len(encoded := text.encode()) <= arguments.MAX_LABEL_VALUE:
        return text
    start = encoded[: arguments.MAX_LABEL_VALUE - len(_ELLIPSIS.encode())].decode(errors="ignore")
    # The word that was cut goes too. It may be part of a key, which no later scan would recognise.
    words = start.rstrip(_IN_A_WORD).rstrip()
    return words and words + _ELLIPSIS


def cut_again(cut: str, text: str, admit: Callable[[str], str], lead: int = 0) -> str | None:
    """`cut[lead:]` is the start of `text`. The same with a marker for its end, or None if that is in no match."""
    kept, admitted = _stem(admit(cut[lead:])), admit(text)
    if not (place := _parting(kept, admitted)):
        return None
    if cut == as_title(text):
        return as_title(admitted)
    return admit(cut[:lead]) + kept[: place[0]] + place[1] + cut[len(_stem(cut)) :]


def is_cut_from(cut: str, text: str) -> bool:
    compared = _compared(_stem(cut))
    return bool(compared) and _compared(text, len(compared)) == compared


def lead_of(cut: str, text: str) -> int | None:
    """Where in `cut` the start of `text` begins, which may be after words such as "Fork of". None if it does not."""
    return next((at for at in _word_starts(cut) if is_cut_from(cut[at:], text)), None)


def shortened(line: str, longest: int) -> str:
    return line if len(line) <= longest else line[: longest - 1] + _ELLIPSIS


def echo(entry: object) -> tuple[str, str | None]:
    """If a tool repeats the start of a prompt in the entry, the field and its text."""
    for type, field in (tool.layout.echo for tool in _echoing() if tool.layout.echo):
        if isinstance(entry, dict) and entry.get("type") == type and isinstance(cut := entry.get(field), str):
            return field, cut
    return "", None


def last_prompt(entry: object) -> str | None:
    return echo(entry)[1]


@functools.cache
def _echoing() -> list[toolbox.Tool]:
    return [tool for tool in toolbox.every() if tool.layout.echo]


class Cuts:
    """Finds the titles and last prompts of one family that end in a match. Show it the family's values, in order."""

    def __init__(self, titles: dict[int, str], redact: Callable[[str], str]) -> None:
        """`titles` is by the key of the session."""
        self._titles, self._redact = titles, redact
        self.mended: dict[str, str] = {}  # what each of those is to become
        self._prompt = ""  # the latest in a transcript that has echoes
        self._tried: set[str] = set()  # its cuts, which the tool writes again and again

    def see(self, value: object, *, has_match: bool) -> None:
        theirs = (tool.view.read(value).prompt for tool in _echoing() if tool.view.recognises(value, "message"))
        if prompt := next(theirs, None):
            self._prompt, self._tried = prompt, set()
        elif (cut := last_prompt(value)) and cut not in self._tried:
            self._tried.add(cut)
            self._try(cut, self._prompt)
        if has_match and self._titles:
            for text in _texts(value):
                for title, lead in self._by_start.get(_compared(text, _NO_CHANCE), ()):
                    if title not in self.mended and is_cut_from(title[lead:], text):
                        self._note(title, cut_again(title, text, self._redact, lead))

    def finish(self, tx: Transaction) -> dict[int, str]:
        """The titles that are in `mended`, by their sessions."""
        for session, title in self._titles.items():
            if title not in self.mended and _looks_cut(title):
                with contextlib.suppress(CorruptError):  # whoever walks the log reports it
                    self._try(title, viewing.start_of(tx, session).first_prompt() or "")
        return {session: title for session, title in self._titles.items() if title in self.mended}

    def _try(self, cut: str, prompt: str) -> None:
        if is_cut_from(cut, prompt):
            self._note(cut, cut_again(cut, prompt, self._redact))
        elif _looks_cut(cut) and values.MARKER_START in prompt:
            # The prompt was redacted without it, so only what comes before the marker can still be compared.
            kept, admitted = _stem(self._redact(cut)), self._redact(prompt)
            start = admitted.partition(values.MARKER_START)[0].strip()
            lead = max(kept.find(start), 0) if len(start) >= _NO_CHANCE else 0
            if place := _parting(kept[lead:], admitted):
                end = lead + place[0]
                if end >= _NO_CHANCE or len(kept[end:].split()) == 1:
                    self._note(cut, kept[:end] + place[1] + cut[len(_stem(cut)) :])

    def _note(self, cut: str, mended: str | None) -> None:
        if mended is not None:
            self.mended[cut] = mended

    @cached_property
    def _by_start(self) -> dict[str, list[tuple[str, int]]]:
        """Each title, under the characters with which a text that it was cut from would start."""
        found = defaultdict(list)
        for title in dict.fromkeys(self._titles.values()):
            for lead in _word_starts(title):
                if len(start := _compared(_stem(title)[lead:], _NO_CHANCE)) == _NO_CHANCE:
                    found[start].append((title, lead))
        return found


def rule_of(cut: str, mended: str) -> str:
    """The label in the marker that took the place of a cut's end."""
    new = (found[1] for found in _MARKER.finditer(mended) if not cut.startswith(mended[: found.end()]))
    return next(new, "title")  # the marker may not have fitted


def _parting(cut: str, admitted: str) -> tuple[int, str] | None:
    """Where in `cut` the last marker of `admitted` belongs before the two differ, and that marker."""
    ours = list(_COMPARED.finditer(cut))
    theirs = list(islice(_COMPARED.finditer(admitted), len(ours)))
    agreed = next((at for at, (one, other) in enumerate(zip(ours, theirs, strict=False)) if one[0] != other[0]), None)
    if agreed is None and len(theirs) == len(ours):
        return None
    for at in reversed(range(len(theirs) if agreed is None else agreed + 1)):
        if marker := _MARKER.match(admitted, theirs[at].start()):
            return ours[at].start(), marker[0]
    return None


def _word_starts(title: str) -> list[int]:
    return [word.start() for word in re.finditer(r"\S+", title[:_LONGEST_LEAD])]


def _stem(cut: str) -> str:
    return cut.removesuffix(_ELLIPSIS).removesuffix("...")


def _looks_cut(title: str) -> bool:
    return len(title) == _USUAL_CUT or (len(title) >= _LONG_CUT and title.endswith(_ELLIPSIS))


def _compared(text: str, most: int | None = None) -> str:
    return "".join(found[0] for found in islice(_COMPARED.finditer(text), most))


def _texts(value: object) -> Iterator[str]:
    """What a title may have been cut from: each string, and the prompt as any tool would read it."""
    yield from filter(None, dict.fromkeys(tool.view.read(value).prompt for tool in toolbox.every()))
    pending = [value]
    for item in pending:
        if isinstance(item, str):
            yield item
            yield from _AFTER_MARKUP.split(item)[1:]
        elif isinstance(item, dict | list):
            pending += item.values() if isinstance(item, dict) else item
