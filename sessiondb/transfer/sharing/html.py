"""Writes a conversation as one page that loads nothing and runs nothing."""

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from html import escape
from importlib import resources

from sessiondb.transfer.sharing import highlighting, prose
from sessiondb.transfer.sharing.outline import Outline, Piece

_MOST_STEPS, _MOST_CHARACTERS = 100, 1_000_000  # in one fold, which waits in memory for its summary
_MOST_NAMED = 4
# By their first bytes, whatever type a message claims. SVG is not among them: it is a document.
_IMAGES = {"png": rb"\x89PNG\r\n", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8[79]a", "webp": rb"(?s)RIFF....WEBP"}

_HEAD = """<!DOCTYPE html>
<html>
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta http-equiv="x-dns-prefetch-control" content="off">
<meta name="referrer" content="no-referrer">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>{style}</style>
</head>
<body>
<h1 dir="auto">{title}</h1>
<main>
"""


def document(outline: Outline, lost: Counter[str]) -> Iterator[str]:
    style = resources.files(__package__).joinpath("page.css").read_text("utf-8") + highlighting.styles()
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    # All text is escaped. This is the second guard: a browser would refuse whatever got past that.
    policy = f"default-src 'none'; img-src data:; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    yield _HEAD.format(policy=policy, title=escape(outline.title), style=style)
    end = ""  # of the turn
    for piece in _folded(outline.pieces()):
        if isinstance(piece, list):
            yield _fold(piece)
        elif piece.kind == "speaker":
            start = '<section class="user">' if piece.name == "User" else "<section>"
            yield f"{end}{start}\n<h2>{escape(piece.name)} <small>{piece.text}</small></h2>\n"
            end = "</section>\n"
        elif piece.kind == "prose":
            yield f'<div class="said" dir="auto">\n{_prose(piece.text)}</div>\n'
        elif piece.kind == "data":
            yield highlighting.block(piece.text, "json")
        else:
            yield _file_or_note(piece, lost)
    yield f"{end}</main>\n<footer>{outline.footer()}</footer>\n</body>\n</html>\n"


def _folded(pieces: Iterable[Piece]) -> Iterator[Piece | list[Piece]]:
    """With the calls and other steps that follow one another in lists."""
    steps, size = list[Piece](), 0
    for piece in pieces:
        is_step = piece.kind in ("call", "step")
        if steps and (not is_step or len(steps) == _MOST_STEPS or size > _MOST_CHARACTERS):
            yield steps
            steps, size = [], 0
        if is_step:
            steps.append(piece)
            size += len(piece.text)
        else:
            yield piece
    if steps:
        yield steps


def _fold(steps: list[Piece]) -> str:
    calls = [step for step in steps if step.kind == "call"]
    names = list(dict.fromkeys(step.name for step in calls or steps))
    summary = ", ".join(names[:_MOST_NAMED]) + (", …" if len(names) > _MOST_NAMED else "")
    if calls:
        summary = f"{len(calls)} tool call{'s' * (len(calls) > 1)}: {summary}"
    body = "".join(f'<p class="{step.kind}">{escape(step.name)}</p>\n{highlighting.block(step.text)}' for step in steps)
    return f"<details>\n<summary>{escape(summary)}</summary>\n{body}</details>\n"


def _prose(text: str) -> str:
    tokens = prose.parse(text)
    for token in tokens:
        if token.type in ("fence", "code_block"):
            token.type, token.content = "html_block", highlighting.block(token.content, prose.language(token))
        elif style := token.attrs.pop("style", None):  # of a table's cell. The page's policy forbids the attribute.
            token.attrs["class"] = str(style).removeprefix("text-align:")
    parser = prose.parser()
    return str(parser.renderer.render(tokens, parser.options, {}))


def _file_or_note(piece: Piece, lost: Counter[str]) -> str:
    if piece.kind == "file":
        if address := _image(piece.text):
            return f'<img alt="{escape(piece.name)}" src="{address}">\n'
        lost["files left out, as they are not stored or are no PNG, JPEG, GIF or WebP"] += 1
    return f'<p class="note">({escape(piece.name)})</p>\n'


def _image(encoded: str) -> str | None:
    """As a data URL."""
    try:
        content = base64.urlsafe_b64decode(encoded + "==")  # which takes either alphabet
    except ValueError:
        return None
    type = next((type for type, start in _IMAGES.items() if re.match(start, content)), None)
    return type and f"data:image/{type};base64,{base64.b64encode(content).decode()}"
