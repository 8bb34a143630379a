"""The three tools. Their docstrings and signatures are what the agent is told of them."""

import contextlib
import functools
import itertools
import json
from collections.abc import Iterator

import click

import sessiondb
from sessiondb import (
    CorruptError,
    Hit,
    Message,
    NotFoundError,
    Policy,
    Session,
    SessionDBError,
    Store,
    arguments,
    toolbox,
)
from sessiondb.cli import selecting, stores, words
from sessiondb.cli.exits import Failure
from sessiondb.cli.mcp import answers, passages
from sessiondb.cli.mcp.answers import Answer
from sessiondb.cli.mcp.hiding import Screen, Screened
from sessiondb.cli.mcp.project import Project, handle
from sessiondb.core import titles, viewing
from sessiondb.core.labelling import DIRECTORY
from sessiondb.engine import Transaction
from sessiondb.messages.view import to_message
from sessiondb.records import Name, to_datetime
from sessiondb.rows import labels
from sessiondb.rows.sessions import SessionRow
from sessiondb.search import contents, screening
from sessiondb.search.query import LONGEST, Query

_MOST_SESSIONS, _MOST_SKIPPED = 50, 1_000_000_000
_LONGEST_FIELD = 200  # characters of a title or a folder
_BEFORE_A_HIT = 2  # messages
_DAMAGE = "the user can run `sessiondb check`, which says more"


class History:
    """Each call opens the store anew, so one that is made, mended or replaced meanwhile is seen."""

    def __init__(self, target: str | None, projects: frozenset[str], policy: Policy | None) -> None:
        """`projects` is as in a `Selection`, so with none it serves all."""
        self._target, self._projects, self._screen = target, projects, Screen(policy)

    def search(
        self, query: str, tool: str = "", since: str = "", until: str = "", limit: int = 8, skip: int = 0
    ) -> str:
        """Find earlier sessions by what was said or done in them, the best first, each with its best match.

        query: some words, a question or an error's text. A "phrase" or a prefix* must be there.
        tool: only the sessions of one program, such as claude-code or codex.
        since, until: when they were last written, as a time ago (7d, 12h) or a date (2026-03-02).
        limit: how many, up to 50. skip: how many to pass over first.
        """
        _require_range(limit, skip)
        with self._project(tool, since, until, may_index=True) as project:
            core, screen = project.db._core, functools.partial(Screened, self._screen)
            hits = screening.search(
                core, Query(query), lambda tx: {row.key for row in project.rows(tx)}, screen, skip + limit + 1
            )[skip:]

            def work(tx: Transaction) -> str:
                visible = {row.name: row for row in project.rows(tx)}  # some may have gone since
                found = [(row, self._match(hit)) for hit in hits if (row := visible.get(Name(hit.scope, hit.id)))]
                return self._listing(tx, project, found, limit, skip)

            return core.read(work)

    def list_(self, tool: str = "", since: str = "", until: str = "", limit: int = 20, skip: int = 0) -> str:
        """List earlier sessions, the last written first.

        tool: only the sessions of one program, such as claude-code or codex.
        since, until: when they were last written, as a time ago (7d, 12h) or a date (2026-03-02).
        limit: how many, up to 50. skip: how many to pass over first.
        """
        _require_range(limit, skip)
        with self._project(tool, since, until) as project:

            def work(tx: Transaction) -> str:
                rows = itertools.islice(project.rows(tx), skip, skip + limit + 1)
                return self._listing(tx, project, [(row, []) for row in rows], limit, skip)

            return project.db._core.read(work)

    def read(
        self, session: str, around: str = "", page: str = "", start: int = 0, offset: int = 0, find: str = ""
    ) -> str:
        """Read an earlier session from its beginning, or the part around a hit.

        session: its name from search or list, such as @3548f20b91c4; or its id.
        around, page: as a hit gives them. Give them again when you read on with start and offset.
        start: the number of the first message to give, from 1. A negative one counts from the end: -5 is the last five.
        offset: the character at which to begin that message, or the hit.
        find: skip ahead to this text, such as a few words of a match. Leave it out when you read on.
        """
        if not 0 <= offset <= _MOST_SKIPPED:
            raise Failure(f"offset must be from 0 to {_MOST_SKIPPED:,}")
        if len(find) > LONGEST:
            raise Failure(f"find must be at most {LONGEST:,} characters; use a part")
        if around and page:
            raise Failure("give around or page, not both")
        with self._project() as project, project.db.snapshot():
            found, answer = project.find(session, may_be_an_id=not self._screen.hides(session)), Answer()
            branch = self._branch(found, around)

            def messages() -> Iterator[Message]:
                return iter([self._page(project.db, found, page)]) if page else found.messages(branch)

            entries, is_whole = _entries(messages())
            first, sought = _place(entries, around, start)
            heading, fields = project.db._core.read(lambda tx: self._described(tx, found._row))
            answer.say(f"\n{heading}, with {words.count(len(entries), 'message')}:")
            answer.quote("\n".join(fields), answers.MOST_BYTES // 5)
            if not is_whole:
                answer.say(f"The rest of this session is damaged; {_DAMAGE}.")
            stretch = itertools.islice(messages(), first - 1, len(entries)) if entries else ()
            shown = passages.of(self._screen, stretch, first)
            if find.strip():
                shown, sought, offset = passages.seek(shown, find, sought, offset)
            passages.write(answer, shown, sought, offset)
            return str(answer)

    @contextlib.contextmanager
    def _project(self, tool: str = "", since: str = "", until: str = "", may_index: bool = False) -> Iterator[Project]:
        """Whatever goes wrong in the block becomes a `Failure` that the agent may see."""
        if tool and tool not in toolbox.NAMES:
            raise Failure(f"tool must be one of {', '.join(toolbox.NAMES)}")
        try:
            chosen = selecting.of(None, tool or None, since, until)._replace(projects=self._projects)
        except click.BadParameter:
            raise Failure("since and until take a time ago, such as 7d or 12h, or a date, such as 2026-03-02") from None
        try:
            with self._connect(may_index) as db:
                yield Project(db, chosen)
        except CorruptError:  # its message may name any session
            raise Failure(f"the store is damaged; {_DAMAGE}") from None
        except SessionDBError as error:
            raise Failure(self._screen.line(str(error))[:1000]) from None

    def _connect(self, may_index: bool) -> Store:
        try:
            db = sessiondb.connect(self._target, readonly=True)
        except NotFoundError:
            raise Failure(
                "there is no store yet, so no history; the user can make one with `sessiondb import`"
            ) from None
        if not may_index:
            return db
        db.close()  # as for the command `search`, only the index is changed. Without it each search would read it all.
        return sessiondb.connect(self._target, migrate=False, auto_prune=False)

    def _listing(
        self, tx: Transaction, project: Project, found: list[tuple[SessionRow, list[str]]], limit: int, skip: int
    ) -> str:
        """`found` has each session with some more lines, and one session too many if there are more."""
        answer, given = Answer(), 0
        for row, more in found[:limit]:
            heading, fields = self._described(tx, row)
            if answers.size(text := "\n".join([*fields, *more])) > answer.room and given:
                break
            answer.say(f"\n{heading}:")
            answer.quote(text)
            given += 1
        if given < len(found):
            answer.say(f"\nFor more, call again with skip={skip + given}.")
        if not found:
            answer.say(f"\nFound no {'more ' * bool(skip)}sessions{' in this project' * bool(self._projects)}.")
        if project.has_damage:
            answer.say(f"The store has damaged sessions, which are left out; {_DAMAGE}.")
        return str(answer)

    def _described(self, tx: Transaction, row: SessionRow) -> tuple[str, list[str]]:
        """A heading with no stored text, and the lines to quote."""
        fields, tool = {"title": "", "id": row.name.id}, viewing.tool_of(tx, row.key)
        with contextlib.suppress(CorruptError):  # which `read` reports
            fields["title"] = self._screen.title(tx, row.key)
        fields["in"] = labels.of_session(tx, row.key).get(DIRECTORY) or row.name.scope
        of = "" if tool is toolbox.PLAIN else f" of {tool.name}"
        heading = f"Session {handle(row.uid)}{of}, last written {to_datetime(row.updated_at):%Y-%m-%d %H:%M} UTC"
        lines = {key: self._screen.line(text) for key, text in fields.items() if text}
        return heading, [f"{key}: {titles.shortened(line, _LONGEST_FIELD)}" for key, line in lines.items()]

    def _match(self, hit: Hit) -> list[str]:
        lines = [f"{'match' if hit.complete else 'match, without some of the words'}: {self._screen.line(hit.snippet)}"]
        for argument, name in (("around", hit.entry), ("page", hit.page)):
            if name and not self._screen.hides(name):
                lines.append(f"read with {argument}={json.dumps(name, ensure_ascii=False)}")
        return lines

    def _branch(self, session: Session, around: str) -> str:
        if not around:
            return "main"
        branch = stores.branch_with(session, arguments.id(around, "around"))
        layout = session._core.read(lambda tx: viewing.tool_of(tx, session._row.key)).layout
        if not branch or layout.is_own_branch(branch) or self._screen.hides(around):
            raise Failure("this session has no such entry; give around as a hit of `search` has it")
        return branch

    def _page(self, db: Store, session: Session, name: str) -> Message:
        """Only one that search covers. A framework keeps a run's configuration in the others."""
        covered = db._core.read(lambda tx: contents.Contents(tx, session._row))
        if self._screen.hides(name) or contents.PAGE + name not in covered.stamps():
            raise Failure("this session has no such page; give page as a hit of `search` has it")
        return to_message(covered.tool.view.read_page(name, session.pages[name]), None)


def _require_range(limit: int, skip: int) -> None:
    if not 1 <= limit <= _MOST_SESSIONS:
        raise Failure(f"limit must be from 1 to {_MOST_SESSIONS}; use skip for more")
    if not 0 <= skip <= _MOST_SKIPPED:
        raise Failure(f"skip must be from 0 to {_MOST_SKIPPED:,}")


def _entries(messages: Iterator[Message]) -> tuple[list[str | None], bool]:
    """The entry of each message up to any damage, and whether there was none."""
    entries = []
    with contextlib.suppress(CorruptError):
        for message in messages:
            entries.append(message.entry)
        return entries, True
    return entries, False


def _place(entries: list[str | None], around: str, start: int) -> tuple[int, int]:
    """The numbers of the first message to give, and of the one that was asked for."""
    if start > max(len(entries), 1):
        raise Failure(f"start is past the end, as there are only {words.count(len(entries), 'message')} to read")
    if not start and around in entries:  # a hit in an aside, such as a title, is of the whole session
        hit = entries.index(around) + 1
        return max(1, hit - _BEFORE_A_HIT), hit
    first = max(1, start if start >= 0 else len(entries) + 1 + start)
    return first, first
