"""Policy files: TOML with `secrets` and the tables [redact], [withhold] and [refuse]."""

import os
import stat
from typing import NamedTuple

from sessiondb.errors import InvalidInputError
from sessiondb.policy.rules import ACTIONS, Rule, parse_rules
from sessiondb.system.text import decode

_LARGEST = 1024 * 1024
# tomllib takes time and memory by the square of a dotted key's parts. A policy has no use for more than two.
_LONG_KEY = r"""(?m)(?:^|[\[{,])[ \t]*(?:(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*\.[ \t]*){32}"""


class PolicyFile(NamedTuple):
    """What one policy file says."""

    secrets: bool
    rules: list[Rule]


def read(path: str) -> bytes | None:
    """None if there is no such file. Always the content itself, since an edit may keep both size and time."""
    try:
        fd = os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0))
        try:
            if not stat.S_ISREG(os.fstat(fd).st_mode):
                raise _bad(path, "it is not a regular file")
            with open(fd, "rb", closefd=False) as file:
                content = file.read(_LARGEST + 1)
        finally:
            os.close(fd)
    except OSError as error:
        # A link to a file that is missing, perhaps on a disk that is not mounted, was meant to give rules.
        broken_link = any(os.path.islink(p) and not os.path.exists(p) for p in (path, os.path.dirname(path)))
        if isinstance(error, FileNotFoundError | NotADirectoryError) and not broken_link:
            return None
        raise _bad(path, f"it cannot be read ({error.strerror})") from None
    if len(content) > _LARGEST:
        raise _bad(path, "it is larger than 1 MiB")
    return content


def parse(path: str, content: bytes) -> PolicyFile:
    import tomllib

    import re2

    try:
        text = decode(content)
        if re2.search(_LONG_KEY, text):
            raise ValueError("a dotted key has more than 32 parts")
        table = tomllib.loads(text)
    except UnicodeDecodeError:
        cause = "it is not UTF-8 text"
    except (ValueError, RecursionError) as error:
        hint = "; put patterns in 'single quotes'" if "\\" in str(error) else ""
        cause = f"it is not valid TOML: {error}{hint}"
    else:
        try:
            return _interpret(table)
        except InvalidInputError as error:
            cause = str(error)
    raise _bad(path, cause)


def _interpret(table: dict[str, object]) -> PolicyFile:
    for key in table:
        if key not in ("secrets", *ACTIONS):
            raise InvalidInputError(f"unknown key {key!r:.80}; the keys are secrets, redact, withhold and refuse")
    secrets = table.get("secrets", False)
    if not isinstance(secrets, bool):
        raise InvalidInputError("secrets must be true or false")
    for action in ACTIONS:
        if isinstance(rules := table.get(action), dict) and isinstance(rules.get("secrets"), bool):
            raise InvalidInputError(f"secrets is inside [{action}]; move it above the first table")
    return PolicyFile(secrets, [rule for action in ACTIONS for rule in parse_rules(action, table.get(action, {}))])


def _bad(path: str, cause: str) -> InvalidInputError:
    return InvalidInputError(f"policy file {path!r}: {cause}")
