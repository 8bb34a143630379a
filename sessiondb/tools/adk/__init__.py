"""Google's Agent Development Kit."""

from sessiondb.toolbox import Tool
from sessiondb.tools.adk.layout import AdkLayout
from sessiondb.tools.adk.meter import AdkMeter
from sessiondb.tools.adk.view import AdkView

TOOL = Tool("adk", AdkView, AdkLayout(), meter=AdkMeter)
