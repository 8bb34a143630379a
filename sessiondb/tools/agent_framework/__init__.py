"""Microsoft Agent Framework."""

from sessiondb.toolbox import Tool
from sessiondb.tools.agent_framework.layout import AgentFrameworkLayout
from sessiondb.tools.agent_framework.meter import AgentFrameworkMeter
from sessiondb.tools.agent_framework.view import AgentFrameworkView

TOOL = Tool(
    "agent-framework", AgentFrameworkView, AgentFrameworkLayout(), has_importer=False, meter=AgentFrameworkMeter
)
