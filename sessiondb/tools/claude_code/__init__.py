"""Claude Code, and the Claude Agent SDK, which keeps the same transcripts."""

from sessiondb.toolbox import Tool
from sessiondb.tools.claude_code.layout import ClaudeCodeLayout
from sessiondb.tools.claude_code.meter import ClaudeCodeMeter
from sessiondb.tools.claude_code.view import ClaudeCodeView

TOOL = Tool("claude-code", ClaudeCodeView, ClaudeCodeLayout(), exports=("claude-code",), meter=ClaudeCodeMeter)
