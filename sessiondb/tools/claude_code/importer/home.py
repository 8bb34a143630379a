"""Where Claude Code keeps this user's sessions."""

import os


def projects_folder() -> str:
    return os.path.abspath(os.path.expanduser(f"{os.environ.get('CLAUDE_CONFIG_DIR') or '~/.claude'}/projects"))
