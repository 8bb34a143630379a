"""Brings sessions in and out. The names here are public; the modules below are private.

`tools/` has a module for each other tool's format, `importing/` what all imports share, `dumps/` our own format, and
`recovery/` the reading of a damaged store.
"""

from sessiondb.formats.dumps.dumping import dump
from sessiondb.formats.dumps.restoring import restore
from sessiondb.formats.exporting import export_session
from sessiondb.formats.importing.files import import_files
from sessiondb.formats.recovery.rebuilding import Loss
from sessiondb.formats.recovery.recovering import RecoveryReport, recover
from sessiondb.formats.report import ImportReport, Problem
from sessiondb.formats.rules import StandingRule, drop_rule, standing_rules

__all__ = [
    "ImportReport",
    "Loss",
    "Problem",
    "RecoveryReport",
    "StandingRule",
    "drop_rule",
    "dump",
    "export_session",
    "import_files",
    "recover",
    "restore",
    "standing_rules",
]
