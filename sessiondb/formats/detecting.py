"""Tells a file's format from its content, or failing that from its name."""

import contextlib
import itertools
import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from sessiondb.formats import chrome_agent, dump_records, dure, lean_ctx, pi, restoring, text
from sessiondb.formats.report import BadInput, Job


class Format(NamedTuple):
    suffix: str
    usual_name: str | None  # a pattern for what the tool calls its files, less the suffix
    recognises: Callable[[dict[str, Any]], bool]  # given the first record of a .jsonl, or the whole of a .json
    load: Callable[[Job], object]


FORMATS = {
    "pi": Format(".jsonl", r"\d{4}-\d\d-\d\dT[\d-]+Z_.+", pi.recognises, pi.load),
    "chrome-agent": Format(".json", "sessions", chrome_agent.recognises, chrome_agent.load),
    "dure": Format(".json", r"\d+", dure.recognises, dure.load),
    "lean-ctx": Format(".json", r"\d{8}-\d{6}.*", lean_ctx.recognises, lean_ctx.load),
    "dump": Format(".jsonl", None, dump_records.recognises, restoring.load),
}

_LINES_BEFORE_A_HEADER = 100


def by_content(path: str) -> Format | None:
    """None for JSON that is something else, and for an empty file. Raises `BadInput` if it is not JSON at all."""
    with contextlib.closing(text.lines(path)) as lines:
        first = next(lines, None)
        if first is None:
            return None
        with contextlib.suppress(BadInput):
            return _recognising(first.parse())
        try:
            return _recognising(text.document(path))
        except BadInput:
            # pi's own reader passes over malformed lines, even before the header.
            for line in itertools.islice(lines, _LINES_BEFORE_A_HEADER):
                with contextlib.suppress(BadInput):
                    if _recognising(line.parse()) is FORMATS["pi"]:
                        return FORMATS["pi"]
            raise


def by_name(path: str) -> Format | None:
    """So that a session that has lost the fields it is known by is reported, not passed over."""
    stem, suffix = os.path.splitext(os.path.basename(path))
    for format in FORMATS.values():
        if format.usual_name and suffix.lower() == format.suffix and re.fullmatch(format.usual_name, stem):
            return format
    return None


def _recognising(value: object) -> Format | None:
    if not isinstance(value, dict):
        return None
    return next((format for format in FORMATS.values() if format.recognises(value)), None)
