"""Parses what was said as Markdown, into tokens that have no HTML, no image and no link but to the web or to mail."""

import functools
import re

from markdown_it import MarkdownIt
from markdown_it.token import Token

from sessiondb.transfer.sharing.outline import visible

_LONGEST = 50_000  # characters. Some of the parser's work is quadratic, and its tokens are large.
_DEEPEST = 20  # the parser drops what is nested deeper
_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)
_CELL_END = re.compile(r"(?<!\\)\|")


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        """Any other stays as it was typed."""
        return _LINK.match(url) is not None

    def normalizeLinkText(self, link: str) -> str:
        """Decoded, it could have any character."""
        return link


@functools.cache
def parser(*, tables: bool = True) -> MarkdownIt:
    """References' definitions and entities stay text: the one would vanish, and the other get past the mask."""
    made = _Parser("commonmark", {"html": False, "breaks": True, "xhtmlOut": False, "maxNesting": _DEEPEST})
    return made.enable(["strikethrough", *["table"] * tables]).disable(["reference", "entity"])


def parse(text: str) -> list[Token]:
    """A text that would take long to parse, or lose some of its words, is one block of code."""
    if len(text) > _LONGEST:
        return _as_code(text)
    lines = text.split("\n")
    # Short rows are filled up, so a small text could make a huge table.
    tokens = parser(tables=max(line.count("|") for line in lines) * len(lines) <= 4 * len(text)).parse(text)
    if _drops_cells(tokens, lines):
        tokens = parser(tables=False).parse(text)
    if any(token.level >= _DEEPEST - 1 for token in tokens):
        return _as_code(text)
    for token in tokens:
        if token.type in ("heading_open", "heading_close"):  # the first two levels are the title's and the speakers'
            token.tag = f"h{min(int(token.tag[1]) + 2, 6)}"
        if token.children:
            token.children = _without_images(token.children)
    return tokens


def language(block: Token) -> str:
    """Of a block of code, or ""."""
    found = re.match(r"\s*([\w+#-]{1,30})", block.info, re.ASCII)
    return found[1].lower() if found else ""


def _as_code(text: str) -> list[Token]:
    return [Token("fence", "code", 0, content=text + "\n", block=True)]


def _drops_cells(tokens: list[Token], lines: list[str]) -> bool:
    """Whether a row is longer than its table's head, as when its code has a `|`."""
    columns = 0
    for token in tokens:
        columns = 0 if token.type == "table_open" else columns + (token.type == "th_open")
        if token.type == "tr_open" and token.map and columns:
            row = lines[token.map[0]].lstrip("> \t").rstrip().removeprefix("|").removesuffix("|")
            if len(_CELL_END.split(row)) > columns:
                return True
    return False


def _without_images(inline: list[Token]) -> list[Token]:
    """An image becomes a link to it, and a link's title follows as text. Links do not nest."""
    found: list[Token] = []
    titles: list[str] = []  # of the links that are open
    for token in inline:
        if token.type == "image":
            link = Token("link_open", "a", 1, attrs={"href": token.attrs["src"], "title": token.attrs.get("title", "")})
            steps = [link, _text(f"image: {token.content}" if token.content else "image"), Token("link_close", "a", -1)]
        else:
            steps = [token]
        for step in steps:
            if step.type == "link_open":
                titles.append(str(step.attrs.pop("title", "")))
            if step.tag != "a" or len(titles) == 1:
                found.append(step)
            if step.type == "link_close" and (title := titles.pop()):
                found.append(_text(f" ({title})"))
    return found


def _text(text: str) -> Token:
    return Token("text", "", 0, content=" ".join(visible(text).split("\n")))
