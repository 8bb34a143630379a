"""For tests that compare the docs with the code."""

import re


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def own_members(cls):
    return [item for base in cls.__mro__ if base.__module__.startswith("sessiondb") for item in vars(base).items()]
