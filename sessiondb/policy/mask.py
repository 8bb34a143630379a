"""Applies a policy to what is read, so that the text which it names is not printed or exported."""

import re
from typing import Any

from sessiondb.errors import RefusedError
from sessiondb.messages.text import uncoloured
from sessiondb.policy import signed
from sessiondb.policy.policies import DEFAULT_KEEP, Policy, with_secrets
from sessiondb.policy.rules import REDACT, REFUSE, Budget, Match, Rule, Rules, marker, redacted, utf8
from sessiondb.records import Part

WITHHELD = "[WITHHELD]"

_MOST_PASSES = 5  # cut short by a marker, what passed for a placeholder may become a secret
_UNSEARCHED = Rule(REFUSE, "unsearched", "")  # stands for the rules where a search could not be finished
_TAGS = ("type", "role")  # without these a message could not be read as one

Steps = tuple[str | int, ...]


class _Withheld(Exception):
    """Rises from a string to the list item or the top-level field that must go with it."""

    def __init__(self, rule: Rule) -> None:
        self.rule = rule


class Mask:
    """Puts markers in place of what a write would redact, withhold or refuse, and counts them.

    Unlike a write it drops nothing and never fails, so a value keeps its shape. With no rules it changes nothing.
    """

    def __init__(self, policy: Policy | None = None, *, secrets: bool = False) -> None:
        own = policy._in_force("") if policy else None
        rules = with_secrets(own.rules.rules if own else [], secrets)
        self._rules = (own.rules if own and not secrets else Rules(rules)) if rules else None
        self._keep = own.keep if own else DEFAULT_KEEP
        self.secrets = self.others = 0  # the matches of the built-in rules, and of the rest

    def __bool__(self) -> bool:
        return self._rules is not None

    def text(self, text: str) -> str:
        try:
            return self._string(text)
        except _Withheld as withheld:
            return marker(withheld.rule.label)

    def value(self, value: Any) -> Any:
        """Of any JSON value, or bytes. `value` itself is not changed."""
        if not self:
            return value
        try:
            return self._unit(value, value, ())
        except RecursionError:  # arguments that were decoded from a string may be nested to any depth
            self._count(_UNSEARCHED)
            return marker(_UNSEARCHED.label)

    def part(self, part: Part) -> Part:
        """A view decodes and unwraps, so a part may show what its record hid."""
        if not self:
            return part
        listed = self.value([part.value])  # as a list's item, which is withheld whole
        return Part(part.kind, listed[0] if isinstance(listed, list) else listed, self.text(part.name))

    def _unit(self, value: Any, root: Any, steps: Steps) -> Any:
        """Of what is withheld as a whole."""
        try:
            return self._visit(value, root, steps)
        except _Withheld as withheld:
            return self._blank(value, marker(withheld.rule.label))

    def _visit(self, value: Any, root: Any, steps: Steps) -> Any:
        if isinstance(value, str):
            key = steps[-1] if steps and isinstance(steps[-1], str) else ""
            return self._string(value, key, is_kept=signed.is_kept(self._keep, root, steps))
        if isinstance(value, bytes) and (matches := self._find(value)):
            self._count(matches[0].rule)
            raise _Withheld(matches[0].rule)
        if isinstance(value, list):
            return [self._unit(item, root, (*steps, index)) for index, item in enumerate(value)]
        if isinstance(value, dict):
            visit = self._visit if steps else self._unit
            return self._with_masked_keys({key: visit(item, root, (*steps, key)) for key, item in value.items()})
        return value

    def _blank(self, value: Any, mark: str) -> Any:
        if isinstance(value, dict):
            blank = {key: self._blank(item, mark) for key, item in value.items()}
            tags = {key: self.text(value[key]) for key in _TAGS if isinstance(value.get(key), str)}
            return self._with_masked_keys(blank | tags)
        if isinstance(value, list):
            return [self._blank(item, mark) for item in value]
        return mark if isinstance(value, str) else utf8(mark) if isinstance(value, bytes) else value

    def _with_masked_keys(self, fields: dict[str, Any]) -> dict[str, Any]:
        masked: dict[str, Any] = {}
        for key, item in fields.items():
            shown = self.text(key)
            masked[f"{shown}~{len(masked) + 1}" if shown in masked else shown] = item
        return masked

    def _string(self, text: str, key: str = "", *, is_kept: bool = False) -> str:
        if "\x1b" in text and not is_kept and (matches := self._find(plain := uncoloured(text), key)):
            # As where grep has coloured a part of a secret. Without the codes, another may touch the word before it.
            text, matches = plain, matches + self._find_between_codes(text)
        else:
            matches = [match for match in self._find(text, key) if not is_kept or match.rule.action == REFUSE]
        for _ in range(_MOST_PASSES):
            if not matches:
                break
            if stop := next((match.rule for match in matches if match.rule.action != REDACT), None):
                self._count(stop)
                raise _Withheld(stop)
            done = 0
            for start, end, rule in sorted(matches, key=lambda match: (match.start, -match.end)):
                if start >= done:  # those that overlap become one marker
                    self._count(rule)
                done = max(done, end)
            text = redacted(text, matches)
            matches = [match for match in self._find(text) if match.rule.is_built_in or match.rule is _UNSEARCHED]
        return text

    def _find(self, text: str | bytes, key: str = "") -> list[Match]:
        """`key` is that of the field which has the text."""
        if (rules := self._rules) is None:
            return []
        try:
            if isinstance(text, bytes):
                return rules.find_in_bytes(text, Budget())
            told = rules.find_under(key, text, Budget()) if rules.has_telling_key({key}) else []
            return rules.find(text, Budget()) + told
        except RefusedError:  # it took too long
            return [Match(0, len(text), _UNSEARCHED)]

    def _find_between_codes(self, text: str) -> list[Match]:
        """At their places in the uncoloured text."""
        matches, at = list[Match](), 0
        for piece in map(uncoloured, re.split("(?=\x1b)", text)):
            matches += (Match(at + start, at + end, rule) for start, end, rule in self._find(piece))
            at += len(utf8(piece))
        return matches

    def _count(self, rule: Rule) -> None:
        self.secrets += rule.is_built_in
        self.others += not rule.is_built_in


class StrictMask(Mask):
    """For a reader who is owed no shape. It hides secrets too, and spares no signed field."""

    def __init__(self, policy: Policy | None) -> None:
        super().__init__(policy, secrets=True)
        self._keep = frozenset()

    def value(self, value: Any) -> Any:
        """Redacted; or `WITHHELD`, if that is not enough for some rule, or if it cannot be searched."""
        try:
            return self._visit(value, value, ())
        except (_Withheld, RecursionError):
            return WITHHELD

    _unit = Mask._visit  # no part is withheld by itself

    def _with_masked_keys(self, fields: dict[str, Any]) -> dict[str, Any]:
        for key in fields:
            if matches := self._find(key):
                raise _Withheld(matches[0].rule)
        return fields


NO_MASK = Mask()
