"""Clean-up that Ctrl-C cannot skip.

A KeyboardInterrupt can land inside a `finally`, or on entry to `__exit__`. A gate left locked that way would stop every
writer, and a transaction left open would swallow the writes of the handler. So clean-ups here are written to be
called twice, and are.
"""

import functools
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

T = TypeVar("T")


def guarded(work: Callable[[], T], clean_up: Callable[[], object]) -> T:
    try:
        try:
            return work()
        finally:
            clean_up()
    except BaseException:
        clean_up()
        raise


class _WatchedExit:
    """Gives `with` an `__exit__` that nothing else refers to. If it is dropped unfinished, the section is ended."""

    def __get__(self, section: "Section[Any] | None", _: type) -> Callable[..., None]:
        if section is None:
            return Section._exit
        exit = functools.partial(section._exit)
        if not section._open:
            section._watch = weakref.ref(exit, lambda _: section._close())
        return exit


class Section(Generic[T]):
    """A context manager for one use: `begin`, the block, `commit` unless that raised, and always `end`."""

    def __init__(
        self, begin: Callable[[], T], end: Callable[[], object], commit: Callable[[], object] | None = None
    ) -> None:
        self._begin, self._end, self._commit = begin, end, commit
        self._open = False
        self._watch: object = None

    def __enter__(self) -> T:
        try:
            self._open = True
            return self._begin()
        except BaseException:
            self._close()
            raise

    def _exit(self, failure: object, *_: object) -> None:
        try:
            if failure is None and self._commit:
                self._commit()
        finally:
            self._close()

    def _close(self) -> None:
        if self._open:
            self._end()
        self._open, self._watch = False, None

    if TYPE_CHECKING:

        def __exit__(self, *_: object) -> None: ...

    else:
        __exit__ = _WatchedExit()
