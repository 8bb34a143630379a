"""`show`: one session, with a branch of its log as a conversation, or the shape of it all."""

import itertools
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import click
from click.core import ParameterSource

from sessiondb import Entry
from sessiondb.cli import follow, options, output, reading, stores, words
from sessiondb.cli.conversation import Conversation
from sessiondb.cli.screen import Screen
from sessiondb.cli.shown import Shown
from sessiondb.cli.tree import Tree, draw
from sessiondb.rows.pages import STAMPS

_DAMAGED = "(damaged)"
_LAST = 20
_MOST_PAGES = 10
_FIELD_WIDTH = len("revision  ")
_WIDEST_PAGE_NAME = 28  # a longer one has a row to itself
_SPOOLED_IN_MEMORY = 4 * 1024 * 1024  # more than this waits in a private file that has no name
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
@click.option("--full", is_flag=True, help="Cut nothing, and print every entry unless --last is given.")
@click.option("--follow", "following", is_flag=True, help="Then print each new entry as it is written.")
@click.option("--tree", is_flag=True, help="In place of entries, print the branches and where they part.")
@options.as_json
def show(
    id: str, scope: str, branch: str | None, last: int | None, full: bool, following: bool, tree: bool, as_json: bool
) -> None:
    """Show a session with its data, pages and conversation.

    A session whose owner has died is shown too, until it is pruned.
    """
    if tree and (branch is not None or following):
        raise click.UsageError(f"--tree shows every branch, so it takes no {'--follow' if following else '--branch'}.")
    if full and click.get_current_context().get_parameter_source("last") is ParameterSource.DEFAULT:
        last = None
    screen = Screen(full)
    with stores.to_read() as db, tempfile.SpooledTemporaryFile(_SPOOLED_IN_MEMORY) as spool:
        # Printing waits until the snapshot has ended: left open under a pager, it would keep the WAL growing.
        with db.snapshot():
            session = stores.find(db, id, scope)
            if branch is not None:
                stores.require_branch(session, branch)
            shown = Shown(db, session, branch or "main")
            chains = shown.tree(session, last) if tree else None
            if not tree:
                shown.read_log(shown.entries_for(last) if last and not (as_json or full) else last)
            if not tree and not as_json:
                shown.read_thread(last)
            if not as_json:
                shown.read_pages(spool, None if full else _MOST_PAGES, screen.json)
            elif not following:
                shown.read_pages(spool)
        if following:
            _follow(shown, None if as_json else screen)
        elif as_json:
            _say_json(shown, chains)
        elif chains:
            _say_session(shown, screen)
            _say_tree(chains)
        else:
            _say_conversation(shown, screen)
    shown.finish()


def _follow(shown: Shown, screen: Screen | None) -> None:
    """With no screen, as JSON Lines."""
    session, tip = shown.handle, shown.branches.get(shown.branch)
    # Asked for before anything is printed: behind a slow pager, the tip might be rewound and trimmed meanwhile.
    new_entries = session.follow(shown.branch, after=tip)
    with follow.until_the_reader_goes():
        if screen is None:
            _say_json_lines(shown.log)
            shown.finish()
            _say_json_lines(new_entries)
            return
        conversation = _say_conversation(shown, screen)
        sys.stdout.flush()
        shown.finish()
        follow.say_entries(new_entries, tip, conversation)


def _say_json_lines(entries: Iterator[Entry]) -> None:
    for entry in entries:
        output.say_json(_entry_record(entry), one_line=True)
        sys.stdout.flush()


def _entry_record(entry: Entry) -> dict[str, Any]:
    return {**entry._asdict(), "encoding": reading.encoding(entry.data)}


def _say_json(shown: Shown, tree: Tree | None) -> None:
    """Pages and entries are printed as they come, one a line."""
    claim = shown.fields["claim"]
    fields = shown.fields | {
        "claim": claim and claim._asdict(),
        "pages": shown.page_records,
        "branches": shown.branches,
    }
    if tree:
        chains = ({field: getattr(chain, field) for field in _CHAIN_FIELDS} for _, chain in draw(tree))
        fields |= {"left_out": tree.left_out, "tree": chains}
    else:
        fields |= {"branch": shown.branch, "entries": map(_entry_record, shown.log)}
    output.say_json_streaming(fields)


def _say_conversation(shown: Shown, screen: Screen) -> Conversation:
    _say_session(shown, screen)
    conversation = Conversation(screen)
    for entry in shown.log:
        conversation.say_entry(entry)
    for message in shown.thread.messages[shown.earlier :] if shown.thread else ():
        conversation.say(message)
    notes = []
    if shown.thread:
        notes.append("The thread's earlier checkpoints are left out; `--json` prints them.")
    if conversation.asides:
        count = words.count(conversation.asides, "entry", "entries")
        notes.append(f"Passed over: {count} of bookkeeping, injected context or repeats; `--full` prints them.")
    if screen.has_cut:
        notes.append("Some of this is cut; `--full` cuts nothing.")
    if shown.earlier:
        names = ("earlier message",) if shown.thread else ("earlier entry", "earlier entries")
        notes.append(f"Left out: {words.count(shown.earlier, *names)}; `--last all` prints them.")
    if notes:
        screen.row()
        screen.wrap("\n".join(notes), "", style="dim")
    return conversation


def _say_session(shown: Shown, screen: Screen) -> None:
    session = shown.fields
    names = [
        *((field, session[field]) for field in ("id", "scope", "uid", "revision", "parent", "protocol")),
        ("owner", session["owner"] and session["owner"].pid),
        ("liveness", session["liveness"]),
        ("holder", words.holder(session["claim"])),
        ("created", words.moment(session["created_at"])),
        ("updated", words.moment(session["updated_at"])),
    ]
    output.say_table(row for row in names if row[1])
    for field, text in (
        ("labels", words.labels(session["labels"] or {})),
        ("branches", ", ".join(name if tip else f"{name} (empty)" for name, tip in shown.branches.items())),
        ("data", _DAMAGED if session["data"] is None else screen.json(session["data"]) if session["data"] else ""),
        ("state", screen.json(shown.thread.numbers) if shown.thread and shown.thread.numbers else ""),
    ):
        screen.wrap(text.replace("\n", "\\n"), " " * _FIELD_WIDTH, first=field.ljust(_FIELD_WIDTH), most=4)
    _say_pages(shown, screen)


def _say_pages(shown: Shown, screen: Screen) -> None:
    first = [] if screen.full else [page for page in shown.page_records if page["name"] != STAMPS]
    widths = (len(name) for page in first if len(name := str(page["name"])) <= _WIDEST_PAGE_NAME)
    width = max(len("PAGE"), *widths, _WIDEST_PAGE_NAME // 2 if screen.full else 0)
    for index, page in enumerate(itertools.chain(first, shown.page_records)):
        if not index:
            screen.row()
            screen.row((f"{'PAGE':{width}}  REVISION  VALUE", "bold"))
        start = f"{screen.column(str(page['name']), width)}  {page['revision'] or '-':<8}  "
        screen.line(start, "", page["value"] if page["encoding"] else _DAMAGED)
    if shown.pages_left_out:
        screen.note(words.count(shown.pages_left_out, "more page"), "")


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
