"""`SessionDBSessionManager`: Strands' own manager, which also tells the storage what `Storage` has no way to say."""

import copy
from typing import Any

from strands.hooks import HookRegistry, MessageAddedEvent
from strands.session import SnapshotSessionManager
from strands.types.content import Message

from sessiondb import InvalidInputError
from sessiondb.tools.strands.adapter.storage import SessionDBStorage, Told


class SessionDBSessionManager(SnapshotSessionManager):
    """Make one for each `Agent`. The options are those of `SnapshotSessionManager`."""

    def __init__(self, session_id: str = "default-session", *, storage: SessionDBStorage, **options: Any) -> None:
        if not isinstance(storage, SessionDBStorage):
            raise InvalidInputError(f"storage must be a SessionDBStorage, not {type(storage).__name__}")
        self._told, own = Told(), copy.copy(storage)
        own._serve_only(self._told)
        super().__init__(session_id, storage=own, **options)

    def register_hooks(self, registry: HookRegistry, **kwargs: Any) -> None:
        registry.add_callback(MessageAddedEvent, self._note_message)  # before any hook that saves
        super().register_hooks(registry, **kwargs)

    def redact_latest_message(self, redact_message: Message, agent: Any, **kwargs: Any) -> None:
        self._told.redacted.add(agent.agent_id)
        super().redact_latest_message(redact_message, agent, **kwargs)

    def _note_message(self, event: MessageAddedEvent[Any]) -> None:
        self._told.added.setdefault(event.agent.agent_id, []).append(event.message)
