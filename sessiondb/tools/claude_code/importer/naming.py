"""What a Claude Code transcript says about its session: its title and its directory."""

from collections.abc import Callable
from functools import partial

from sessiondb.core.labelling import DIRECTORY
from sessiondb.core.titles import cut_again, is_cut_from, last_prompt
from sessiondb.tools.claude_code.view import ClaudeCodeView
from sessiondb.transfer.importing.job import Job
from sessiondb.transfer.importing.titles import set_label, set_title
from sessiondb.transfer.importing.transcripts import Record
from sessiondb.transfer.landing.intake import Intake
from sessiondb.transfer.landing.matching import Given

# The types of line that name the session, each with its field. A later type counts only if there is no earlier.
_NAMING = {"custom-title": "customTitle", "ai-title": "aiTitle", "last-prompt": "lastPrompt", "summary": "summary"}
_FIRST_PROMPT = len(_NAMING)  # its rank


class Facts:
    """Show it each line. It is `is_partial` if those begin after the transcript's start."""

    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        self.is_partial = False
        self._directories: list[str] = []
        self._first_prompt: str | None = None
        self.prompt, self._is_prompt_erased = "", False  # the latest
        self._cut: tuple[str | None, str] = (None, "")  # the latest of the last prompts, and the prompt before it
        self._naming: dict[str, list[Record]] = {type: [] for type in _NAMING}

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
        if is_erased:
            return
        self._first_prompt, type = self._first_prompt or prompt, line.get("type")
        if isinstance(directory := line.get("relocatedCwd" if self._directories or self.is_partial else "cwd"), str):
            self._directories.append(directory)
        if isinstance(type, str) and type in _NAMING:
            self._naming[type].append(line)
            if (cut := last_prompt(line)) and (cut != self._cut[0] or is_cut_from(cut, self.prompt)):
                self._cut = cut, self.prompt

    def set_labels(self, job: Job, has_line: Callable[[str], bool]) -> None:
        # A summary is of the conversation that has its leaf, which is mostly in another file.
        self._naming["summary"] = [line for line in self._naming["summary"] if has_line(str(line.get("leafUuid")))]
        found = [
            (rank, line.get(field))
            for rank, (type, field) in enumerate(_NAMING.items())
            for line in reversed(self._naming[type])
        ]
        found.append((_FIRST_PROMPT, self._first_prompt))
        names = [(rank, name) for rank, name in found if isinstance(name, str) and name.strip()]
        before = self._intake.ledger.notes.get("title") if self.is_partial else None
        if names and (before is None or names[0][0] <= min(before, _FIRST_PROMPT - 1)):
            (self._intake.ledger.notes["title"], title), (cut, prompt) = names[0], self._cut
            whole = prompt if cut and title == cut != prompt and is_cut_from(cut, prompt) else ""
            set_title(job, self._intake, title, [name for _, name in names], whole)
        if self._directories:
            set_label(job, self._intake, DIRECTORY, self._directories[-1], self._directories)


def prompt_in(line: Record) -> str | None:
    return ClaudeCodeView.read(line).prompt if line.get("type") == "user" else None
