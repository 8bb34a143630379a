"""Names that are imported on first use: many programs start a process for each command, and need none of them.

An annotation that goes through this module can still be resolved, as by `typing.get_type_hints`.
"""

from typing import TYPE_CHECKING

__all__ = ["DEFAULT_KEEP", "Autosave", "Draft", "DraftSession", "Path", "Policy", "Prepared", "ProjectPolicy"]

if TYPE_CHECKING:
    from pathlib import Path

    from sessiondb.draft import Autosave, Draft, DraftSession, Prepared
    from sessiondb.policy import DEFAULT_KEEP, Policy, ProjectPolicy
else:
    _HOMES = {
        "Path": "pathlib",
        **dict.fromkeys(("Autosave", "Draft", "DraftSession", "Prepared"), "sessiondb.draft"),
        **dict.fromkeys(("DEFAULT_KEEP", "Policy", "ProjectPolicy"), "sessiondb.policy"),
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        import importlib

        return globals().setdefault(name, getattr(importlib.import_module(_HOMES[name]), name))
