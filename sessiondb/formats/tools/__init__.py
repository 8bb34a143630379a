"""Other tools' session files. To add a tool, write a module that defines a `Format`, and list it here."""

from sessiondb.formats.tools import chrome_agent, dure, lean_ctx, pi

# By the name that users give. Detection tries them in this order.
FORMATS = {
    "pi": pi.FORMAT,
    "chrome-agent": chrome_agent.FORMAT,
    "dure": dure.FORMAT,
    "lean-ctx": lean_ctx.FORMAT,
}
