"""What tables call a session: its label `title`, else its first prompt. The work for one session is bounded."""

from sessiondb import CorruptError, Session
from sessiondb.core.labelling import TITLE
from sessiondb.core.viewing import Start

_LONGEST = 200  # characters of a prompt


def of(session: Session) -> str | None:
    """On one line. None if it has none, or damage hides it."""
    try:
        labels = session.labels
        if isinstance(label := labels.get(TITLE), str) and label.strip():
            return " ".join(label.split())
        prompt = session._core.read(lambda tx: Start(tx, session._row.key, session.protocol, labels).first_prompt())
    except CorruptError:
        return None
    if prompt is None:
        return None
    line = " ".join(prompt.split(maxsplit=_LONGEST)[:_LONGEST])
    return line if len(line) <= _LONGEST else line[: _LONGEST - 1] + "…"
