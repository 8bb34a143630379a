"""Digests and numbers as parts of names, which a policy refuses if any rule matches them.

They are pairs of a letter and a digit, such as `k3w8.r1x5`: no word, number or hex. This is part of the stored formats.
"""

import hashlib
import json
import re

HASHED_NAME = re.compile(r"(?:[g-z][0-9]){2}(?:\.(?:[g-z][0-9]){2}){4}")

_PAIRS = [letter + digit for letter in "ghijklmnopqrstuvwxyz" for digit in "0123456789"]
_BASE = len(_PAIRS)


def hashed_name(*texts: str) -> str:
    """76 bits of a digest, such as `k3w8.r1x5.g0t2.z7h4.m9p6`."""
    number = int.from_bytes(hashlib.sha256(json.dumps(texts).encode()).digest())
    groups = []
    for _ in range(5):  # the least significant first
        number, group = divmod(number, _BASE * _BASE)
        groups.append(_PAIRS[group % _BASE] + _PAIRS[group // _BASE])
    return ".".join(groups)


def number_name(number: int) -> str:
    """For a number below 2**61. The names sort as the numbers do."""
    pairs = [_PAIRS[number // _BASE**place % _BASE] for place in reversed(range(8))]
    return ".".join(first + second for first, second in zip(pairs[::2], pairs[1::2], strict=True))


def named_number(name: str) -> int:
    """The inverse of `number_name`."""
    number = 0
    for letter, digit in re.findall("([g-z])([0-9])", name):
        number = number * _BASE + (ord(letter) - ord("g")) * 10 + int(digit)
    return number
