"""`scan`: finds what a policy would stop in the store, and with `--fix` erases what can be erased."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import click

from sessiondb import Policy
from sessiondb.cli import options, output, stores, words
from sessiondb.cli.exits import Failure, Status
from sessiondb.values import MARKER_START

if TYPE_CHECKING:
    from sessiondb.core.scanning import Finding, Gap, Whose


@click.command()
@options.any_scope
@click.option("--fix", is_flag=True, help="Redact the matches for good, prune and scrub, and say what is left.")
@options.as_json
def scan(scope: str | None, fix: bool, as_json: bool) -> None:
    """Find stored secrets, or whatever --policy would stop.

    It prints where each is and which rule matches, never the text, and without --fix changes nothing. The exit status
    is 4 if a match is in the store. After --fix it is 5 if there is none, but copies of the text may remain.
    """
    from sessiondb.cli import fixing
    from sessiondb.core import scanning

    found = gaps = 0

    def counted(results: Iterable["Finding | Gap"]) -> Iterator["Finding"]:
        """Passes the findings on. Gaps go to stderr as they come."""
        nonlocal found, gaps
        for result in results:
            if isinstance(result, scanning.Gap):
                gaps += 1
                whose = "" if result.whose.id is None else f"{_name(result.whose)}: "
                output.complain(f"error: {whose}{result.cause}")
            else:
                found += 1
                yield result

    def as_object(finding: "Finding") -> dict[str, object]:
        fields = {**finding.whose._asdict(), **finding.decision._asdict(), "shared": finding.shared}
        return {**fields, "reason": fixing.reason_left(policy, finding)} if fix else fields

    policy = options.policy() or Policy(secrets=True)
    connect = stores.to_change if fix else stores.to_read
    # The search begins when its first result is asked for, so it sees what the fix has left.
    with connect() as db, contextlib.closing(scanning.scan(db._core, policy, scope)) as results:
        fixed = fixing.fix(db, policy, scope) if fix else None
        if as_json:
            fields = fixed.as_object() if fixed else {}
            output.say_json_streaming({**fields, "findings": map(as_object, counted(results))})
        elif fixed:
            fixed.say_what_was_done()
            for finding in counted(results):
                output.say(f"Left {_line(finding)}: {fixing.REASONS[fixing.reason_left(policy, finding)]}")
            output.say(f"Left {words.count(found, 'match', 'matches')}.")
            fixed.say_what_was_not_searched(scope)
        else:
            for finding in counted(results):
                advice = f": --fix leaves it, as {fixing.REASONS['found_by']}" if finding.is_found_by else ""
                output.say(_line(finding) + advice)
            output.say(f"Found {words.count(found, 'match', 'matches')}.")
            output.say(
                "Deleted and overwritten text may stay in the server's files, log and replicas, unsearched."
                if stores.server_url()
                else "Deleted and overwritten text may stay in the file, unsearched, until `sessiondb prune --scrub`."
            )
    if found:
        raise click.exceptions.Exit(Status.FOUND)
    if gaps:
        raise Failure("not all could be searched; `sessiondb check` says more about damage")
    if fixed and fixed.may_have_left_copies:
        raise click.exceptions.Exit(Status.COPIES_MAY_REMAIN)


def _line(finding: "Finding") -> str:
    whose, (action, label, place), shared, _ = finding
    return f"{_name(whose)}{' and perhaps its forks' if shared else ''}: {place}: {action} {label!r}"


def _name(whose: "Whose") -> str:
    if whose.scope is None or whose.id is None:
        return "in no session, awaiting a prune"
    name = words.name(whose.scope, whose.id)
    if whose.uid is None:
        return name
    # Only the uid tells which session a masked name is.
    return f"session {name}" + (f" (uid {whose.uid})" if MARKER_START in name else "")
