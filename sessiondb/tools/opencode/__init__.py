"""OpenCode, a coding agent that keeps its sessions in SQLite."""

from sessiondb.toolbox import Tool
from sessiondb.tools.opencode.meter import OpenCodeMeter
from sessiondb.tools.opencode.view import OpenCodeView

TOOL = Tool("opencode", OpenCodeView, meter=OpenCodeMeter)
