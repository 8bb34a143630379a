"""Tells whose a session is, so that no adapter takes another's for its own. Most go by a protocol."""

from collections.abc import Mapping

from sessiondb import Session, VersionError, toolbox
from sessiondb.adapting.names import HASHED_NAME

RESERVED = toolbox.PROTOCOLS
SUMMARY = "summary"  # the page with the Claude SDK's summary of the main transcript


def has_transcript(session: Session, tips: Mapping[str, str | None]) -> bool:
    """Whether the Claude store has written the session, as its last entries' ids or its summary show."""
    if any(HASHED_NAME.fullmatch(tip) for tip in tips.values() if tip):
        return True
    page = session.pages.get(SUMMARY) if tips.get("main") else None
    return isinstance(page, dict) and page.keys() == {"tip", "data"} and page["tip"] == tips["main"]


def require_unreserved(session: Session, wanted: str) -> None:
    """For the integrations that have no protocol, and take a session with any of the user's own."""
    if session.protocol in RESERVED:
        session.refresh()  # raises if the handle is stale, and the name is then looked up again
        raise wrong_kind(session, wanted)


def is_ours(session: Session, protocol: int, wanted: str) -> bool:
    """For those that have one. False for an empty session, which a write makes theirs. Any other raises."""
    if session.protocol not in (0, protocol):
        raise wrong_kind(session, wanted)
    if not session.protocol and not is_empty(session):
        raise wrong_kind(session, wanted, "in use, with entries or pages")
    return session.protocol == protocol


def is_empty(session: Session) -> bool:
    return not (any(session.entries(None, last=1)) or any(session.pages.scan(limit=1)))


def wrong_kind(session: Session, wanted: str, found: str | None = None) -> VersionError:
    """`found` is what the session is, if its protocol does not tell."""
    kinds = toolbox.of_protocol(session.protocol).layout.protocols
    found = found or kinds.get(session.protocol, f"of protocol {session.protocol}")
    return VersionError(f"session {session.id!r} is {found}, not {wanted}; use another id or scope")
