"""Brings sessions in and out. The names here are public; the modules below are private.

`tools/` has a module for each other tool's format, `importing/` what all imports share, and `dumps/` our own format.
"""

from sessiondb.formats.dumps.dumping import dump
from sessiondb.formats.dumps.restoring import restore
from sessiondb.formats.exporting import export_session
from sessiondb.formats.importing.files import import_files
from sessiondb.formats.report import ImportReport, Problem

__all__ = ["ImportReport", "Problem", "dump", "export_session", "import_files", "restore"]
