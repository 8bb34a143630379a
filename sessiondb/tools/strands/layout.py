"""How Strands' keys are kept. This is a permanent format: a change takes a new protocol.

    the pages session/REST, context/REST   the keys session/ID/REST and context/ID/REST, in the session ID
    the pages key/KEY                      every other key, in one session for the scope
    the branch main                        the messages of the agent that the page `strands/main` names
    the branches agent/AGENT               those of the others

A value is an object if `json.dumps` gives its bytes back, else text, else bytes. In an agent's snapshot, the list of
messages is replaced by a string of their entries' ids. The forms of one message have the ids NAME-0, NAME-1 and so on.
"""

import re
from collections.abc import Iterator

from sessiondb.messages.parts import Fields, decoded, inner
from sessiondb.toolbox import Layout, Place

SESSION, OTHER_KEYS = 7130, 7131  # protocols
KINDS = {SESSION: "a Strands session", OTHER_KEYS: "the other keys of a Strands storage"}
MAIN_PAGE = "strands/main"
EDIT, COPY = "edit", "copy"  # the kinds of a message's later forms: with something new to read, and without
SNAPSHOT = re.compile(r"session/scopes/(agent|multiAgent)/[^/]+/snapshots/(immutable_history/)?snapshot_[^/]+\.json")


class StrandsLayout(Layout):
    """Search covers the log, and all pages but the earlier snapshots, which repeat it."""

    protocols = KINDS

    def can_load(self, place: Place, old: object, new: object) -> bool:
        """A file may be dropped whole, but not changed."""
        if place.protocol != SESSION or not (place.kind or SNAPSHOT.fullmatch(place.page)):
            return True
        old, new = fields_of(old), fields_of(new)
        if "role" not in old and "schema_version" not in old:
            return True
        return _fixed(old) == _fixed(new) and set(_files(new)) <= set(_files(old))

    def is_own_page(self, page: str) -> bool:
        return page == MAIN_PAGE or "/immutable_history/" in page

    def why_not_cut(self, protocol: int) -> str | None:
        return "whose snapshots are in its pages; fork all of it, without `at` or `branch`"


def fields_of(value: object) -> Fields:
    """Of an object, also one that is kept as text, as it is with a NaN."""
    value = decoded(value)
    return value if isinstance(value, dict) else {}


def _fixed(fields: Fields) -> list[object]:
    data = inner(fields, "data")
    manager = inner(data, "conversation_manager_state").get("__name__")
    names = [fields.get(key) for key in ("role", "tracking_id", "scope", "schema_version")]
    return [*names, "content" in fields, "data" in fields, data.get("messages"), data.get("orchestrator_id"), manager]


def _files(value: object) -> Iterator[str]:
    if isinstance(value, dict) and value.get("__bytes_encoded__"):
        yield str(value.get("data"))
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _files(item)
