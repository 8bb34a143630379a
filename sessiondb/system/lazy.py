"""Imports that are put off: many programs start a process for each command, and need few of our modules."""

import importlib


class LazyModule:
    """Stands for a module, and imports it on first use. `typing.get_type_hints` can resolve annotations through it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> object:
        return getattr(importlib.import_module(self._name), attribute)
