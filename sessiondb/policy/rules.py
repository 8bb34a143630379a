"""Rules, and finding their matches. RE2 makes each search linear in the text, whatever the pattern."""

import functools
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sessiondb.errors import InvalidInputError, RefusedError
from sessiondb.policy import spellings
from sessiondb.system.lazy import cached_property
from sessiondb.values import MARKER_START

ACTIONS = REDACT, WITHHOLD, REFUSE = "redact", "withhold", "refuse"

_LONGEST_LABEL = 64
_LONGEST_CACHED = 40  # keys, roles and the like come up in every write
_MAX_CACHED = 4096
_LONGEST_REREAD = 128  # without a limit, reading a match again would be quadratic
_EMPTY_MATCH_PROBES = (b"", b"a", b" ", b"a a\n\n1")
_ANCHOR = r"(?<!\[)\^|\$|\\[Az]"  # or what might be one

# RE2 expands repeats and Unicode classes before it looks at its memory limit, and knows nothing of the other rules.
# These stop a small table from taking minutes and gigabytes to be refused.
_MOST_REPEATS = 1_000_000
_MOST_UNICODE_CLASSES = 2000
_MOST_INSTRUCTIONS = 2_400_000  # more than fit in one set
_TOO_LARGE = "the policy's rules are too large together; simplify them"

# Finding every match can take quadratic time, so a write gets this much CPU time for it.
BUDGET_SECONDS = 1.0
BUDGET_SECONDS_PER_BYTE = 0.25e-6
# The built-in patterns are linear, but dense or long matches cost more than that, so each has an allowance of its own.
ALLOWANCE_SECONDS_PER_MATCH = 50e-6
ALLOWANCE_SECONDS_PER_BYTE = 2e-6

Span = tuple[int, int]


class Rule(NamedTuple):
    """A pattern, and what to do with text that matches it."""

    action: str
    label: str
    pattern: str
    part: str | int = 0  # the group that is the secret, where the rest of a match is only its context
    check: Callable[[bytes], bool] | None = None  # whether that part really is a secret
    hint: str = ""  # a simpler pattern that every match contains, for the pass that looks for all rules at once
    is_for_key: Callable[[str], bool] | None = None  # whether a dict's key may be the context of a match in its value

    @property
    def is_built_in(self) -> bool:
        return self.check is not None


class Match(NamedTuple):
    """Where a rule matched, in bytes of UTF-8."""

    start: int
    end: int
    rule: Rule


class Budget:
    """The CPU time that a write has left for finding matches."""

    def __init__(self) -> None:
        self.seconds = BUDGET_SECONDS


def marker(label: str) -> str:
    return f"{MARKER_START}{label}]"


def parse_rules(action: str, table: object) -> list[Rule]:
    """An error names the label and never the pattern, which may spell out the very secret."""
    if not isinstance(table, Mapping):
        raise InvalidInputError(f"{action} must map labels to patterns")
    patterns = " ".join(pattern for pattern in table.values() if isinstance(pattern, str))
    repeats = sum(int(count) for count in re.findall(r"\{(?:\d*,)?(\d{1,4}),?\}", patterns))
    if repeats > _MOST_REPEATS or patterns.lower().count(r"\p") > _MOST_UNICODE_CLASSES:
        raise InvalidInputError(_TOO_LARGE)
    rules, instructions = [], 0
    for label, pattern in table.items():
        rule, size = _parse_rule(action, label, pattern)
        rules.append(rule)
        if (instructions := instructions + size) > _MOST_INSTRUCTIONS:
            raise InvalidInputError(_TOO_LARGE)
    return rules


def _parse_rule(action: str, label: object, pattern: object) -> tuple[Rule, int]:
    """The rule, and the size of its RE2 program."""
    import re2

    if not (isinstance(label, str) and 0 < len(label) <= _LONGEST_LABEL and label.isprintable()) or "]" in label:
        raise InvalidInputError(f"{action} label {label!r:.80} must be 1 to 64 printable characters, without ']'")
    if not isinstance(pattern, str):
        raise InvalidInputError(f"{action} rule {label!r} must be a string, not {type(pattern).__name__}")
    try:
        regex = re2.compile(utf8(pattern), _options())
    except re2.error as error:
        cause = error.args[0].decode(errors="replace").partition(":")[0]
    else:
        if not any(found.start() == found.end() for probe in _EMPTY_MATCH_PROBES for found in regex.finditer(probe)):
            return Rule(action, label, pattern), regex.programsize
        cause = "it matches the empty string"
    raise InvalidInputError(f"{action} rule {label!r} is not a usable RE2 pattern: {cause}")


class Rules:
    """Rules compiled to be searched for together."""

    def __init__(self, rules: Sequence[Rule], *, is_one_of_many: bool = False) -> None:
        """With `is_one_of_many` the built-in rules, which are slow to compile, are shared. That takes a second pass."""
        self.rules = rules = list(dict.fromkeys(rules))
        self.has_built_ins = any(rule.is_built_in for rule in rules)
        self._is_for_key = next((rule.is_for_key for rule in rules if rule.is_for_key), None)
        self._plain_keys: set[str] = set()
        self._has_own = not all(rule.is_built_in for rule in rules)  # the built-in ones are for ASCII
        self._regexes: dict[Rule, tuple[Any, int]] = {}
        self._can_join = all(rule.is_built_in or not re.search(_ANCHOR, rule.pattern) for rule in rules)
        self._clean: set[str] = set()
        self._passes: list[tuple[Any, list[int]]] = []
        for compile, is_shared in ((_compile_together, False), (_compile_once, True)):
            if indexes := [at for at, rule in enumerate(rules) if (is_one_of_many and rule.is_built_in) == is_shared]:
                self._passes.append((compile(tuple(rules[at].hint or rules[at].pattern for at in indexes)), indexes))

    def surely_clean(self, texts: Iterable[str]) -> bool:
        """One pass over them all, since a call for each costs more than the search. False only means "look closer"."""
        if not self._can_join or self._candidates(utf8(text := "\n".join(texts))):
            return False
        return text.isascii() or not any(rules._candidates(other) for rules, _, other in self._respellings(text))

    def find(self, text: str, budget: Budget) -> list[Match]:
        if len(text) <= _LONGEST_CACHED and text in self._clean:
            return []
        matches = self._find(utf8(text), budget)
        if not text.isascii():
            matches += self._find_respelled(text, budget)
        if not matches and len(text) <= _LONGEST_CACHED:
            if len(self._clean) >= _MAX_CACHED:
                self._clean.clear()
            self._clean.add(text)
        return matches

    def has_telling_key(self, keys: set[str]) -> bool:
        """Whether any of these keys of a dict may give its value away as a secret."""
        if self._is_for_key is None or keys <= self._plain_keys:
            return False
        if any(self._is_for_key(key[-_LONGEST_CACHED:]) for key in keys - self._plain_keys):
            return True
        if len(self._plain_keys) >= _MAX_CACHED:
            self._plain_keys.clear()
        self._plain_keys.update(key for key in keys if len(key) <= _LONGEST_CACHED)
        return False

    def find_under(self, key: str, text: str, budget: Budget) -> list[Match]:
        """What the built-in rules find in a field's text once its key comes before it, as in JSON."""
        lead = f'"{key[-_LONGEST_CACHED:]}": "'
        start, end = len(utf8(lead)), len(utf8(lead + text))
        return [
            Match(match.start - start, min(match.end, end) - start, match.rule)
            for match in self._find(utf8(f'{lead}{text}"'), budget)
            if match.rule.is_built_in and start <= match.start < end
        ]

    def find_in_bytes(self, raw: bytes, budget: Budget) -> list[Match]:
        """As Latin-1 too, since a pattern cannot match across invalid UTF-8."""
        if (matches := self._find(raw, budget)) or raw.isascii():
            return matches
        return self.find(raw.decode("latin-1"), budget) or self._find_respelled(raw.decode(errors="replace"), budget)

    def _find_respelled(self, text: str, budget: Budget) -> list[Match]:
        """The matches that only another spelling shows, at their places in `text`."""
        matches = []
        for rules, form, other in self._respellings(text):
            if found := rules._find(other, budget):
                origins = spellings.Origins(text, form)
                for start, end, rule in found:
                    # Decomposed, René starts with Rene, and a syllable of Hangul with a shorter one.
                    is_other_word = other[start:end].isascii() or not other[end - 1 : end].isascii()
                    if not (form == "NFD" and is_other_word and origins.is_within_a_letter(end)):
                        matches.append(Match(*origins.span(start, end), rule))
        return matches

    def _respellings(self, text: str) -> Iterator[tuple["Rules", spellings.Form, bytes]]:
        if self._has_own and not spellings.is_spelled(text, "NFC"):
            yield self, "NFC", utf8(spellings.respelled(text, "NFC"))
        if self._has_own and self._decomposed:
            yield self._decomposed, "NFD", utf8(spellings.respelled(text, "NFD"))

    @cached_property
    def _decomposed(self) -> "Rules | None":
        """The rules that spell an accent apart, which composed text would hide from them."""
        patterns = ((rule, spellings.decomposed_pattern(rule.pattern)) for rule in self.rules if not rule.is_built_in)
        if not (rules := [rule._replace(pattern=pattern) for rule, pattern in patterns if pattern]):
            return None
        decomposed = Rules(rules)
        decomposed._markers = self._markers
        return decomposed

    def _find(self, text: bytes, budget: Budget) -> list[Match]:
        candidates = self._candidates(text)
        if not candidates:
            return []
        searches = self._searches(text, candidates)
        budget.seconds += len(text) * BUDGET_SECONDS_PER_BYTE
        matches = []
        for rule, found in searches:
            deadline = time.thread_time() + budget.seconds
            if rule.is_built_in:
                deadline += len(text) * ALLOWANCE_SECONDS_PER_BYTE
            for match in found:
                if match:
                    matches.append(match)
                if rule.is_built_in:
                    deadline += ALLOWANCE_SECONDS_PER_MATCH
                if time.thread_time() > deadline:
                    raise RefusedError(
                        f"finding the matches of rule {rule.label!r} took more than a write's budget; nothing was "
                        "written, so simplify the pattern or write less at once"
                    )
            budget.seconds = min(budget.seconds, deadline - time.thread_time())  # an allowance is not passed on
        return matches

    def _candidates(self, text: bytes) -> Sequence[int]:
        """The indexes of the rules that may match."""
        found: list[int] = []
        for together, indexes in self._passes:
            if not (hits := together.Match(text)):
                found += indexes
            elif len(hits) > 1:
                found += (indexes[hit] for hit in hits if hit < len(indexes))
        return sorted(found)

    def _searches(self, text: bytes, candidates: Sequence[int]) -> Iterator[tuple[Rule, Iterator[Match | None]]]:
        """Search between this policy's own markers, so that redacted text is not changed again."""
        whole = [(0, len(text))]
        if MARKER_START.encode() not in text:
            yield from ((self.rules[index], self._search(self.rules[index], text, whole)) for index in candidates)
            return
        spans: dict[int, list[Span]] = {index: [] for index in candidates}
        start = 0
        for end, resume in [*(found.span() for found in self._markers.finditer(text)), (len(text), 0)]:
            for index in self._candidates(text[start:end]):
                if index in spans:
                    spans[index].append((start, end))
            start = resume
        for index in candidates:
            rule = self.rules[index]
            yield rule, self._search(rule, text, spans[index])
            # And around them, or a marker in the middle of a secret would let the rest through.
            found = self._search(rule, text, whole)
            yield rule, (m if m and self._markers.search(text, m.start + 1, m.end - 1) else None for m in found)

    @cached_property
    def _markers(self) -> re.Pattern[bytes]:
        markers = {marker(rule.label) for rule in self.rules}
        markers |= {spellings.respelled(text, form) for text in markers for form in ("NFC", "NFD")}
        return re.compile(b"|".join(re.escape(utf8(text)) for text in markers))

    def _search(self, rule: Rule, text: bytes, spans: list[Span]) -> Iterator[Match | None]:
        """Yields None for a step that found nothing, so that the caller checks the time then too."""
        if rule not in self._regexes:
            import re2

            regex = re2.compile(utf8(rule.pattern), _options())
            self._regexes[rule] = regex, regex.groupindex[utf8(rule.part)] if isinstance(rule.part, str) else rule.part
        regex, group = self._regexes[rule]
        for position, limit in spans:
            results = regex.finditer(text, position, limit)
            while found := next(results, None):
                start, end = found.span(group)
                if rule.check is None or rule.check(text[start:end]):
                    yield Match(start, end, rule) if start < end else None
                    continue
                if found.start() < start:  # what is no secret may hold one, as in A_TOKEN=$A,B_TOKEN=...
                    results = regex.finditer(text, start if end - start <= _LONGEST_REREAD else end, limit)
                yield None
            yield None


def _compile_together(patterns: tuple[str, ...]) -> Any:
    """For one pass that tells which match at all. It reports its own failure as no match, so its last always does."""
    import re2

    together = re2.Set.SearchSet(_options())
    try:
        for pattern in (*patterns, r"\A"):
            together.Add(utf8(pattern))
        together.Compile()
    except re2.error:
        raise InvalidInputError(_TOO_LARGE) from None
    return together


_compile_once = functools.cache(_compile_together)


def redacted(text: str, matches: Sequence[Match]) -> str:
    """Matches that overlap become one marker."""
    raw, parts, done = utf8(text), [], 0
    for start, end, rule in sorted(matches, key=lambda match: (match.start, -match.end)):
        while raw[start] & 0xC0 == 0x80:  # \C matches part of a character
            start -= 1
        while end < len(raw) and raw[end] & 0xC0 == 0x80:
            end += 1
        if start >= done:
            parts += [raw[done:start], utf8(marker(rule.label))]
        done = max(done, end)
    return b"".join([*parts, raw[done:]]).decode(errors="surrogatepass")


def utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _options() -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False  # or a bad pattern is printed to stderr
    options.max_mem = 64 * 1024 * 1024
    return options
