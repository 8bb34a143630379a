"""`Overview`: what a transcript's lines tell of their session, as its tool's view reads them."""

from collections import Counter
from collections.abc import Iterator

from sessiondb.core.labelling import ASIDE, TITLE
from sessiondb.core.titles import as_title
from sessiondb.messages.parts import Title
from sessiondb.messages.view import EMPTY, View
from sessiondb.transfer.importing.job import Job
from sessiondb.transfer.importing.titles import set_label, set_title
from sessiondb.transfer.landing.intake import Intake


class Overview:
    """Gives a session its labels `title` and `aside`. Take a view for each branch, and show it the lines that stay."""

    def __init__(self, job: Job, intake: Intake) -> None:
        self._job, self._intake = job, intake
        self._views: list[View] = []
        self._titles = View()
        self._is_whole = True  # it has seen all that the session has
        self._has_conversation = False
        # Where nothing recorded whether an import or a person gave the title: the texts that an import may have taken.
        self._earlier: list[object] = []
        self._seeks_origin = intake.is_first and TITLE in intake.stored.labels

    def add(self, view: View) -> None:
        self._views.append(view)

    def see(self, view: View, record: object, kind: str = "message") -> bool:
        """Returns whether it is part of the conversation."""
        if self._has_conversation and view.is_routine(record, kind):
            return True
        said = view.see(record, kind)
        self._has_conversation |= view.has_conversation
        if self._seeks_origin and said.title:
            self.may_have_been(said.title.text)
        elif self._seeks_origin and said.role == "user":
            texts = list(_texts(record))
            self.may_have_been(said.text, "\n".join(texts), *texts)
        return not said.is_aside

    def miss(self) -> None:
        """Some lines are not shown, as they are erased or were read before."""
        self._is_whole = False

    def keep_title(self) -> None:
        """The lines that gave the title are not shown, so only a better one replaces it. Call it before `offer`."""
        if (rank := self._intake.ledger.notes.get("title")) is not None:
            self._titles.title = Title(rank, "")

    def offer(self, title: Title | None) -> None:
        if title:
            self._titles.offer(title)
            self.may_have_been(title.text)

    def may_have_been(self, *titles: object) -> None:
        if self._seeks_origin:
            self._earlier += map(as_title, titles)

    def set_labels(self) -> None:
        job, intake = self._job, self._intake
        if (title := self._titles.title) and title.text:
            intake.ledger.notes["title"] = title.rank
            set_title(job, intake, title.text, self._earlier)
        job.unknown = sum((view.unknown for view in self._views), Counter())
        if reason := next((view.aside for view in self._views if view.aside not in (None, EMPTY)), None):
            set_label(job, intake, ASIDE, reason, [EMPTY])
        elif self._has_conversation:
            intake.remove_label(ASIDE, EMPTY)
        elif self._is_whole and not (intake.stored.row and intake.lines.is_behind()):
            set_label(job, intake, ASIDE, EMPTY)


def _texts(value: object) -> Iterator[str]:
    """Those of a message as they were written, with the tool's wrappers."""
    pending = [value]
    for each in pending:
        if isinstance(each, str):
            yield each
        elif isinstance(each, list):
            pending += each
        elif isinstance(each, dict):
            pending += (each[key] for key in ("payload", "item", "message", "content", "text") if key in each)
