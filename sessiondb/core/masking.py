"""A session's records as a mask leaves them."""

import contextlib
import copy
import dataclasses

from sessiondb.core import titles
from sessiondb.core.handle import Handle
from sessiondb.core.labelling import TITLE
from sessiondb.core.viewing import Start
from sessiondb.errors import CorruptError
from sessiondb.policy.mask import Mask
from sessiondb.process import ProcessId
from sessiondb.records import Entry

_LONGEST_PROMPT = 200  # characters, in a title


def entry(entry: Entry, mask: Mask) -> Entry:
    if not mask:
        return entry
    id, parent, kind, data, created_at = entry
    return Entry(mask.text(id), parent and mask.text(parent), mask.text(kind), mask.value(data), created_at)


def process(process: ProcessId, mask: Mask) -> ProcessId:
    return dataclasses.replace(process, host=mask.text(process.host)) if mask and process.host else process


def labels(session: Handle, mask: Mask) -> dict[str, str]:
    """A title that was cut from the first prompt may end in half a match, so it is cut again."""
    found = dict(session.labels)
    if mask and isinstance(title := found.get(TITLE), str):
        with contextlib.suppress(CorruptError):  # whoever reads the log reports it
            if (lead := titles.lead_of(title, prompt := _first_prompt(session))) is not None:
                apart = copy.copy(mask)  # so that its matches do not count
                found[TITLE] = titles.cut_again(title, prompt, apart.text, lead) or title
    masked: dict[str, str] = mask.value(found)
    return masked


def title(session: Handle, mask: Mask) -> str:
    """On one line: its label `title`, else its first prompt, else "". It is masked again once its lines are joined."""
    if isinstance(label := labels(session, mask).get(TITLE), str) and label.strip():
        return mask.text(" ".join(label.split()))
    words = mask.text(_first_prompt(session)).split(maxsplit=_LONGEST_PROMPT)[:_LONGEST_PROMPT]
    return titles.shortened(mask.text(" ".join(words)), _LONGEST_PROMPT)


def _first_prompt(session: Handle) -> str:
    key, read = session._row.key, session._core.read
    return read(lambda tx: Start(tx, key, session.protocol, session.labels).first_prompt()) or ""
