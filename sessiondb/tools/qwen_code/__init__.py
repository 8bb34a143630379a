"""Qwen Code, Alibaba's coding agent."""

from sessiondb.toolbox import Tool
from sessiondb.tools.qwen_code.meter import QwenMeter
from sessiondb.tools.qwen_code.view import QwenView

TOOL = Tool("qwen-code", QwenView, meter=QwenMeter)
