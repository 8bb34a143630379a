"""pi's session files, versions 1 to 4. docs/pi.md has the mapping."""

from sessiondb.formats.report import BadInput, Job


def recognises(first: object) -> bool:
    """Whether a file's first line is a pi header, even of a version that `load` refuses."""
    return isinstance(first, dict) and (first.get("type") == "session" or first.get("kind") == "header")


def load(job: Job) -> None:
    raise BadInput("pi sessions cannot be imported yet")
