"""chrome-agent, whose sessions have no log."""

from sessiondb.toolbox import Tool

TOOL = Tool("chrome-agent")
