"""pydantic-ai's conversations."""

from sessiondb.toolbox import Tool
from sessiondb.tools.pydantic_ai.layout import PydanticAILayout
from sessiondb.tools.pydantic_ai.meter import PydanticAIMeter
from sessiondb.tools.pydantic_ai.view import PydanticAIView

TOOL = Tool("pydantic-ai", PydanticAIView, PydanticAILayout(), has_importer=False, meter=PydanticAIMeter)
