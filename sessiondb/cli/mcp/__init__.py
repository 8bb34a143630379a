"""`mcp`: lets an agent look things up in earlier sessions. Only `server` needs the extra."""
