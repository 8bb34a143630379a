"""LangGraph: its threads, and the namespaces of its store."""

from sessiondb.toolbox import Tool
from sessiondb.tools.langgraph.layout import LangGraphLayout
from sessiondb.tools.langgraph.meter import LangGraphMeter
from sessiondb.tools.langgraph.view import LangGraphView

TOOL = Tool("langgraph", LangGraphView, LangGraphLayout(), meter=LangGraphMeter)
