"""What an agent may not see: secrets, and whatever `--policy` matches. Text is always hidden whole, and cut later."""

import re
from typing import Any

from sessiondb import Policy, RefusedError
from sessiondb.core import titles, viewing
from sessiondb.core.labelling import TITLE
from sessiondb.engine import Transaction
from sessiondb.messages.text import uncoloured, unescaped
from sessiondb.policy.policies import InForce
from sessiondb.policy.review import Review
from sessiondb.policy.rules import REDACT, Rules
from sessiondb.policy.secrets import SECRET_RULES
from sessiondb.rows import labels, sessions
from sessiondb.rows.entries import EntryRow
from sessiondb.search import contents
from sessiondb.search.contents import Contents, Text

WITHHELD = "[WITHHELD]"

_LONGEST_LEAD = 32  # of the words that a title may have ahead of the prompt, such as "Fork of"


class Screen:
    """The built-in secret patterns and a policy's rules. Unlike a write, it spares no signed field."""

    def __init__(self, policy: Policy | None) -> None:
        own = policy._in_force("").rules.rules if policy else []
        self._policy = InForce(Rules([*own, *SECRET_RULES]), frozenset(), None)

    def value(self, value: Any) -> Any:
        """Redacted; or `WITHHELD`, if that is not enough for some rule, or if it cannot be searched."""
        try:
            shown, decisions = Review(self._policy).value(value, "")
        except (RefusedError, RecursionError):
            return WITHHELD
        return shown if all(decision.action == REDACT for decision in decisions) else WITHHELD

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
        for word in re.finditer(r"\S+", title[:_LONGEST_LEAD]):
            if titles.is_cut_from(title[word.start() :], prompt):
                if self.text(prompt) == WITHHELD:
                    return WITHHELD
                return self.line(titles.cut_again(title, prompt, self.value, word.start()) or title)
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
