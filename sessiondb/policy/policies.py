"""`Policy` and `ProjectPolicy`: which rules are in force for a scope."""

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from sessiondb import arguments
from sessiondb.errors import InvalidInputError, PolicyChangedError, RefusedError, log_failure
from sessiondb.policy import files, signed
from sessiondb.policy.rules import ACTIONS, Rule, Rules, parse_rules

DEFAULT_KEEP = frozenset({signed.SIGNATURE, signed.ENCRYPTED})

OnDecision = Callable[[str, str, str], object]

_MAX_CACHED = 4096  # sets of rules: one for each project, and one more for each edit of a file


class InForce(NamedTuple):
    """The policy as it stood at one moment. `verify` raises if it no longer does."""

    rules: Rules
    keep: frozenset[str]
    on_decision: OnDecision | None
    verify: Callable[[], None] | None = None


class Policy:
    """Rules for text on its way to the disk. Each table maps a label to an RE2 pattern.

    `redact` replaces a match with [REDACTED:label]. `withhold` drops the nearest list item around it, else the
    top-level field. `refuse` fails the write. `secrets` adds redaction of common credentials. A string directly under
    one of the `keep` keys is neither redacted nor withheld; under those of `DEFAULT_KEEP`, only where a model's
    provider put it. `on_decision(action, label, place)` never gets the text.
    """

    def __init__(
        self,
        *,
        redact: Mapping[str, str] | None = None,
        withhold: Mapping[str, str] | None = None,
        refuse: Mapping[str, str] | None = None,
        secrets: bool = False,
        keep: Iterable[str] = DEFAULT_KEEP,
        on_decision: OnDecision | None = None,
    ) -> None:
        kept = list(keep) if isinstance(keep, Iterable) and not isinstance(keep, str) else [None]
        if not all(isinstance(key, str) for key in kept):
            raise InvalidInputError("keep must be a collection of keys, such as ['signature']")
        if on_decision is not None and not callable(on_decision):
            raise InvalidInputError("on_decision must be a function of action, label and place")
        tables = zip(ACTIONS, (redact, withhold, refuse), strict=True)
        rules = [rule for action, table in tables if table is not None for rule in parse_rules(action, table)]
        self._own = InForce(Rules(with_secrets(rules, secrets)), frozenset(map(str, kept)), on_decision)
        self._file: str | None = None

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> "Policy":
        """The policy in a file, as it is now."""
        path = arguments.path(path, "path")
        content = files.read(path)
        if content is None:
            raise InvalidInputError(f"there is no policy file {path!r}; check the path")
        secrets, rules = files.parse(path, content)
        tables = {action: {rule.label: rule.pattern for rule in rules if rule.action == action} for action in ACTIONS}
        policy = cls(redact=tables["redact"], withhold=tables["withhold"], refuse=tables["refuse"], secrets=secrets)
        policy._file = os.path.abspath(path)
        return policy

    def _files(self, scope: str | None) -> dict[Rule, str | None]:
        """Each rule, with the file that it is from."""
        return dict.fromkeys(self._own.rules.rules, self._file)

    def _in_force(self, scope: str) -> InForce:
        return self._own

    def _in_force_everywhere(self) -> list[InForce]:
        return [self._in_force("")]


class ProjectPolicy:
    """The rules of `base`, of `global_file` and of `<scope>/.sessiondb/policy.toml` together, so each only tightens.

    The files are read for every write. A scope must be a project's directory, and a file that exists must be valid.
    """

    def __init__(self, *, base: Policy | None = None, global_file: str | os.PathLike[str] | None = None) -> None:
        if base is not None and not isinstance(base, Policy):
            raise InvalidInputError("base must be a Policy")
        base = base or Policy()
        self._base, self._base_files = base._own, base._files(None)
        self._global_files: list[str] = []
        self._rules: dict[tuple[bytes | None, ...], Rules] = {}
        if global_file is not None:
            path = os.path.abspath(os.path.expanduser(arguments.path(global_file, "global_file")))
            self._global_files.append(path)
            if not os.path.lexists(path):
                log_failure("the global policy file adds no rules until it exists", FileNotFoundError(path))

    def _in_force(self, scope: str) -> InForce:
        project = arguments.path_of_scope(scope)
        if not _is_project(project):
            raise RefusedError(
                "under a ProjectPolicy a scope must be the absolute path of an existing directory, and not the home "
                "or root directory; nothing was written, so pass the project's directory as the scope"
            )
        paths = [*self._global_files, _file_of(project)]
        try:
            contents = tuple(map(files.read, paths))
            rules = self._rules.get(contents) or self._combine(paths, contents)
        except InvalidInputError as error:
            raise RefusedError(f"{error}; nothing is written until that is mended") from None

        def verify() -> None:
            try:
                if tuple(map(files.read, paths)) == contents and _is_project(project):
                    return
            except InvalidInputError:
                pass
            raise PolicyChangedError(
                "a policy file changed, or the project's directory went, after this write was admitted; "
                "nothing was written, so try again"
            )

        return self._base._replace(rules=rules, verify=verify)

    def _in_force_everywhere(self) -> list[InForce]:
        """The rules that hold in every scope. A global file that cannot be read is left out."""
        found = [self._base]
        for file in self._global_files:
            with contextlib.suppress(InvalidInputError):
                found += Policy.from_file(file)._in_force_everywhere()
        return found

    def _files(self, scope: str | None) -> dict[Rule, str | None]:
        """As for a `Policy`. With no scope, those that hold in all."""
        found = dict(self._base_files)
        for file in [*self._global_files, *([_file_of(arguments.path_of_scope(scope))] if scope else [])]:
            with contextlib.suppress(InvalidInputError):
                found |= Policy.from_file(file)._files(None)
        return found

    def _combine(self, paths: list[str], contents: tuple[bytes | None, ...]) -> Rules:
        rules = list(self._base.rules.rules)
        for path, content in zip(paths, contents, strict=True):
            if content is not None:
                secrets, added = files.parse(path, content)
                rules += with_secrets(added, secrets)
        if len(self._rules) >= _MAX_CACHED:
            self._rules.clear()
        combined = self._rules[contents] = Rules(rules, is_one_of_many=True)
        return combined


def with_secrets(rules: list[Rule], secrets: bool) -> list[Rule]:
    if not secrets:
        return rules
    from sessiondb.policy.secrets import SECRET_RULES

    return [*rules, *SECRET_RULES]


def _file_of(project: str) -> str:
    return os.path.join(project, ".sessiondb", "policy.toml")


def _is_project(path: str) -> bool:
    if not (os.path.isabs(path) and os.path.isdir(path)):
        return False
    real = os.path.realpath(path)
    return real not in (os.path.dirname(real), os.path.realpath(os.path.expanduser("~")))
