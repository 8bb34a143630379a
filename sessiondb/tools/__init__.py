"""A folder for each tool, which `toolbox` imports by name. None imports another."""
