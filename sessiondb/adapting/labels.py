"""Labels that an integration is given. But for `title` and `pinned` they say whose a session is, and are set once."""

from collections.abc import Mapping

from sessiondb import ForbiddenError, RefusedError, Session

_ONLY_SHOWN = ("title", "pinned")

Labels = Mapping[str, str | None]


def whose(labels: Labels) -> dict[str, str]:
    """None names nobody, and so takes the session from nobody."""
    return {key: value for key, value in labels.items() if key not in _ONLY_SHOWN and value is not None}


def differing_label(session: Session, labels: Labels) -> str | None:
    """The key of one by which the session is someone else's."""
    stored = session.labels if labels else {}
    return next((key for key, value in whose(labels).items() if stored.get(key, value) != value), None)


def require_own(session: Session, labels: Labels) -> None:
    """The message does not say whose it is, as it may reach the one who asked."""
    if (key := differing_label(session, labels)) is not None:
        raise ForbiddenError(
            f"session {session.id!r} has another {key!r}, so nothing was read or written; use another id, "
            "or hand the session over with `Session.label`"
        )


def set_labels(session: Session, labels: Labels) -> None:
    """Call it in a transaction, which `RefusedError` rolls back: a policy's marker would make one user of many."""
    require_own(session, labels)
    session.label({key: labels[key] for key in _ONLY_SHOWN if key in labels} | whose(labels))
    if not whose(labels).items() <= session.labels.items():
        raise RefusedError(
            "the policy would alter a label of the session, which could then not be found by it; "
            "nothing was written, so label it by an id that no rule matches"
        )
