"""Bringing sessions in and out. The names here are public; the modules below are private."""

from sessiondb.formats.dumping import dump
from sessiondb.formats.exporting import export_session
from sessiondb.formats.importing import import_files
from sessiondb.formats.report import ImportReport, Problem
from sessiondb.formats.restoring import restore

__all__ = ["ImportReport", "Problem", "dump", "export_session", "import_files", "restore"]
