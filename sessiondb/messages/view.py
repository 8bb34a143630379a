"""`View`: reads a session of no tool, and is the base of each tool's view."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Protocol

from sessiondb.messages.parts import ASKED, Said, Title
from sessiondb.messages.text import plainly
from sessiondb.records import Entry, Message, Part

EMPTY = "empty"  # the label `aside` of a transcript with no conversation
RESULTS = "tool-results/"  # how the names of the pages begin that hold a tool's large output

Record = tuple[Entry | None, object]  # a value, with the entry that it comes from


class Stored(Protocol):
    """What a tool may read of a `Session`."""

    @property
    def pages(self) -> Any: ...

    def count(self, branch: str = ...) -> int: ...

    def entries(self, branch: str | None = ..., *, last: int | None = ...) -> Iterator[Entry]: ...


class View:
    """One pass over a branch. Give `see` each record in order, and it gathers what they tell of their session.

    A tool overrides `read`, and whichever of the rest it needs.
    """

    def __init__(self) -> None:
        self.title: Title | None = None  # an import that resumes sets it to the one that it had
        self.has_conversation = False
        self.unknown: Counter[str] = Counter()  # the types of record that are new to us

    @classmethod
    def recognises(cls, value: object, kind: str) -> bool:
        """Whether one of a session's first entries shows it to be this tool's, where no protocol or label tells."""
        return False

    @classmethod
    def read(cls, value: object, kind: str = "message") -> Said:
        """What a record says by itself. It needs no other, so search reads only the entries that are new."""
        return plainly(value)

    @classmethod
    def read_page(cls, name: str, value: object) -> Said:
        """What search covers of a page."""
        return (
            Said("", [Part("output", value)]) if name.startswith(RESULTS) and isinstance(value, str) else plainly(value)
        )

    @classmethod
    def read_data(cls, data: object) -> Said:
        """What search covers of the session's `data`."""
        return plainly(data)

    @classmethod
    def current(cls, session: Stored, branch: str) -> list[Record] | None:
        """The conversation, where it is not simply the branch's entries. It is called inside a snapshot."""
        return None

    @classmethod
    def is_routine(cls, value: object, kind: str = "message") -> bool:
        """Whether a glance shows it to be the model's or a tool's turn. An import need not read each of those."""
        return False

    def in_context(self, said: Said, value: object) -> Said:
        """What `read` gave, in the light of the records before it. Here a second copy becomes an aside."""
        return said

    def see(self, value: object, kind: str = "message") -> Said:
        said = self.in_context(self.read(value, kind), value)
        if prompt := said.prompt:
            self.offer(Title(ASKED, prompt))
        if said.title:
            self.offer(said.title)
        if said.unknown:
            self.unknown[said.unknown] += 1
        if not said.is_aside and (prompt or said.role not in ("", "user")):
            self.has_conversation = True
        return said

    def offer(self, title: Title) -> None:
        if not self.title or title.rank > self.title.rank or title.rank == self.title.rank != ASKED:
            self.title = title

    @property
    def aside(self) -> str | None:
        """The label `aside` of a transcript with these records: why nobody will want it listed, or None."""
        return None if self.has_conversation else EMPTY


def to_message(said: Said, entry: Entry | None) -> Message:
    parts = [part._replace(name=said.name) if part.kind == "text" else part for part in said.parts]
    parts += [Part("other", said.extra, "extra")] if said.extra else []
    id, time = (entry.id, entry.created_at) if entry else (None, None)
    return Message(id, said.speaker, parts, said.text, time, said.is_aside)
