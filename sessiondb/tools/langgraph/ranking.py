"""Ranks a store's items by a query, as search ranks sessions."""

import re
from collections.abc import Iterable

from sessiondb.messages.text import plainly, texts


def by_words(text: str, values: Iterable[object]) -> list[tuple[int, float]]:
    """The place and the score of each value that has any of the words, the best first.

    A query is mostly a user's message, of any length, in which a quotation mark or a star demands nothing.
    """
    from sessiondb.search import query, ranking

    asked = query.Query(re.sub('["*\u201c\u201d]', " ", text[: query.LONGEST]))
    return ranking.of_texts(asked, (texts(plainly(value)) for value in values))
