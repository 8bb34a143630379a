"""The protocols that mark a session as one integration's, so that no other takes it for its own."""

from sessiondb import Session, VersionError

RESERVED = range(7101, 7200)
LANGGRAPH_STORE = 7103
ADK_SESSION, ADK_STATE = 7110, 7111
PYDANTIC_AI = 7120

KINDS = {
    7101: "a LangGraph thread",
    7102: "a LangGraph thread",
    LANGGRAPH_STORE: "a namespace of a LangGraph store",
    ADK_SESSION: "an ADK session",
    ADK_STATE: "ADK's shared state",
    PYDANTIC_AI: "a pydantic-ai conversation",
}


def require_unreserved(session: Session, wanted: str) -> None:
    """For the integrations that have no protocol, and take a session with any of the user's own."""
    if session.protocol in RESERVED:
        session.refresh()  # raises if the handle is stale, and the name is then looked up again
        raise wrong_kind(session, wanted)


def wrong_kind(session: Session, wanted: str, found: str | None = None) -> VersionError:
    """`found` is what the session is, if its protocol does not tell."""
    found = found or KINDS.get(session.protocol, f"of protocol {session.protocol}")
    return VersionError(f"session {session.id!r} is {found}, not {wanted}; use another id or scope")
