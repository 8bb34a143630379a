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
            if (prompt := first_prompt(session)) and titles.is_cut_from(title, prompt):
                found[TITLE] = titles.cut_again(title, prompt, copy.copy(mask).text) or title  # a copy counts apart
    masked: dict[str, str] = mask.value(found)
    return masked


def first_prompt(session: Handle) -> str | None:
    return session._core.read(lambda tx: Start(tx, session._row.key, session.protocol, session.labels).first_prompt())
