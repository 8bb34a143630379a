"""`scan`: what a policy would stop among what is already stored."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import click

from sessiondb import Policy
from sessiondb.cli import options, output, stores, words
from sessiondb.cli.exits import Failure, Status

if TYPE_CHECKING:
    from sessiondb.core.scanning import Finding, Gap, Whose


@click.command()
@options.any_scope
@options.as_json
@options.common
def scan(scope: str | None, as_json: bool) -> None:
    """Find stored secrets, or whatever --policy would stop.

    It prints where each is and which rule matches, never the text, and changes nothing. The exit status is 4 if
    anything was found.
    """
    from sessiondb.core import scanning

    policy, tally = options.policy() or Policy(secrets=True), _Tally()
    with stores.to_read(options.target()) as db, contextlib.closing(scanning.scan(db._core, policy, scope)) as results:
        findings = tally.findings(results)
        if as_json:
            output.say_json_streaming({}, "findings", map(_fields, findings))
        else:
            for whose, (action, label, place), shared in findings:
                output.say(f"{_name(whose)}{' and perhaps its forks' if shared else ''}: {place}: {action} {label!r}")
            output.say(f"Found {words.count(tally.found, 'match', 'matches')}.")
            output.say(
                "Deleted and overwritten text may stay in the server's files, log and replicas, unsearched."
                if stores.server_url()
                else "Deleted and overwritten text may stay in the file, unsearched, until `sessiondb prune --scrub`."
            )
    if tally.found:
        raise click.exceptions.Exit(Status.FOUND)
    if tally.gaps:
        raise Failure("not all could be searched; `sessiondb check` says more about damage")


class _Tally:
    def __init__(self) -> None:
        self.found = self.gaps = 0

    def findings(self, results: Iterable["Finding | Gap"]) -> Iterator["Finding"]:
        """Gaps go to stderr as they come."""
        from sessiondb.core.scanning import Gap

        for result in results:
            if isinstance(result, Gap):
                self.gaps += 1
                whose = "" if result.whose.id is None else f"{_name(result.whose)}: "
                output.complain(f"error: {whose}{result.cause}")
            else:
                self.found += 1
                yield result


def _fields(finding: "Finding") -> dict[str, object]:
    return {**finding.whose._asdict(), **finding.decision._asdict(), "shared": finding.shared}


def _name(whose: "Whose") -> str:
    if whose.scope is None or whose.id is None:
        return "in no session, awaiting a prune"
    name = words.name(whose.scope, whose.id)
    if whose.uid is None:
        return name
    # Only the uid tells which session a masked name is.
    return f"session {name}" + (f" (uid {whose.uid})" if "[REDACTED:" in name else "")
