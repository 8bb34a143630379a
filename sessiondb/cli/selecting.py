"""The options that choose sessions by project, tool and time, which `list`, `search` and `usage` share."""

import contextlib
import functools
import ntpath
import os
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from typing import Any, NamedTuple

import click

from sessiondb import ANY, Store, arguments, toolbox
from sessiondb.cli import options, uids
from sessiondb.core import viewing
from sessiondb.core.labelling import ASIDE, DIRECTORY, TOOL
from sessiondb.engine import Transaction
from sessiondb.errors import CorruptError
from sessiondb.records import Unconditional
from sessiondb.rows import labels, listing
from sessiondb.rows.sessions import SessionRow
from sessiondb.store import LabelFilter

_ON_WINDOWS = re.compile(r"[A-Za-z]:(?:[\\/]|$)|\\\\")


class Selection(NamedTuple):
    """What those options ask for."""

    projects: frozenset[str]  # one folder, as it was given and as its real path; each as `_folder` spells it
    tool: str | None
    since: datetime | None
    until: datetime | None
    with_asides: bool

    def filter(
        self, db: Store, scope: str | None, wanted: LabelFilter, parent: str | Unconditional | None = ANY
    ) -> listing.Filter:
        """The part that SQL decides."""
        return db._filter(scope, wanted, parent, self.since, self.until)

    def filter_with(
        self,
        db: Store,
        scope: str | None,
        present: tuple[str, ...],
        absent: tuple[str, ...],
        parent: str | None,
        no_parent: bool,
    ) -> listing.Filter:
        """The same, with the options of `absences_and_parent`. A parent that is given by its uid brings its scope."""
        if no_parent and parent is not None:
            raise click.UsageError("Give --parent or --no-parent, not both.")
        if parent and (named := uids.resolve(db, parent, scope or "")).id != parent:
            scope, parent = named
        child_of = arguments.optional_id(parent, "parent") if no_parent or parent is not None else ANY
        return self.filter(db, scope, options.wanted_labels(present, absent), child_of)

    def accepts(self, tx: Transaction, row: SessionRow) -> bool:
        """The rest. In doubt it is shown, so that its damage is seen."""
        try:
            its = labels.of_session(tx, row.key)
        except CorruptError:
            return True
        if ASIDE in its and TOOL in its and not self.with_asides:
            return False
        if self.projects and not any(map(self._is_in_project, (its.get(DIRECTORY), row.name.scope))):
            return False
        return self.tool is None or viewing.Start(tx, row.key, row.protocol, its).tool.name == self.tool

    def _is_in_project(self, path: object) -> bool:
        return bool(path) and _folder(arguments.path_of_scope(str(path))).startswith(tuple(self.projects))


def absences_and_parent(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--no-parent", is_flag=True, help="Only sessions that have no parent."),
        click.option("--parent", metavar="ID", help="Only the children of this session, such as its forks."),
        click.option(
            "--no-label", "absent", metavar="KEY", multiple=True, help="Only those without this one. May be repeated."
        ),
    ):
        command = option(command)
    return command


def selection(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options, and passes them on as `chosen`. The command must also have `options.label_filter`."""

    @click.option("--project", metavar="PATH", help="Only sessions whose directory or scope is this folder, or in it.")
    @click.option("--tool", type=click.Choice(toolbox.NAMES), metavar="NAME", help="Only this tool's, such as codex.")
    @click.option("--since", type=_start, metavar="WHEN", help="Only those last written since: 7d, or 2026-03-02.")
    @click.option("--until", type=_end, metavar="WHEN", help="Only those last written by then.")
    @click.option("--all", "every", is_flag=True, help="Also transcripts with no conversation, and tools' own reviews.")
    @functools.wraps(command)
    def with_options(
        project: str | None, tool: str | None, since: datetime | None, until: datetime | None, every: bool, **more: Any
    ) -> None:
        is_asked_for = ASIDE in options.wanted_labels(more["labels"])
        command(chosen=Selection(_spellings(project), tool, since, until, every or is_asked_for), **more)

    return with_options


def of(project: str | None, tool: str | None = None, since: str = "", until: str = "") -> Selection:
    """From the text that those options would take."""
    return Selection(_spellings(project), tool, _start(since) if since else None, _end(until) if until else None, False)


def _spellings(project: str | None) -> frozenset[str]:
    if project is None:
        return frozenset()
    if _ON_WINDOWS.match(project) and os.name != "nt":  # as in an archive from another machine
        return frozenset([_folder(project)])
    path = os.path.expanduser(arguments.path(project, "--project"))
    return frozenset(map(_folder, (os.path.abspath(path), os.path.realpath(path))))


def _folder(path: str) -> str:
    """One spelling of it, which ends with a separator."""
    if not _ON_WINDOWS.match(path):
        return path.rstrip("/") + "/"
    path = ntpath.normcase(path).replace("\\\\?\\unc\\", "\\\\", 1).removeprefix("\\\\?\\")
    return ntpath.normpath(path).rstrip("\\") + "\\"


def _start(text: str) -> datetime:
    return _moment(text, timedelta(0))


def _end(text: str) -> datetime:
    return _moment(text, timedelta(days=1))


def _moment(text: str, into_a_day: timedelta) -> datetime:
    """A time with no zone is local."""
    with contextlib.suppress(ValueError, OverflowError, OSError, click.BadParameter):
        if text[-1:] in ("w", "d", "h", "m", "s"):
            return datetime.now(UTC) - options.duration(text)
        if len(text) == len("2026-03-02"):
            return (datetime.combine(date.fromisoformat(text), time()) + into_a_day).astimezone()
        return datetime.fromisoformat(text).astimezone()
    raise click.BadParameter(f"{text!r} is neither a time ago, such as 7d or 12h, nor a date, such as 2026-03-02.")
