"""Code as HTML, coloured by Pygments."""

import functools
from html import escape

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import get_all_lexers, get_lexer_by_name

# A lexer's time can grow with the square of its input, and that of a little-used one faster still.
_LONGEST, _LONGEST_LINE = 10_000, 500
_LANGUAGES = frozenset(
    {"bash", "c", "console", "cpp", "csharp", "css", "diff", "docker", "go", "html", "ini", "java", "javascript"}
    | {"json", "jsx", "kotlin", "lua", "make", "php", "powershell", "python", "ruby", "rust", "sql", "swift", "toml"}
    | {"tsx", "typescript", "xml", "yaml"}
)


def block(code: str, language: str = "") -> str:
    code = code.removesuffix("\n")
    is_small = len(code) <= _LONGEST and max(map(len, code.split("\n"))) <= _LONGEST_LINE
    if is_small and (name := _names().get(language)):
        return f"<pre><code>{highlight(code, _lexer(name), _formatter())}</code></pre>\n"
    return f"<pre><code>{escape(code, quote=False)}</code></pre>\n"


def styles() -> str:
    light, dark = (
        "\n".join(HtmlFormatter(style=style).get_token_style_defs("pre")) for style in ("default", "github-dark")
    )
    return (
        f"@media not (prefers-color-scheme: dark) {{\n{light}\n}}\n@media (prefers-color-scheme: dark) {{\n{dark}\n}}\n"
    )


@functools.cache
def _names() -> dict[str, str]:
    """Each language, by every name that it has."""
    known = (names for _, names, _, _ in get_all_lexers(plugins=False) if _LANGUAGES.intersection(names))
    return {name: names[0] for names in known for name in names} | {"yml": "yaml"}


@functools.cache
def _lexer(name: str) -> Lexer:
    return get_lexer_by_name(name, stripnl=False)


@functools.cache
def _formatter() -> HtmlFormatter:
    return HtmlFormatter(nowrap=True)
