"""pi, the coding agent."""

from sessiondb.toolbox import Tool
from sessiondb.tools.pi.layout import PiLayout
from sessiondb.tools.pi.meter import PiMeter
from sessiondb.tools.pi.view import PiView

TOOL = Tool("pi", PiView, PiLayout(), exports=("pi", "pi-v4"), meter=PiMeter)
