"""What an agent may not see: secrets, and whatever `--policy` matches. Text is always hidden whole, and cut later."""

from sessiondb.core import titles, viewing
from sessiondb.core.labelling import TITLE
from sessiondb.engine import Transaction
from sessiondb.messages.text import uncoloured, unescaped
from sessiondb.policy.mask import WITHHELD, StrictMask
from sessiondb.rows import labels, sessions
from sessiondb.rows.entries import EntryRow
from sessiondb.search import contents
from sessiondb.search.contents import Contents, Text


class Screen(StrictMask):
    """The mask, for text as an agent is given it."""

    def text(self, text: str) -> str:
        """Without colour codes and JSON's escapes. Those may hide a match, so it is searched before and after."""
        shown: str = self.value(text)
        return shown if (plain := uncoloured(unescaped(shown))) == shown else self.value(plain)

    def line(self, text: str) -> str:
        return self.text(" ".join(self.text(text).split()))

    def hides(self, name: str) -> bool:
        return bool(self.value(name) != name)

    def title(self, tx: Transaction, session: int) -> str:
        """Its label, else its first prompt. A label that was cut from that prompt may end in the middle of a secret."""
        title = labels.of_session(tx, session).get(TITLE, "")
        prompt = viewing.start_of(tx, session).first_prompt() or ""
        if (lead := titles.lead_of(title, prompt)) is not None:
            if self.text(prompt) == WITHHELD:
                return WITHHELD
            title = titles.cut_again(title, prompt, self.value, lead) or title
        return self.line(title.strip() or prompt)


class Screened(Contents):
    """A session as an agent's search sees it."""

    def __init__(self, screen: Screen, tx: Transaction, session: int) -> None:
        row = sessions.with_key(tx, session)
        assert row is not None
        super().__init__(tx, row)
        self._screen = screen

    def seen(self, value: object) -> object:
        return self._screen.value(value)

    def of_entry(self, entry: EntryRow) -> Text:
        return self._hidden(super().of_entry(entry))

    def of_value(self, name: str) -> Text:
        text = super().of_value(name)
        if name == contents.TITLE:
            return text._replace(texts=[self._screen.title(self.tx, self.row.key)])
        if name.startswith(contents.LABEL):  # its key may tell that it is a secret
            shown = self._screen.value({(key := name.removeprefix(contents.LABEL)): text.texts[0]})
            text = text._replace(texts=[] if shown == WITHHELD else [shown[key]])
        return self._hidden(text)

    def _hidden(self, text: Text) -> Text:
        """A view decodes and unwraps, which may bring out another match."""
        return text._replace(texts=list(map(self._screen.text, text.texts)))
