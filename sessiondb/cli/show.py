"""`show`: one session, with a branch of its log or the shape of it all."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

import click

from sessiondb import Entry
from sessiondb.cli import options, output, reading, stores, words
from sessiondb.cli.tree import Tree, draw

_DAMAGED = "(damaged)"
_LAST = 20
_CHAIN_FIELDS = ("first", "last", "parent", "entries", "branches", "on_branch")


@click.command()
@click.argument("id")
@options.one_scope
@click.option("--branch", metavar="NAME", help="The branch whose entries to print. Default: main.")
@click.option(
    "--last",
    type=options.count_or_all,
    default=str(_LAST),
    metavar="N|all",
    help=f"How many of the newest entries to print; with --tree, of the dead ends. Default: {_LAST}.",
)
@click.option("--tree", is_flag=True, help="In place of entries, print the branches and where they part.")
@options.as_json
def show(id: str, scope: str, branch: str | None, last: int | None, tree: bool, as_json: bool) -> None:
    """Show a session with its data, pages and log.

    A session whose owner has died is shown too, until it is pruned.
    """
    if tree and branch is not None:
        raise click.UsageError("--tree shows every branch, so it takes no --branch.")
    with stores.to_read() as db:
        # Printing waits until the snapshot has ended: left open under a pager, it would keep the WAL growing.
        with db.snapshot():
            reader, session = reading.Reader(db), stores.find(db, id, scope)
            if branch is None:
                branch = "main"
            else:
                stores.require_branch(session, branch)
            fields = {
                **reader.session(session),
                "claim": reader.claims(scope).get((scope, id)),
                "pages": reader.pages(session),
                "branches": session.branches(),
            }
            log = reader.tree(session, last) if tree else reader.entries(session, branch, last)
        if as_json:
            _say_json(fields, branch, log)
        else:
            _say_session(fields)
            if isinstance(log, Tree):
                _say_tree(log)
            else:
                _say_entries(log, last)
    reader.finish()


def _say_json(session: dict[str, Any], branch: str, log: Tree | Iterator[Entry]) -> None:
    fields = {**session, "claim": session["claim"] and session["claim"]._asdict()}
    if isinstance(log, Tree):
        chains = ({field: getattr(chain, field) for field in _CHAIN_FIELDS} for _, chain in draw(log))
        output.say_json_streaming({**fields, "left_out": log.left_out}, "tree", chains)
    else:
        entries = ({**entry._asdict(), "encoding": reading.encoding(entry.data)} for entry in log)
        output.say_json_streaming({**fields, "branch": branch}, "entries", entries)


def _say_session(session: dict[str, Any]) -> None:
    branches = [name if tip else f"{name} (empty)" for name, tip in session["branches"].items()]
    output.say_table(
        [
            *((field, session[field]) for field in ("id", "scope", "uid", "revision", "parent", "protocol")),
            ("owner", session["owner"] and session["owner"].pid),
            ("liveness", session["liveness"]),
            ("holder", words.holder(session["claim"])),
            ("created", words.moment(session["created_at"])),
            ("updated", words.moment(session["updated_at"])),
            ("labels", words.labels(session["labels"])),
            ("branches", ", ".join(branches)),
            ("data", _DAMAGED if session["data"] is None else _value(session["data"])),
        ]
    )
    if session["pages"]:
        output.say()
        output.say_table(
            ((p["name"], p["revision"], _value(p["value"]) if p["encoding"] else _DAMAGED) for p in session["pages"]),
            heading=("PAGE", "REVISION", "VALUE"),
        )


def _say_entries(entries: Iterator[Entry], last: int | None) -> None:
    if (first := next(entries, None)) is None:
        return
    output.say()
    output.say_table(
        (
            (entry.id, entry.kind, entry.created_at.isoformat(timespec="seconds"), _value(entry.data))
            for entry in itertools.chain([first], entries)
        ),
        heading=("ENTRY", "KIND", "CREATED", "DATA"),
        measured=_LAST,
    )
    if first.parent is not None and last is not None:
        output.say("Left out: earlier entries; `--last all` prints them.")


def _say_tree(tree: Tree) -> None:
    if tree.roots or tree.left_out:
        output.say()
        output.say_table(
            (
                (f"{lines} {c.first}", c.last, c.entries, ", ".join(c.branches) if c.on_branch else "(on no branch)")
                for lines, c in draw(tree)
            ),
            heading=("FIRST", "LAST", "ENTRIES", "BRANCHES"),
        )
    if tree.left_out:
        count = words.count(tree.left_out, "entry", "entries")
        output.say(f"Left out: {count} on no branch; `--last all` draws the whole tree.")


def _value(value: object) -> str:
    return f"(binary, {words.size(len(value))})" if isinstance(value, bytes) else json.dumps(value, ensure_ascii=False)
