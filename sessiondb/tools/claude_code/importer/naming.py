"""What a Claude Code transcript says about its session: its directory, its latest prompt and its summary."""

import contextlib
import os
import re
from functools import partial
from itertools import takewhile

from sessiondb.core.labelling import DIRECTORY
from sessiondb.core.ledger import mark
from sessiondb.core.titles import cut_again, is_cut_from, last_prompt
from sessiondb.tools.claude_code.view import ClaudeCodeView
from sessiondb.transfer.importing.job import Job
from sessiondb.transfer.importing.titles import set_label
from sessiondb.transfer.importing.transcripts import UUID, Record, first_records
from sessiondb.transfer.landing.intake import Intake
from sessiondb.transfer.landing.matching import Given

_TRANSCRIPT = re.compile(rf"{UUID}\.jsonl")


class Facts:
    """Show it each line. It is `is_partial` if those begin after the transcript's start."""

    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        self.is_partial = False
        self._directories: list[str] = []
        self.prompt, self._is_prompt_erased = "", False  # the latest

    def guarded(self, given: Given) -> Given:
        """Claude Code repeats the start of the latest prompt, in which no rule finds a secret that is cut in two."""
        if not ((cut := last_prompt(given.data)) and is_cut_from(cut, self.prompt)):
            return given
        if self._is_prompt_erased:
            return given._replace(is_echo=True)
        admit = partial(self._intake.allowed_text, "lastPrompt")
        mended = self._intake.has_rules and cut != self.prompt and cut_again(cut, self.prompt, admit)
        return given._replace(instead=given.data | {"lastPrompt": mended}) if mended else given

    def note(self, line: Record, prompt: str | None, *, is_erased: bool) -> None:
        """`prompt` is what `prompt_in` found."""
        if prompt:
            self.prompt, self._is_prompt_erased = prompt, is_erased
        field = "relocatedCwd" if self._directories or self.is_partial else "cwd"
        if not is_erased and isinstance(directory := line.get(field), str):
            self._directories.append(directory)

    def set_directory(self, job: Job) -> None:
        if self._directories:
            set_label(job, self._intake, DIRECTORY, self._directories[-1], self._directories)


def summaries_in(project: str) -> dict[int, tuple[str, str]]:
    """Each with its file's name, by the mark of its conversation's last line. They begin some later session's file."""
    found: dict[int, tuple[str, str]] = {}
    for name in sorted(filter(_TRANSCRIPT.fullmatch, os.listdir(project or os.curdir))):
        with contextlib.suppress(OSError, ValueError):  # it is reported in its own turn
            view, records = ClaudeCodeView(), first_records(os.path.join(project, name))
            for record in takewhile(lambda record: record.get("type") == "summary", records):
                view.see(record)
            found |= {mark(leaf): (summary, name) for leaf, summary in view.summaries.items()}
    return found


def prompt_in(line: Record) -> str | None:
    return ClaudeCodeView.read(line).prompt if line.get("type") == "user" else None
