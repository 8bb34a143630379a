"""Writes a stretch of a conversation into an answer, and says how to go on from there."""

import itertools
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from sessiondb import Message, Part
from sessiondb.cli.exits import Failure
from sessiondb.cli.mcp import answers
from sessiondb.cli.mcp.answers import Answer
from sessiondb.cli.mcp.hiding import Screen
from sessiondb.policy.mask import WITHHELD

_MOST_BEFORE, _MOST_AFTER = 700, 2000  # bytes of a message ahead of the one asked for, and of one after it
_LEAD = 300  # characters ahead of what `find` finds
_LONGEST_PATH = 100  # to a field


class Passage(NamedTuple):
    """A message as an agent may see it. Offsets count in this text, so no cut can go through a secret."""

    number: int
    time: datetime | None
    text: str


def of(screen: Screen, messages: Iterable[Message], first: int) -> Iterator[Passage]:
    for number, message in enumerate(messages, first):
        yield Passage(number, message.created_at, _text(screen, message))


def seek(passages: Iterator[Passage], text: str, sought: int, offset: int) -> tuple[Iterator[Passage], int, int]:
    """The same three, moved on to shortly before the next place that has the text."""
    pattern = re.compile(r"\s+".join(map(re.escape, text.split())), re.IGNORECASE)
    for passage in passages:
        start = offset if passage.number == sought else 0
        if passage.number >= sought and (found := pattern.search(passage.text, start)):
            return itertools.chain([passage], passages), passage.number, max(start, found.start() - _LEAD)
    raise Failure("the text to find is not there, or not from that place on; give less of it, or leave it out")


def write(answer: Answer, passages: Iterable[Passage], sought: int, offset: int) -> None:
    """The `sought` one gets all the room, from `offset` on. The others are cut short."""
    for number, time, text in passages:
        start = min(offset, len(text)) if number == sought else 0
        most = answers.MOST_BYTES if number == sought else _MOST_BEFORE if number < sought else _MOST_AFTER
        if number > sought and min(answers.size(text[:most]), most) > answer.room:
            answer.say(f"\nFor more, read with start={number}, offset=0.")
            return
        details = (f", {time:%Y-%m-%d %H:%M} UTC" if time else "") + (f", from character {start}" if start else "")
        answer.say(f"\nMessage {number}{details}:")
        if (end := start + answer.quote(text[start:], most)) < len(text):
            answer.say(f"Cut, with {len(text) - end:,} characters left: read with start={number}, offset={end}.")
            if number == sought:
                return
    answer.say("\nThat is the end.")


def _text(screen: Screen, message: Message) -> str:
    """Screened while it has its keys, which may tell of a secret, and again as it is written."""
    shown = screen.value([message.role, *([part.value, part.name] for part in message.parts)])
    if shown == WITHHELD:
        return WITHHELD
    role, *parts = shown
    try:
        text = "\n".join(_part(screen, Part(old.kind, *new)) for old, new in zip(message.parts, parts, strict=True))
    except RecursionError:  # a call's arguments were decoded from a string, so the store's limit did not apply
        return "(nested too deeply to show)"
    return screen.text(f"{role}: {text}" if role else text)


def _part(screen: Screen, part: Part) -> str:
    body = "" if part.kind == "media" else "\n".join(_lines(screen, part.value))
    if part.kind in ("text", "other") and not part.name:
        return body
    return f"({' '.join(filter(None, [part.kind, part.name]))}) {body}".rstrip()


def _lines(screen: Screen, value: object, path: str = "") -> Iterator[str]:
    """A line for each field. JSON would spend tokens on escapes, and hide words from `find`."""
    if isinstance(value, dict | list) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _lines(screen, item, f"{path[-_LONGEST_PATH:]}.{key}" if path else str(key))
    else:
        text = f"({len(value):,} bytes)" if isinstance(value, bytes) else screen.text(str(value))
        yield f"{path}: {text}" if path else text
