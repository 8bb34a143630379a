"""GitHub Copilot CLI."""

from sessiondb.toolbox import Tool
from sessiondb.tools.copilot_cli.meter import CopilotMeter
from sessiondb.tools.copilot_cli.view import CopilotView

TOOL = Tool("copilot-cli", CopilotView, meter=CopilotMeter)
