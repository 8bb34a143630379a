"""lean-ctx, whose sessions have no log."""

from sessiondb.toolbox import Tool

TOOL = Tool("lean-ctx")
