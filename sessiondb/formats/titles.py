"""Turns what a tool calls a session, which may be any text, into the label `title`; and other text into others."""

import re
import string
from collections.abc import Iterable

from sessiondb import arguments
from sessiondb.core.importing.loader import SessionLoader
from sessiondb.core.labelling import TITLE
from sessiondb.errors import InvalidInputError, RefusedError
from sessiondb.formats.importing.job import Job

_UNFIT = re.compile("[\0\ud800-\udfff]")
_IN_A_WORD = string.ascii_letters + string.digits + string.punctuation
_ELLIPSIS = "…"


def as_title(name: object) -> str:
    """The name as a label can hold it. Empty if it is no text, or none of it fits."""
    text = _UNFIT.sub("\ufffd", name.strip()) if isinstance(name, str) else ""
    if len(encoded := text.encode()) <= arguments.MAX_LABEL_VALUE:
        return text
    start = encoded[: arguments.MAX_LABEL_VALUE - len(_ELLIPSIS.encode())].decode(errors="ignore")
    # The word that was cut goes too. It may be part of a key, which no later scan would recognise.
    words = start.rstrip(_IN_A_WORD).rstrip()
    return words and words + _ELLIPSIS


def set_title(job: Job, session: SessionLoader, name: object, earlier: Iterable[object] = ()) -> None:
    set_label(job, session, TITLE, name, earlier)


def set_label(job: Job, session: SessionLoader, key: str, text: object, earlier: Iterable[object] = ()) -> None:
    """A label that cannot be stored is left out, as it is only a copy of what the session holds.

    `earlier` has the texts that the source had when it was shorter, which an update may replace.
    """
    if not isinstance(text, str):
        return
    try:
        # The policy sees the whole text first, since a match that is cut in two no longer matches.
        if value := as_title(session.allowed_label(key, text)):
            session.set_label(key, value, map(as_title, earlier))
    except (RefusedError, InvalidInputError) as error:
        job.warn(None, f"the session has no {key}: {str(error).partition(';')[0]}")
