"""Drafts: sessions copied into memory, changed there, and saved by merging."""

from sessiondb.draft.autosave import Autosave
from sessiondb.draft.copies import DraftSession
from sessiondb.draft.draft import Draft
from sessiondb.draft.saving import Prepared

__all__ = ["Autosave", "Draft", "DraftSession", "Prepared"]
