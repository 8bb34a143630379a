"""The sessions of Strands Agents."""

from sessiondb.toolbox import Tool
from sessiondb.tools.strands.layout import StrandsLayout
from sessiondb.tools.strands.meter import StrandsMeter
from sessiondb.tools.strands.view import StrandsView

TOOL = Tool("strands", StrandsView, StrandsLayout(), has_importer=False, meter=StrandsMeter)
