"""What tables call a session: its label `title`, else its first prompt. The work for one session is bounded."""

from sessiondb import CorruptError, Session
from sessiondb.core import masking
from sessiondb.core.labelling import TITLE
from sessiondb.policy.mask import NO_MASK, Mask

_LONGEST = 200  # characters of a prompt


def of(session: Session, mask: Mask = NO_MASK) -> str | None:
    """On one line. None if it has none, or damage hides it."""
    try:
        if isinstance(label := masking.labels(session, mask).get(TITLE), str) and label.strip():
            return " ".join(label.split())
        prompt = masking.first_prompt(session)
    except CorruptError:
        return None
    if prompt is None:
        return None
    line = " ".join(mask.text(prompt).split(maxsplit=_LONGEST)[:_LONGEST])
    return line if len(line) <= _LONGEST else line[: _LONGEST - 1] + "…"
