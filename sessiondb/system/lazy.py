"""Work that is put off until it is needed."""

import importlib
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class LazyModule:
    """Stands for a module, and imports it on first use. `typing.get_type_hints` can resolve annotations through it.

    Many programs start a process for each command, and need few of our modules.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> object:
        return getattr(importlib.import_module(self._name), attribute)


class cached_property(Generic[T]):
    """As that of `functools`, without the lock that it has on Python 3.11, which a forked child can inherit held."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value
