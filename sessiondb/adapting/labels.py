"""Labels that an integration is given. A session is found by them, so a policy's marker would make one user of many."""

from collections.abc import Mapping

from sessiondb import RefusedError, Session

_ONLY_SHOWN = ("title", "pinned")


def set_labels(session: Session, labels: Mapping[str, str | None]) -> None:
    """As `Session.label`. Call it in a transaction, which `RefusedError` rolls back if the policy alters one."""
    session.label(labels)
    if any(session.labels.get(key) != value for key, value in labels.items() if key not in _ONLY_SHOWN):
        raise RefusedError(
            "the policy would alter a label of the session, which could then not be found by it; "
            "nothing was written, so label it by an id that no rule matches"
        )
