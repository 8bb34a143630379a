"""Keeps what the store's policy stops out of the report of an import."""

import contextlib
import functools

from sessiondb.core import scanning
from sessiondb.core.loading import GENERATED_ID
from sessiondb.errors import RefusedError
from sessiondb.policy.policies import InForce
from sessiondb.store import Store


class Mask:
    """Text is masked before it is quoted: escapes and cuts would hide it from a search of the finished message."""

    def __init__(self, db: Store) -> None:
        self._policy = db._core.policy
        self._of_project: list[InForce] = []
        self._stopped: dict[str, str] = {}  # the session's names, each with its mask

    def enter(self, scope: str, id: str) -> tuple[str, str]:
        """What follows is about this session, so its project's rules apply. Returns its name as it may be shown."""
        if self._policy is None:
            return scope, id
        self._of_project = []
        with contextlib.suppress(RefusedError):  # no project, which the write will report
            self._of_project = [self._policy._in_force(scope)]
        shown = self.name(scope), id if GENERATED_ID.fullmatch(id) else self.name(id)
        self._stopped = {name: mask for name, mask in zip((scope, id), shown, strict=True) if name != mask}
        return shown

    def name(self, text: str) -> str:
        for policy in self._of_project or self._everywhere:
            text = scanning.masked(policy, text)
        return text

    def path(self, path: str) -> str:
        """In part, so that the file can still be found. Tools name their files after the session."""
        for name, mask in self._stopped.items():
            path = path.replace(name, mask)
        for policy in self._of_project or self._everywhere:
            path = scanning.scrubbed(policy, path)
        return path

    @functools.cached_property
    def _everywhere(self) -> list[InForce]:
        return self._policy._in_force_everywhere() if self._policy else []
