"""What `show` passes over in a tool's transcript, unless it is to cut nothing, and where that was rewound."""

import collections

from sessiondb import Entry, messages

_REMEMBERED = 10_000  # lines


class Asides:
    """Tells bookkeeping, injected context and the second copies of messages. Give it a branch's values in order."""

    def __init__(self) -> None:
        self._seen: collections.OrderedDict[int, None] = collections.OrderedDict()
        self._prompts: collections.OrderedDict[str, str] = collections.OrderedDict()  # entries' ids, by `parentUuid`

    def is_aside(self, value: object) -> bool:
        if (message := messages.read(value)) is None:
            return False
        if message.is_aside or {part.kind for part in message.parts} == {"context"}:
            return True
        if not (isinstance(value, dict) and "parentUuid" in value and value.get("uuid")):
            return False
        # Claude Code writes a line again, under another parent, when it keeps that through a compaction.
        if (line := hash((str(value["uuid"]), str(value.get("message"))))) in self._seen:
            return True
        self._seen[line] = None
        if len(self._seen) > _REMEMBERED:
            self._seen.popitem(last=False)
        return False

    def replaced_prompt(self, entry: Entry) -> str | None:
        """Claude Code marks a rewind only by a second prompt after the same line. Gives the first one's id."""
        parent = entry.data.get("parentUuid") if isinstance(entry.data, dict) else None
        if not (isinstance(parent, str) and messages.prompt(entry.data)):
            return None
        replaced, self._prompts[parent] = self._prompts.get(parent), entry.id
        if len(self._prompts) > _REMEMBERED:
            self._prompts.popitem(last=False)
        return replaced
