"""Turns what a tool calls a session, which may be any text, into the label `title`; and other text into others.

A NUL or a lone surrogate becomes U+FFFD, and a name of over 1,024 bytes ends in `…`. There is no title if the name is
blank, is not text, is one word of that length, or is withheld. The policy sees both the name and the title.
"""

from collections.abc import Iterable

from sessiondb.core.labelling import TITLE
from sessiondb.core.titles import as_title
from sessiondb.errors import InvalidInputError, RefusedError
from sessiondb.transfer.importing.job import Job
from sessiondb.transfer.landing.intake import Intake


def set_title(job: Job, session: Intake, name: object, earlier: Iterable[object] = ()) -> None:
    set_label(job, session, TITLE, name, earlier)


def set_label(job: Job, session: Intake, key: str, text: object, earlier: Iterable[object] = ()) -> None:
    """A label that cannot be stored is left out, as it is only a copy of what the session holds.

    `earlier` has the texts that the source had when it was shorter, which an update may replace.
    """
    if not isinstance(text, str):
        return
    try:
        # The policy sees the whole text first, since a match that is cut in two no longer matches.
        if value := as_title(session.allowed_text(key, text)):
            session.set_label(key, value, map(as_title, earlier))
    except (RefusedError, InvalidInputError) as error:
        job.warn(None, f"the session has no {key}: {str(error).partition(';')[0]}")
