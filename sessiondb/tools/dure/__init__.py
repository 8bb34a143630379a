"""dure, whose sessions have no log."""

from sessiondb.toolbox import Tool

TOOL = Tool("dure")
