"""The OpenAI Agents SDK."""

from sessiondb.toolbox import Tool
from sessiondb.tools.openai_agents.layout import OpenAIAgentsLayout
from sessiondb.tools.openai_agents.view import OpenAIAgentsView

TOOL = Tool("openai-agents", OpenAIAgentsView, OpenAIAgentsLayout())
