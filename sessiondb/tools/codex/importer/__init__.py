"""Codex's rollouts. A thread is a session, and may span several files."""

from sessiondb.tools.codex.importer import home, reading, rollouts
from sessiondb.transfer.importing.job import Format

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
