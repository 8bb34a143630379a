"""`show`: one session, with a branch of its log as a conversation, or the shape of it all."""

import itertools
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import click
from click.core import ParameterSource

from sessiondb import Entry, Message, Session
from sessiondb.cli import follow, options, output, reading, stores, usage, words
from sessiondb.cli.conversation import Conversation
from sessiondb.cli.exits import Failure, Status
from sessiondb.cli.screen import Screen
from sessiondb.cli.shown import Shown
from sessiondb.cli.tree import Chain, Tree, draw
from sessiondb.core import viewing
from sessiondb.policy.mask import Mask
from sessiondb.rows.pages import STAMPS

_DAMAGED = "(damaged)"
_UNCOUNTED = "not counted in so long a session; `--full` or `sessiondb usage --by session` counts it"
_LAST = 20
_MOST_PAGES = 10
_FIELD_WIDTH = len("revision  ")
_WIDEST_PAGE_NAME = 28  # a longer one has a row to itself
_SPOOLED_IN_MEMORY = 4 * 1024 * 1024  # more than this waits in a private file that has no name
_CHAIN_FIELDS = ("first", "last", "parent", "entries", "branches", "on_branch")


@click.command()
@click.argument("id")
@click.option(
    "--scope", metavar="SCOPE", help="The session's scope. Default: the empty one, else the only one with ID."
)
@click.option("--branch", metavar="NAME", help="The branch whose entries to print. Default: main.")
@click.option(
    "--last",
    type=options.count_or_all,
    default=str(_LAST),
    metavar="N|all",
    help=f"How many of the newest entries to print; with --tree, of the dead ends. Default: {_LAST}.",
)
@click.option("--around", metavar="ENTRY", help="Print this entry whole, and those around it in place of the newest.")
@click.option("--full", is_flag=True, help="Cut nothing, and print every entry unless --last is given.")
@click.option("--follow", "following", is_flag=True, help="Then print each new entry as it is written.")
@click.option("--tree", is_flag=True, help="In place of entries, print the branches and where they part.")
@options.as_json
def show(
    id: str,
    scope: str | None,
    branch: str | None,
    last: int | None,
    around: str | None,
    full: bool,
    following: bool,
    tree: bool,
    as_json: bool,
) -> None:
    """Show a session with its data, pages and conversation.

    A session whose owner has died is shown too, until it is pruned.
    """
    if tree and (branch is not None or following):
        raise click.UsageError(f"--tree shows every branch, so it takes no {'--follow' if following else '--branch'}.")
    if around is not None and (tree or following):
        raise click.UsageError(f"--around prints one stretch, so it takes no {'--tree' if tree else '--follow'}.")
    if full and around is None and click.get_current_context().get_parameter_source("last") is ParameterSource.DEFAULT:
        last = None
    screen = Screen(full)
    with stores.to_read() as db, tempfile.SpooledTemporaryFile(_SPOOLED_IN_MEMORY) as spool:
        # Printing waits until the snapshot has ended: left open under a pager, it would keep the WAL growing.
        with db.snapshot():
            session = stores.find_anywhere(db, id) if scope is None else stores.find(db, id, scope)
            if branch is not None:
                stores.require_branch(session, branch)
            sought, branch = (None, branch or "main") if around is None else _sought(session, around, branch)
            shown = Shown(db, session, branch, options.mask())
            chains = shown.tree(session, last) if tree else None
            if not tree and as_json:
                shown.read_log(last, sought)
            if not (tree or (as_json and following)):
                shown.read_conversation(last, sought, with_asides=full)
            if not (tree or following):
                shown.read_usage(however_long=full)
            if not (tree or as_json):
                shown.read_state()
            if not as_json:
                shown.read_pages(spool, None if full else _MOST_PAGES, screen.json)
            elif not following:
                shown.read_pages(spool)
        if following:
            _follow(shown, None if as_json else screen)
        elif as_json:
            _say_json(shown, chains, with_asides=full)
        elif chains:
            _say_session(shown, screen)
            _say_tree(chains, shown.mask)
        else:
            _say_conversation(shown, screen, shown.mask.value(around))
    shown.finish()


def _sought(session: Session, id: str, branch: str | None) -> tuple[Entry, str]:
    """The entry, and the branch to read it on."""
    entry, branch = session.entry(id), branch or stores.branch_with(session, id)
    if entry is None or branch is None:
        name = words.name(session.scope, session.id)
        raise Failure(f"no branch of session {name} has an entry {id!r}; `--tree` draws its log", Status.NOT_FOUND)
    return entry, branch


def _follow(shown: Shown, screen: Screen | None) -> None:
    """With no screen, as JSON Lines."""
    session, tip = shown.handle, shown.branches.get(shown.branch)
    # Asked for before anything is printed: behind a slow pager, the tip might be rewound and trimmed meanwhile.
    new_entries = shown.masked(session.follow(shown.branch, after=tip))
    with follow.until_the_reader_goes():
        if screen is None:
            _say_json_lines(shown.log)
            shown.finish()
            _say_json_lines(new_entries)
            return
        conversation = _say_conversation(shown, screen)
        sys.stdout.flush()
        shown.finish()
        follow.say_entries(new_entries, shown.mask.value(tip), conversation)


def _say_json_lines(entries: Iterator[Entry]) -> None:
    for entry in entries:
        output.say_json(_entry_record(entry), one_line=True)
        sys.stdout.flush()


def _entry_record(entry: Entry) -> dict[str, Any]:
    return {**entry._asdict(), "encoding": reading.encoding(entry.data)}


def _message_record(message: Message, mask: Mask) -> dict[str, Any]:
    parts = [mask.part(part)._asdict() for part in message.parts]
    return {**message._asdict(), "parts": parts, "text": mask.text(message.text)}


def _say_json(shown: Shown, tree: Tree | None, *, with_asides: bool) -> None:
    """Pages, entries and messages are printed as they come, one a line."""
    claim, mask = shown.fields["claim"], shown.mask
    fields = shown.fields | {
        "claim": claim and claim._asdict(),
        "pages": shown.page_records,
        "branches": mask.value(shown.branches),
    }
    if tree:
        chains = ({field: mask.value(getattr(chain, field)) for field in _CHAIN_FIELDS} for _, chain in draw(tree))
        fields |= {"left_out": tree.left_out, "tree": chains}
    else:
        fields["usage"] = shown.usage and usage.record(*shown.usage)
        fields |= {"branch": mask.text(shown.branch), "entries": map(_entry_record, shown.log)}
        messages = viewing.messages(shown.tool.view(), shown.records, asides=with_asides)
        fields["messages"] = (_message_record(message, mask) for message in messages)
    output.say_json_streaming(fields)


def _say_conversation(shown: Shown, screen: Screen, sought: str | None = None) -> Conversation:
    _say_session(shown, screen)
    conversation = Conversation(screen, shown.tool, shown.mask)
    for entry, value in shown.records:
        conversation.say(entry, value, is_sought=entry is not None and entry.id == sought)
    notes = []
    if shown.state:
        notes.append("The thread's earlier checkpoints are left out; `--json` prints them.")
    if conversation.asides:
        count = words.count(conversation.asides, "entry", "entries")
        notes.append(f"Passed over: {count} of bookkeeping, injected context or repeats; `--full` prints them.")
    if screen.has_cut:
        notes.append("Some of this is cut; `--full` cuts nothing.")
    one, several = ("message", "messages") if shown.is_current else ("entry", "entries")
    sides = ((shown.earlier, "earlier"), (shown.later, "later"))
    if left_out := [words.count(count, f"{side} {one}", f"{side} {several}") for count, side in sides if count]:
        notes.append(f"Left out: {' and '.join(left_out)}; `--last all` prints them.")
    if notes:
        screen.row()
        screen.wrap("\n".join(notes), "", style="dim")
    return conversation


def _say_session(shown: Shown, screen: Screen) -> None:
    session, branches = shown.fields, shown.mask.value(shown.branches)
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
        ("branches", ", ".join(name if tip else f"{name} (empty)" for name, tip in branches.items())),
        ("usage", usage.in_words(*shown.usage) if shown.usage else _UNCOUNTED * shown.is_too_long_to_count),
        ("data", _DAMAGED if session["data"] is None else screen.json(session["data"]) if session["data"] else ""),
        ("state", screen.json(shown.mask.value(shown.state.numbers)) if shown.state and shown.state.numbers else ""),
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


def _say_tree(tree: Tree, mask: Mask) -> None:
    def row(lines: str, chain: Chain) -> tuple[object, ...]:
        branches = ", ".join(map(mask.text, chain.branches)) if chain.on_branch else "(on no branch)"
        return f"{lines} {mask.text(chain.first)}", mask.text(chain.last), chain.entries, branches

    if tree.roots or tree.left_out:
        output.say()
        output.say_table(itertools.starmap(row, draw(tree)), heading=("FIRST", "LAST", "ENTRIES", "BRANCHES"))
    if tree.left_out:
        count = words.count(tree.left_out, "entry", "entries")
        output.say(f"Left out: {count} on no branch; `--last all` draws the whole tree.")
