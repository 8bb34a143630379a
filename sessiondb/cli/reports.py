"""How the report of an import or a restore is told."""

from typing import TYPE_CHECKING

from sessiondb.cli import output, words

if TYPE_CHECKING:
    from sessiondb.formats import ImportReport


def tell_problems(report: "ImportReport") -> None:
    for problem in report.warnings:
        output.complain(f"warning: {problem}")
    for problem in report.errors:
        output.complain(f"error: {problem}")


def summary(report: "ImportReport") -> str:
    """To follow a verb."""
    updated = len(report.updated)
    done = words.count(len(report.imported) - updated, "session") + (f", updated {updated}" if updated else "")
    erased = f" ({len(report.erased)} that you deleted)" if report.erased else ""
    return (
        f"{done} and skipped {len(report.existing)}{erased}, "
        f"with {words.count(len(report.warnings), 'warning')} and {words.count(len(report.errors), 'error')}"
    )
