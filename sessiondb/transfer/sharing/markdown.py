"""Writes a conversation as Markdown that has no HTML.

What was said is in a quote and the rest in a fence, so no text can pass for another's. Prose is written anew from its
tokens, with everything else escaped, and so does not depend on how the reader's parser treats odd input.
"""

import re
from collections import Counter
from collections.abc import Iterator

from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode

from sessiondb.transfer.sharing import prose
from sessiondb.transfer.sharing.outline import Outline, Piece

_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|&(?=#|\w{1,40};)|[!#]\Z")
_STARTS_A_BLOCK = re.compile(r"^ *(?:[0-9]{1,9}(?=[.)](?: |$))|(?=[-+=#>:]|~~~))", re.MULTILINE)
_EMPHASIS = {"em": "*", "strong": "**", "s": "~~"}
_RULES = {"text-align:left": ":--", "text-align:center": ":-:", "text-align:right": "--:"}


def document(outline: Outline, lost: Counter[str]) -> Iterator[str]:
    yield f"# {_escaped(outline.title)}\n"
    for piece in outline.pieces():
        if piece.kind == "file":
            lost["images and other files left out"] += 1
        yield f"\n{_piece(piece)}\n"
    yield f"\n---\n\n{outline.footer()}\n"


def _piece(piece: Piece) -> str:
    name = _escaped(piece.name)
    match piece.kind:
        case "speaker":
            return f"## {name}" + (f"\n\n*{piece.text}*" if piece.text else "")
        case "prose":
            return _indented(_blocks(prose.parse(piece.text)), "> ", "> ")
        case "data":
            return _fenced(piece.text, "json")
        case "call":
            return f"**Call: {name}**\n\n{_fenced(piece.text)}"
        case "step":
            return f"**{name}**\n\n{_fenced(piece.text)}"
        case _:
            return f"*({name})*"


def _blocks(tokens: list[Token]) -> str:
    flat = [token.copy(children=None, meta={"inline": token.children}) for token in tokens]  # which may nest deeply
    return _joined(SyntaxTreeNode(flat))


def _joined(parent: SyntaxTreeNode) -> str:
    is_tight = any(child.hidden for child in parent.children)
    return ("\n" if is_tight else "\n\n").join(map(_block, parent.children))


def _block(node: SyntaxTreeNode) -> str:
    match node.type:
        case "paragraph":
            return _STARTS_A_BLOCK.sub(lambda start: start[0].lstrip() + "\\", _inline(node, "  \n").strip())
        case "heading":
            return f"{'#' * int(node.tag[1])} {_inline(node, ' ')}"
        case "blockquote":
            return _indented(_joined(node), "> ", "> ")
        case "bullet_list" | "ordered_list":
            marks = (f"{item.info}{item.markup} " for item in node.children)
            items = zip(node.children, marks, strict=True)
            return "\n".join(_indented(_joined(item), mark, " " * len(mark)) for item, mark in items)
        case "table":
            return _table(node)
        case "hr":
            return "___"
        case _:
            assert node.token is not None
            return _fenced(node.content.removesuffix("\n"), prose.language(node.token))


def _table(table: SyntaxTreeNode) -> str:
    head, *body = (row.children for part in table.children for row in part.children)
    rule = [_RULES.get(str(cell.attrs.get("style")), "---") for cell in head]
    names, *rows = ([_inline(cell, " ", in_table=True) for cell in row] for row in (head, *body))
    # The empty lines keep it apart from its neighbours in a tight list.
    return "\n" + "".join(f"| {' | '.join(row)} |\n" for row in (names, rule, *rows))


def _inline(node: SyntaxTreeNode, line_end: str, *, in_table: bool = False) -> str:
    written, address, is_in_url = [], "", False
    for token in node.children[0].meta["inline"] or ():
        if token.type == "text":
            written.append(_escaped(token.content))
            _, space, word = token.content.rpartition(" ")
            is_in_url = (is_in_url and not space) or "://" in word or "www." in word
        elif token.type == "code_inline":
            # A parser that finds bare URLs would take the opening backticks for a part of one.
            written.append(" " * is_in_url + _code(token.content.replace("|", "\\|") if in_table else token.content))
            is_in_url = False
        elif token.type == "link_open":
            address = re.sub(r"[()$]", lambda found: f"%{ord(found[0]):02X}", str(token.attrs["href"]))
            written.append("[")
        elif token.type == "link_close":
            written.append(f"]({address})")
        else:
            written.append(_EMPHASIS.get(token.tag, line_end))
    return "".join(written)


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text).replace("<", "&lt;")


def _code(text: str) -> str:
    ticks, space = _ticks(text, 1), " " * bool(text.strip() and {text[0], text[-1]} & {"`", " "})
    return f"{ticks}{space}{text}{space}{ticks}"


def _fenced(text: str, language: str = "") -> str:
    ticks = _ticks(text, 3)
    return f"{ticks}{language}\n{text}\n{ticks}"


def _ticks(text: str, fewest: int) -> str:
    """More backticks than the text has in a row."""
    return "`" * max(fewest, 1 + max((len(run[0]) for run in re.finditer("`+", text)), default=0))


def _indented(text: str, first: str, further: str) -> str:
    lines = text.strip("\n").split("\n")
    margins = [first, *[further] * (len(lines) - 1)]
    return "\n".join(margin + line if line else margin.rstrip() for margin, line in zip(margins, lines, strict=True))
