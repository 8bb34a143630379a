"""Other tools' sessions. To add a tool, write a module that defines a `Format` or a `DatabaseFormat`, and list it."""

from sessiondb.formats.tools import adk, chrome_agent, claude_code, codex, dure, langgraph, lean_ctx, openai_agents, pi

# By the name that users give. Detection tries them in this order.
FORMATS = {
    "pi": pi.FORMAT,
    "claude-code": claude_code.FORMAT,
    "codex": codex.FORMAT,
    "chrome-agent": chrome_agent.FORMAT,
    "dure": dure.FORMAT,
    "lean-ctx": lean_ctx.FORMAT,
}

# The formats of an export in which a session is more than one file.
LAYOUTS = {"claude-code": claude_code.LAYOUT}

# SQLite files. A folder is not searched for them.
DATABASES = {
    "langgraph": langgraph.FORMAT,
    "openai-agents": openai_agents.FORMAT,
    "adk": adk.FORMAT,
}
