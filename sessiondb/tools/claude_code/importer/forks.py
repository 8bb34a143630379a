"""Traces the lines of a fork back to the original. The SDK gives each copy a new uuid, and names the one before."""

import contextlib
import os
from typing import NamedTuple

from sessiondb.system.lazy import cached_property
from sessiondb.transfer.importing import parsing
from sessiondb.transfer.importing.transcripts import PLAIN_ID, Record, first_records, lineage
from sessiondb.transfer.report import BadInput


class _Origin(NamedTuple):
    """Where a line was copied from."""

    session: str
    uuid: str


class Ancestry:
    """That of one transcript, as far as the files beside it tell."""

    def __init__(self, path: str) -> None:
        self._folder, first = os.path.dirname(path), _first_message(path)
        origins = lineage(_origin(first), lambda origin: _origin(_first_message(self._file(origin.session))))
        self.sessions = tuple(origin.session for origin in origins)  # the nearest first
        self.root = origins[-1].uuid if origins else uuid_of(first) or None

    def original(self, record: Record) -> str | None:
        """The uuid that the line first had, if it is a copy."""
        if not (origin := _origin(record)):
            return None
        uuid = origin.uuid
        for earlier in self._earlier:
            uuid = earlier.get(uuid, uuid)
        return uuid

    @cached_property
    def _earlier(self) -> list[dict[str, str]]:
        """For each ancestor that is itself a fork, by each copy's uuid the one before."""
        return [_copies_in(self._file(session)) for session in self.sessions[:-1]]

    def _file(self, session: str) -> str:
        """Empty if there is none."""
        path = os.path.join(self._folder, f"{session}.jsonl")
        return path if PLAIN_ID.fullmatch(session) and os.path.isfile(path) else ""


def uuid_of(record: Record) -> str:
    return uuid if isinstance(uuid := record.get("uuid"), str) else ""


def _first_message(path: str) -> Record:
    return next(filter(uuid_of, first_records(path)), {})


def _origin(record: object) -> _Origin | None:
    match record:
        case {"forkedFrom": {"sessionId": str(session), "messageUuid": str(uuid)}}:
            return _Origin(session, uuid)
    return None


def _copies_in(path: str) -> dict[str, str]:
    found = {}
    with contextlib.suppress(OSError, ValueError), contextlib.closing(parsing.lines(path)) as lines:
        for line in lines:
            with contextlib.suppress(BadInput):
                if origin := _origin(record := line.parse()):
                    found[uuid_of(record)] = origin.uuid
    return found
