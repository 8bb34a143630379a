"""The tools whose sessions we read or keep. Each is a folder of `tools/`, which is imported when it is first needed."""

import functools
import importlib
import sys
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import NamedTuple

from sessiondb import arguments
from sessiondb.messages.calls import Meter
from sessiondb.messages.view import Stored, View

# As the label `tool` has them. A folder's name has _ for -. Of two that recognise something, the earlier counts.
NAMES = (
    "pi",
    "claude-code",
    "codex",
    "gemini-cli",
    "qwen-code",
    "copilot-cli",
    "opencode",
    "langgraph",
    "adk",
    "pydantic-ai",
    "openai-agents",
    "strands",
    "agent-framework",
    "chrome-agent",
    "dure",
    "lean-ctx",
)
PROTOCOLS = arguments.TOOL_PROTOCOLS


class State(NamedTuple):
    """The latest state of a session whose pages also hold earlier ones."""

    pages: list[str]
    conversation: str | None  # the one of those that has the messages
    numbers: dict[str, object]  # the values that are too small for a page


class Place(NamedTuple):
    """Where an entry or a page is."""

    protocol: int  # of its session
    kind: str = ""  # of an entry
    page: str = ""


class Layout:
    """How a tool keeps a session, as far as jobs on any session must know. This base keeps nothing special.

    A redaction asks every tool, and not only the session's: a label can be changed, and a wrong rewrite is for good.
    """

    protocols: Mapping[int, str] = {}  # each with what people call such a session
    first_keys: frozenset[str] = frozenset()  # with no protocol: a session's first entry has one of these
    message_pages: str | None = None  # how the names of pages begin that hold lists of messages
    echo: tuple[str, str] | None = None  # the type of record, and its field, that repeats the latest prompt's start
    cache: str | None = None  # a page that is derived from the entries

    def can_load(self, place: Place, old: object, new: object) -> bool:
        """Whether the tool can do with `new` in the place of `old`."""
        return True

    def why_not_append(self, protocol: int, branch: str, value: object) -> str | None:
        """If the tool could not read the session with that entry: why, and what to do instead."""
        return None

    def why_not_cut(self, protocol: int) -> str | None:
        """The same for a fork that has only one path of entries, and no pages."""
        return None

    def relabel(self, protocol: int, id: str, labels: Mapping[str, str]) -> dict[str, str | None]:
        """The changes to the labels of a session that gets that id, by a move or as a fork."""
        return {}

    def is_own_page(self, page: str) -> bool:
        """Whether the tool keeps that page for itself, so that search leaves it out."""
        return False

    def is_own_branch(self, branch: str) -> bool:
        """The same for a branch."""
        return False

    def is_name(self, page: str) -> bool:
        """Whether the tool finds a session by that page's value."""
        return False

    def is_generated(self, page: str) -> bool:
        """Whether its importer makes up such a name, to which a policy then does not apply."""
        return False

    def quotes_entries(self, cache: object) -> bool:
        """Whether that value of `cache` has a piece of their text, and so must go when they are redacted."""
        return False

    def group(self, protocol: int, scope: str) -> str | None:
        """If `keep_latest` is to count several scopes as one, what they have before their last slash."""
        return None

    def state(self, session: Stored) -> State | None:
        """None if every page is current."""
        return None


class Tool(NamedTuple):
    """All that is known of a program or a framework. Its folder's `__init__` has one, as `TOOL`."""

    name: str
    view: type[View] = View
    layout: Layout = Layout()
    has_importer: bool = True  # a module `importer`, whose `FORMAT` is a `Format` or a `DatabaseFormat`
    exports: tuple[str, ...] = ()  # the keys of `EXPORTERS` in its module `exporter`
    meter: type[Meter] = Meter

    def module(self, name: str) -> ModuleType:
        return importlib.import_module(f"{_package(self.name)}.{name}")


PLAIN = Tool("")  # of a session of no tool


@functools.cache
def named(name: str) -> Tool:
    return importlib.import_module(_package(name)).TOOL if name else PLAIN


def _package(name: str) -> str:
    return f"sessiondb.tools.{name.replace('-', '_')}"


@functools.cache
def every() -> tuple[Tool, ...]:
    return tuple(map(named, NAMES))


def importing() -> dict[str, Tool]:
    """By the name of the format."""
    return {tool.name: tool for tool in every() if tool.has_importer}


def exporting() -> dict[str, Tool]:
    """By the name of the format."""
    return {format: tool for tool in every() for format in tool.exports}


@functools.lru_cache
def of_protocol(protocol: int) -> Tool:
    """An adapter's own tool is imported already, and its first write should not wait for the others."""
    names = sorted(NAMES, key=lambda name: _package(name) not in sys.modules) if protocol in PROTOCOLS else ()
    return next((tool for tool in map(named, names) if protocol in tool.layout.protocols), PLAIN)


def choose(protocol: int, label: object, first: Iterable[tuple[object, str]]) -> Tool:
    """A session's tool. `first` has its first entries' values and kinds, and is read only if nothing else tells."""
    if (tool := of_protocol(protocol)) is not PLAIN:
        return tool
    if label in NAMES:
        return named(str(label))
    return next((tool for value, kind in first for tool in every() if tool.view.recognises(value, kind)), PLAIN)
