"""`prune`, once or at intervals."""

import signal
import sys
import time
from collections.abc import Callable, Iterator
from datetime import timedelta

import click

from sessiondb import BusyError, PruneReport
from sessiondb.cli import options, output, stores, words

_WATCH_TIMEOUT = 2.0  # short, because Ctrl-C waits for the pass, and the next one can try again
_LONGEST_SLEEP = 0.2  # a signal whose handler returns does not end a sleep
_SPARED = {
    "archived": "archived transcripts, which only a prune with --label tool removes",
    "claimed": "claimed",
    "damaged": "damaged; run `sessiondb check`",
    "latest": "the newest of a scope or an ADK app; --keep-latest 0 would spare none",
    "owned": "the owner may be alive",
    "pinned": "pinned",
}


@click.command()
@options.any_scope
@options.label_filter
@click.option(
    "--older-than",
    type=options.duration,
    metavar="AGE",
    help="Also remove sessions that have been idle this long, such as 30d or 12h.",
)
@click.option(
    "--max-size",
    type=options.size,
    metavar="SIZE",
    help="Also remove the longest idle sessions until the stored values fit in this, such as 2GB or 500MiB.",
)
@click.option(
    "--keep-latest",
    type=click.IntRange(min=0),
    default=1,
    metavar="N",
    help="With --older-than or --max-size, spare this many of the newest of each scope or ADK app. Default: 1.",
)
@click.option("--scrub", is_flag=True, help="Clear deleted content even from a file so large that writers will wait.")
@click.option("--dry-run", is_flag=True, help="Say what would go, and change nothing.")
@click.option("--watch", type=options.interval, metavar="SECONDS", help="Prune at this interval until stopped.")
@options.as_json
def prune(
    scope: str | None,
    labels: tuple[str, ...],
    older_than: timedelta | None,
    max_size: int | None,
    keep_latest: int,
    scrub: bool,
    dry_run: bool,
    watch: float | None,
    as_json: bool,
) -> None:
    """Remove what is dead, and entries that no session sees.

    A session or a claim is dead when its process is. What cannot be proved dead is UNKNOWN, and is kept. No
    session that has an owner, a claim or the label `pinned` is removed for its age or for room.
    """
    if labels and older_than is None and max_size is None:
        raise click.UsageError("--label narrows --older-than and --max-size; give one of those too.")
    wanted = options.wanted_labels(labels)
    connect = stores.to_read if dry_run else stores.to_change

    def one_pass() -> PruneReport:
        with connect(timeout=_WATCH_TIMEOUT if watch else stores.TIMEOUT) as db:
            return db.prune(
                scope=scope,
                labels=wanted,
                older_than=older_than,
                max_bytes=max_size,
                keep_latest=keep_latest,
                dry_run=dry_run,
                scrub=scrub,
            )

    for report in _watch(one_pass, watch) if watch else [one_pass()]:
        if as_json:
            output.say_json(report._asdict(), one_line=bool(watch))
        else:
            say_report(report, dry_run=dry_run, scrub=scrub)
        sys.stdout.flush()


def _watch(one_pass: Callable[[], PruneReport], interval: float) -> Iterator[PruneReport]:
    """Prunes at intervals. Yields the first report, and then those that say something new."""
    last = None
    for _ in _ticks(interval):
        try:
            report = one_pass()
        except BusyError as error:
            output.complain(f"this pass is put off until the next: {error}")
            continue
        if report.sessions or report.claims or report.entries or report.directories or _kept(report) != last:
            yield report
        last = _kept(report)


def _kept(report: PruneReport) -> object:
    return report.unknown_sessions, report.unknown_claims, report.scrubbed, report.excess_bytes > 0, report.spared


def _ticks(interval: float) -> Iterator[None]:
    """Yields at intervals until Ctrl-C or SIGTERM, which let a pass finish so that what it removed is reported."""
    stopping = False

    def stop(*_: object) -> None:
        nonlocal stopping
        stopping = True
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a second Ctrl-C does not wait

    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)
    while not stopping:
        yield
        due = time.monotonic() + interval
        while not stopping and (left := due - time.monotonic()) > 0:
            time.sleep(min(left, _LONGEST_SLEEP))


def say_report(report: PruneReport, *, dry_run: bool, scrub: bool) -> None:
    removed, kept = ("Would remove", "Would keep") if dry_run else ("Removed", "Kept")
    for kind, names in (("session", report.sessions), ("claim", report.claims)):
        for name in names:
            output.say(f"{removed} {kind} {words.name(*name)}")
    for kind, role, names in (
        ("session", "owner", report.unknown_sessions),
        ("claim", "holder", report.unknown_claims),
    ):
        for name in names:
            output.say(f"{kept} {kind} {words.name(*name)}: its {role} is UNKNOWN")
    counts = [words.count(len(report.sessions), "session"), words.count(len(report.claims), "claim")]
    if report.entries:
        counts.append(words.count(report.entries, "entry", "entries"))
    if report.directories:
        counts.append(words.count(report.directories, "directory", "directories"))
    output.say(f"{removed} {', '.join(counts[:-1])} and {counts[-1]}.")
    for reason, count in report.spared.items():
        output.say(f"{kept} {words.count(count, 'idle session')}: {_SPARED[reason]}.")
    if report.excess_bytes:
        output.say(f"Still {words.size(report.excess_bytes)} over --max-size: the rest is spared.")
    if report.scrubbed:
        output.say("Scrubbed: no deleted content remains in the store.")
    elif stores.server_url() and not dry_run:
        output.say("Not scrubbed: deleted content may remain in the server's files, log and replicas.")
    elif not dry_run:
        way_out = "prune again when the store is idle" + ("" if scrub else ", with --scrub if it is large")
        output.say(f"Not scrubbed: deleted content may remain in the store; {way_out}.")
