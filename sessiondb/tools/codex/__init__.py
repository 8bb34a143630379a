"""Codex, OpenAI's coding agent."""

from sessiondb.toolbox import Tool
from sessiondb.tools.codex.meter import CodexMeter
from sessiondb.tools.codex.view import CodexView

TOOL = Tool("codex", CodexView, meter=CodexMeter)
