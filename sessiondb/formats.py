"""Brings sessions in and out. The code is in `transfer/`, and in each tool's `importer` and `exporter`."""

from sessiondb.transfer.dumps.dumping import dump
from sessiondb.transfer.dumps.restoring import restore
from sessiondb.transfer.exporting import export_session
from sessiondb.transfer.files import import_files
from sessiondb.transfer.recovery.rebuilding import Loss
from sessiondb.transfer.recovery.recovering import RecoveryReport, recover
from sessiondb.transfer.report import ImportReport, Problem
from sessiondb.transfer.rules import StandingRule, drop_rule, standing_rules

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
