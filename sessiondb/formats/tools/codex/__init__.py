"""Codex's rollouts. A thread is a session, and may span several files."""

from sessiondb.formats.importing.job import Format
from sessiondb.formats.tools.codex import home, reading, rollouts

FORMAT = Format(
    ".jsonl",
    home.ROLLOUT_STEM,
    rollouts.is_header,
    reading.load,
    late_header=True,
    other_names=r".*\.jsonl\.zst",
    homes=home.shelves,
    other_logs=["history.jsonl", "session_index.jsonl"],
)
