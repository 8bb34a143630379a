"""What the imports of all formats share. Nothing here knows a particular tool."""
