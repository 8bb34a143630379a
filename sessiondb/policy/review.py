"""Applies rules to the values and names of one write."""

import re
from typing import Any, NamedTuple

from sessiondb import values
from sessiondb.errors import RefusedError
from sessiondb.policy import signed
from sessiondb.policy.policies import InForce
from sessiondb.policy.rules import REDACT, REFUSE, WITHHOLD, Budget, Match, redacted

Path = tuple[Any, ...]  # () or (the path of the container, a key or an index)
Findings = list[tuple[Match, str, Path]]  # each match, with the action taken

_WITHHELD: Any = object()
_SEQUENCES = (list, tuple)
_MOST_PASSES = 4  # one is nearly always enough, and a limit keeps the work linear


class Decision(NamedTuple):
    """What a rule did, and where: the arguments of `on_decision`."""

    action: str
    label: str
    place: str


class Review:
    """One write's pass through a policy, on one time budget."""

    def __init__(self, policy: InForce) -> None:
        self._policy = policy
        self._find = policy.rules.find
        self._budget = Budget()

    def is_stopped(self, text: str) -> bool:
        return bool(self._find(text, self._budget))

    def scrubbed(self, message: str) -> str:
        """An error message, redacted. Quoted parts are also searched alone, as a rule may be anchored."""

        def scrub(text: str) -> str:
            return redacted(text, self._find(text, Budget()))

        return scrub(re.sub(r"(?<=\s')[^']+(?=')", lambda quoted: scrub(quoted[0]), message))

    def redacted(self, text: str) -> str:
        """With markers for what the `redact` rules match, whatever the others would do."""
        matches = [match for match in self._find(text, self._budget) if match.rule.action == REDACT]
        return self._redact_again(redacted(text, matches), (), []) if matches else text

    def name(self, name: str, place: str) -> list[Decision]:
        """A name cannot be altered, so any rule that matches refuses it."""
        return _decisions(self._find(name, self._budget), place, REFUSE)

    def value(self, value: Any, place: str) -> tuple[Any, list[Decision]]:
        """What may be written of a valid value, and why that differs. `value` itself is not changed."""
        if isinstance(value, bytes):
            return value, _decisions(self._policy.rules.find_in_bytes(value, self._budget), place, REFUSE)
        if not isinstance(value, str):
            strings, keys = _strings(value)
            if self._policy.rules.surely_clean([*strings, *keys]) and not self._policy.rules.has_telling_key(keys):
                return value, []
        found: Findings = []
        result = self._visit(value, (), value, found)
        if not found:
            return value, []
        whole = result is _WITHHELD
        decisions = (
            Decision(REFUSE if whole and action == WITHHOLD else action, match.rule.label, self._place(place, path))
            for match, action, path in found
        )
        return result, list(dict.fromkeys(decisions))

    def report(self, decisions: list[Decision]) -> None:
        """Tell `on_decision`, and raise if any refuses the write."""
        refusals = [decision for decision in decisions if decision.action == REFUSE]
        if self._policy.on_decision:
            for decision in refusals or decisions:
                self._policy.on_decision(*decision)
        if refusals:
            raise RefusedError(
                f"the policy's rule {refusals[0].label!r} refuses {refusals[0].place}; nothing was written, "
                "so leave that text out"
            )

    def _visit(self, value: Any, path: Path, root: Any, found: Findings) -> Any:
        if isinstance(value, str):
            matches, rules = self._find(value, self._budget), self._policy.rules
            if path and isinstance(key := path[1], str) and rules.has_telling_key({key}):
                matches += rules.find_under(key, value, self._budget)
            if not matches:
                return value
            return self._decide(value, matches, path, signed.is_kept(self._policy.keep, root, _steps(path)), found)
        if isinstance(value, dict):
            fields = {}
            for key, item in value.items():
                found += ((match, REFUSE, (path, key)) for match in self._find(key, self._budget)[:1])
                fields[key] = self._visit(item, (path, key), root, found)
            remaining = {key: item for key, item in fields.items() if item is not _WITHHELD} if found else fields
            return remaining if not path or len(remaining) == len(fields) else _WITHHELD
        if isinstance(value, list | tuple):
            items = (self._visit(item, (path, index), root, found) for index, item in enumerate(value))
            return [item for item in items if item is not _WITHHELD]
        return value

    def _decide(self, text: str, matches: list[Match], path: Path, kept: bool, found: Findings) -> Any:
        for action in (REFUSE,) if kept else (REFUSE, WITHHOLD, REDACT):
            if decisive := [match for match in matches if match.rule.action == action]:
                found += ((match, action, path) for match in {m.rule.label: m for m in decisive}.values())
                return self._redact_again(redacted(text, decisive), path, found) if action == REDACT else _WITHHELD
        return text

    def _redact_again(self, text: str, path: Path, found: Findings) -> str:
        """Redact until nothing matches: cut short by a marker, what passed for a placeholder may become a secret."""
        for _ in range(_MOST_PASSES if self._policy.rules.has_built_ins else 0):
            matches = [match for match in self._find(text, self._budget) if match.rule.is_built_in]
            if not matches:
                break
            found += ((match, REDACT, path) for match in matches)
            text = redacted(text, matches)
        return text

    def _place(self, start: str, path: Path) -> str:
        return values.place(start, _steps(path), self.is_stopped)


def _steps(path: Path) -> list[str | int]:
    steps: list[str | int] = []
    while path:
        path, step = path
        steps.append(step)
    return steps[::-1]


def _strings(value: Any) -> tuple[list[str], set[str]]:
    """Every string in a value, and its keys."""
    strings: list[str] = []
    keys: set[str] = set()
    pending = [value]
    for item in pending:
        if isinstance(item, str):
            strings.append(item)
        elif isinstance(item, dict):
            keys.update(item)
            pending += item.values()
        elif isinstance(item, _SEQUENCES):
            pending += item
    return strings, keys


def _decisions(matches: list[Match], place: str, action: str) -> list[Decision]:
    return list(dict.fromkeys(Decision(action, match.rule.label, place) for match in matches))
