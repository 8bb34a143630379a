from sessiondb.toolbox import Tool

TOOL = Tool("agent-framework", has_importer=False)
