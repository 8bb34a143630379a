"""The calls in pi's entries."""

from collections.abc import Iterator

from sessiondb.messages.calls import Call, Meter, Record, Tokens, count
from sessiondb.messages.parts import inner, string

_FIELDS = "input", "cacheRead", "cacheWrite", "output", "reasoning", "cacheWrite1h"


class PiMeter(Meter):
    """Usage is on replies, tools' results, summaries and entries of its own. A fork copies them with ids and times."""

    words = ('"usage"',)
    pages = ("/pi/records/",)
    context = 50

    def __init__(self) -> None:
        self._model = "", ""  # and its provider: those of the latest reply, which a summary does not repeat

    def see(self, record: Record) -> Iterator[Call]:
        fields = record.value if isinstance(record.value, dict) else {}
        key: tuple[object, ...] = record.name, record.time
        if record.name.startswith(self.pages):  # version 4 also lists usage apart, mostly that of an entry
            if fields.get("kind") != "usage" or fields.get("entryId") or fields.get("adjustment"):
                return
            key = (string(fields, "id"),)
        for holder in (inner(fields, "message"), fields):
            if usage := inner(holder, "usage"):
                tokens = Tokens(*(count(usage, name) for name in _FIELDS))
                model = string(holder, "model"), string(holder, "provider")
                if holder.get("role") == "assistant":
                    self._model = model
                yield Call(key, record.time, tokens, *self._model if "summary" in holder and not model[0] else model)
                return
