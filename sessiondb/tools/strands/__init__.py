from sessiondb.toolbox import Tool

TOOL = Tool("strands", has_importer=False)
