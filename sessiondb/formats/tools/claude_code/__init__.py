"""Claude Code's transcripts, which land where the Claude integration keeps the same session."""

from sessiondb.formats.beside import Layout
from sessiondb.formats.importing.job import Format
from sessiondb.formats.tools.claude_code import home, reading, recognising, writing
from sessiondb.formats.tools.transcripts import UUID

FORMAT = Format(
    ".jsonl",
    UUID,
    recognising.is_line,
    reading.load,
    late_header=True,
    homes=lambda: [home.projects_folder()],
    other_logs=["history.jsonl", "journal.jsonl"],
    other_folders=lambda names: ["tool-results"],  # large outputs, which may be named .json and be anything
    exporters={"claude-code": writing.export},
)

LAYOUT = Layout("Claude Code", writing.usual_path, writing.parts)
