"""Where pi keeps this user's sessions."""

import contextlib
import os

from sessiondb.transfer.importing.parsing import read_object
from sessiondb.transfer.report import BadInput


def sessions_folder() -> str:
    """In pi's own order: its variable, its settings, its default."""
    agent = os.path.expanduser(os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent")
    folder = os.environ.get("PI_CODING_AGENT_SESSION_DIR") or _in_settings(agent) or os.path.join(agent, "sessions")
    return os.path.abspath(os.path.expanduser(folder))


def _in_settings(agent: str) -> str | None:
    """Not a relative path, which is another folder in each project."""
    with contextlib.suppress(OSError, BadInput):
        folder = read_object(os.path.join(agent, "settings.json")).get("sessionDir")
        if isinstance(folder, str) and os.path.isabs(os.path.expanduser(folder)):
            return folder
    return None
