"""Claude Code's transcripts, which land where the Claude integration keeps the same session."""

from sessiondb.tools.claude_code.importer import files, reading, recognising
from sessiondb.transfer.importing.job import Format
from sessiondb.transfer.importing.transcripts import UUID

FORMAT = Format(
    ".jsonl",
    UUID,
    recognising.is_line,
    reading.load,
    late_header=True,
    homes=lambda: [files.projects_folder()],
    other_logs=["history.jsonl", "journal.jsonl"],
    other_folders=lambda names: ["tool-results"],  # large outputs, which may be named .json and be anything
)
