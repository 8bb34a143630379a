"""Gemini CLI, Google's coding agent."""

from sessiondb.toolbox import Tool
from sessiondb.tools.gemini_cli.meter import GeminiMeter
from sessiondb.tools.gemini_cli.view import GeminiView

TOOL = Tool("gemini-cli", GeminiView, meter=GeminiMeter)
