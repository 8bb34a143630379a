"""The work of `scan --fix`: redacts, scrubs, and tells what that did not reach. Every name it gives is masked."""

import contextlib
import logging
import os
from collections.abc import Iterator
from typing import NamedTuple

from sessiondb import Policy, PruneReport, SessionDBError, Store
from sessiondb.cli import output, prune, stores, words
from sessiondb.cli.exits import Failure, status_of
from sessiondb.core import scanning
from sessiondb.core.generated import GENERATED_ID
from sessiondb.policy.policies import InForce
from sessiondb.policy.rules import REDACT

REASONS = {
    "rule": "only redact rules rewrite; make it one, or delete the session",
    "form": "a name, a key or bytes cannot be rewritten; rename or delete what has it",
    "found_by": "the session is found by it; put an id that no rule matches in its place, or delete the session",
    "deleted": "the prune did not free it; run this again",
    "in_use": "the session or a relative is in use, or the marker would break the value; close it and run this again",
}
_BACKUP_ENDINGS = (".backup", ".bak", "-backup.partial")


class Fixed(NamedTuple):
    """What a fix did, and the files beside the store that it left unsearched."""

    redacted: list[tuple[str, str]]
    pruned: PruneReport | None  # None if the prune failed
    backups: list[str]
    directories: str | None  # the folder that holds them, if there are any

    @property
    def may_have_left_copies(self) -> bool:
        return not (self.pruned and self.pruned.scrubbed) or bool(self.backups or self.directories)

    def as_object(self) -> dict[str, object]:
        return {**self._asdict(), "pruned": self.pruned and self.pruned._asdict()}

    def say_what_was_done(self) -> None:
        for name in self.redacted:
            output.say(f"Redacted session {words.name(*name)}")
        output.say(f"Redacted {words.count(len(self.redacted), 'session')}.")
        if self.pruned:
            prune.say_report(self.pruned, dry_run=False, scrub=True)
        else:
            output.say("Not scrubbed: the prune failed, so the old text may remain in the store.")

    def say_what_was_not_searched(self, scope: str | None) -> None:
        for path in self.backups:
            output.say(f"Not searched: the backup {path!r}; delete it once you can do without it.")
        if self.directories:
            output.say(f"Not searched: the sessions' directories, in {self.directories!r}.")
        output.say("Not rewritten or reported: the fields that a model's provider signed or encrypted.")
        others = ("other scopes, " if scope is not None else "") + ("other hosts, " if stores.server_url() else "")
        output.say(f"Not searched: {others}backups, dumps and exports elsewhere. Revoke any secret that has leaked.")


def fix(db: Store, policy: Policy, scope: str | None) -> Fixed:
    rules = policy._in_force("")

    def masked(names: list[tuple[str, str]]) -> list[tuple[str, str]]:
        return [
            (scanning.masked(rules, scope), id if GENERATED_ID.fullmatch(id) else scanning.masked(rules, id))
            for scope, id in names
        ]

    with _masking_messages(rules):
        changed = db.redact(policy, scope=scope).changed if _redact_labels(policy) else []
        try:
            report = db.prune(scope=scope, scrub=True)
        except SessionDBError as error:  # what was redacted, and what is left, must still be told
            output.complain(f"error: {scanning.scrubbed(rules, str(error))}")
            pruned = None
        else:
            pruned = report._replace(
                sessions=masked(report.sessions),
                claims=masked(report.claims),
                unknown_sessions=masked(report.unknown_sessions),
                unknown_claims=masked(report.unknown_claims),
            )
    backups, directories = [scanning.scrubbed(rules, path) for path in _backups_beside(db)], _directories(db)
    return Fixed(masked(changed), pruned, backups, directories and scanning.scrubbed(rules, directories))


def reason_left(policy: Policy, finding: scanning.Finding) -> str:
    """Why a match is still there after a fix: a key of `REASONS`."""
    if finding.whose.id is None:
        return "deleted"
    if finding.is_found_by:
        return "found_by"
    if finding.decision.action == REDACT:
        return "in_use"
    # A redact rule's match has another action only where a write could not have been redacted either.
    return "form" if finding.decision.label in _redact_labels(policy) else "rule"


def _redact_labels(policy: Policy) -> set[str]:
    return {rule.label for rule in policy._in_force("").rules.rules if rule.action == REDACT}


@contextlib.contextmanager
def _masking_messages(rules: InForce) -> Iterator[None]:
    """The library's errors and warnings name sessions, and a name may be the secret."""

    def mask(record: logging.LogRecord) -> bool:
        record.msg, record.args = output.escape(scanning.scrubbed(rules, record.getMessage())), None
        return True

    (logger := logging.getLogger("sessiondb")).addFilter(mask)
    try:
        yield
    except SessionDBError as error:
        raise Failure(scanning.scrubbed(rules, str(error)), status_of(error)) from error
    finally:
        logger.removeFilter(mask)


def _backups_beside(db: Store) -> list[str]:
    """Those that a migration left, and copies that are named likewise."""
    if stores.server_url():
        return []
    folder, store = os.path.split(db.location)
    try:
        names = os.listdir(folder)
    except OSError:  # in doubt there are some
        return [f"{db.location}.*.backup"]
    endings = (name.removeprefix(store) for name in names if name.startswith(store))
    return sorted(db.location + ending for ending in endings if ending.endswith(_BACKUP_ENDINGS))


def _directories(db: Store) -> str | None:
    root = db._core.engine.directory_root().path
    try:
        return root if os.listdir(root) else None
    except FileNotFoundError:
        return None
    except OSError:  # in doubt there are some
        return root
