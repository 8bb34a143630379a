"""Writes one session as a file of some format."""

from sessiondb.errors import InvalidInputError
from sessiondb.formats.output import Target
from sessiondb.store import Store

FORMATS = ("pi", "pi-v4", "json")


def export_session(
    db: Store, id: str, target: Target, *, format: str, scope: str = "", overwrite: bool = False
) -> list[str]:
    """Write a session, from one snapshot. Returns a line for each kind of thing that the format could not hold."""
    raise InvalidInputError("sessions cannot be exported yet")
