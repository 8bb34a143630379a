"""How a result of the library is compared with one of the model."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import sessiondb
from sessiondb import ClaimedError, PruneReport, SaveReport, SessionDBError
from tests.support import model


class Abort(Exception):
    """The application's own failure."""


@dataclass(eq=False)
class Pair:
    """A store, or something that came from one, and its counterpart in the model."""

    label: str
    real: Any
    model: Any
    store: "Pair | None" = None

    def __repr__(self):
        return self.label

    def _repr_pretty_(self, printer, cycle):
        printer.text(self.label)


@dataclass
class Observer:
    """Turns what one side returned into text and lists that can be compared with the other's."""

    uids: dict = field(default_factory=dict)

    def __call__(self, thing):
        match thing:
            case list():
                return [self(item) for item in thing]
            case sessiondb.Entry():
                return thing._replace(data=repr(thing.data))  # as text, since to Python 1 equals True
            case sessiondb.Page():
                return repr(thing)
            case sessiondb.Session() | model.Session():
                uid = self.uids.setdefault(thing.uid, len(self.uids))  # random, so compared by first appearance
                fields = "scope", "id", "revision", "owner", "parent", "protocol", "created_at", "updated_at"
                shown = {name: getattr(thing, name) for name in (*fields, "labels")}
                return {"uid": uid, "data": repr(thing.data), **shown}
            case sessiondb.Claim() | model.Claim():
                return thing.scope, thing.id
            case sessiondb.Draft() | model.Draft():
                sessions = {
                    id: (repr(one.data), repr(sorted(one.pages.items())), one.owner) for id, one in thing.items()
                }
                return sessions, thing.dirty, thing.pending, self(thing.last_error)
            case sessiondb.DraftSession() | model.DraftSession() | sessiondb.Prepared() | model.Prepared():
                return type(thing).__name__  # what they hold shows in the draft, and in the store
            case PruneReport():
                lists = thing.sessions, thing.claims, thing.unknown_sessions, thing.unknown_claims
                return [sorted(names) for names in lists], thing.entries, thing.excess_bytes, thing.spared
            case SaveReport():
                return {field: sorted(ids) for field, ids in thing._asdict().items()}
            case ClaimedError():
                return ClaimedError, thing.holder
            case Exception():
                return outcome_of(thing)
        return thing


def attempt(call, subject):
    try:
        result = call(subject)
        return list(result) if isinstance(result, Iterator) else result
    except (SessionDBError, Abort) as error:
        return error


def outcome_of(result):
    if isinstance(result, Exception):
        return next(cls.__name__ for cls in type(result).__mro__ if cls is Abort or hasattr(sessiondb, cls.__name__))
    return str(result) if result is None or isinstance(result, bool) else "ok"
