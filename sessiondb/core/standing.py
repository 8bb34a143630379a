"""A redaction stands: later imports apply its rules, so that a tool's files do not bring the text back.

The store records where the rules can be had. It never has a pattern or a match, either of which may be the secret.
"""

import functools
from collections.abc import Collection, Iterable
from typing import Any

from sessiondb.errors import InvalidInputError, RefusedError
from sessiondb.policy import DEFAULT_KEEP, Policy, ProjectPolicy
from sessiondb.policy.policies import InForce
from sessiondb.policy.review import Review
from sessiondb.policy.rules import REDACT, REFUSE, Rule, Rules
from sessiondb.rows.sources import RuleRow

SECRETS, CODE = "secrets", ""  # the origins that are no file


def name_of(row: RuleRow) -> str:
    """What users call it: "secrets", a file's path, or the label of a rule that was made in code."""
    return row.origin or row.label


def for_later(policy: Policy | ProjectPolicy, scope: str | None, target: str) -> set[RuleRow]:
    """The rows that apply a policy to the imports of `target`. Rules from code cannot be had, so they get none."""
    return {RuleRow(target, origin, "") for origin in _origins(policy, scope).values() if origin != CODE}


def for_changed(policy: Policy | ProjectPolicy, scope: str, source: str, labels: Collection[str]) -> set[RuleRow]:
    """The rows for a source whose session the rules with these labels have changed."""
    found = _origins(policy, scope).items()
    return {RuleRow(source, origin, rule.label * (origin != SECRETS)) for rule, origin in found if rule.label in labels}


def _origins(policy: Policy | ProjectPolicy, scope: str | None) -> dict[Rule, str]:
    files = policy._files(scope).items()
    return {rule: SECRETS if rule.is_built_in else file or CODE for rule, file in files if rule.action == REDACT}


class Standing:
    """The standing rules for one session, as far as they can be had and the store's own policy lacks them."""

    def __init__(self, rows: Iterable[RuleRow], own: InForce | None, loaded: dict[object, Any]) -> None:
        """`loaded` keeps each origin's rules from one session to the next."""
        self.rows = set(rows)
        in_policy = [rule for rule in own.rules.rules if rule.action == REDACT] if own else []
        for origin in {row.origin for row in self.rows} - {CODE, *loaded}:
            loaded[origin] = _load(origin)
        had = {rule: None for row in sorted(self.rows) for rule in loaded.get(row.origin, ())}
        self.labels = {rule.label for rule in (*had, *(own.rules.rules if own else ()))}
        self._missing = sorted(row for row in self.rows if row.label and row.label not in self.labels)
        self.are_all_had = not self._missing
        added = tuple(rule for rule in had if rule not in in_policy)
        self._in_force = InForce(_compiled(added), own.keep if own else DEFAULT_KEEP, None) if added else None

    def require_all(self) -> None:
        if self._missing:
            _, file, label = row = self._missing[0]
            where = f"which {file!r} no longer gives" if file else "which was made in code"
            raise RefusedError(
                f"it gets no new lines, as it or a fork was redacted by the rule {label!r}, {where}; import under a "
                f"policy that has that rule (--policy FILE), or drop it with `sessiondb rules --drop` and "
                f"{name_of(row)!r}"
            )

    def hide(self, value: Any) -> Any:
        """The value with markers for matches, in keys too. It is the same object if it has none."""
        if self._in_force is None:
            return value
        hidden, decisions = (review := Review(self._in_force)).value(value, "")
        if not (stuck := [decision.label for decision in decisions if decision.action == REFUSE]):
            return hidden
        if isinstance(value, bytes):
            raise RefusedError(f"the standing rule {stuck[0]!r} matches in bytes, which cannot be redacted")
        return _with_keys_hidden(hidden, review)


def _load(origin: str) -> list[Rule]:
    try:
        policy = Policy(secrets=True) if origin == SECRETS else Policy.from_file(origin)
    except InvalidInputError:
        return []
    return [rule for rule in policy._in_force("").rules.rules if rule.action == REDACT]


_compiled = functools.lru_cache(8)(Rules)


def _with_keys_hidden(value: Any, review: Review) -> Any:
    if isinstance(value, list):
        return [_with_keys_hidden(item, review) for item in value]
    if not isinstance(value, dict):
        return value
    fields: dict[str, Any] = {}
    for place, (key, item) in enumerate(value.items()):
        hidden = review.redacted(key)
        fields[f"{hidden} {place}" if hidden in fields else hidden] = _with_keys_hidden(item, review)
    return fields
