"""`with` blocks and locks that Ctrl-C cannot leave half done.

A KeyboardInterrupt can be raised inside a `finally`, or on entry to `__exit__`. A gate left locked that way would stop
every writer, and a transaction left open would swallow the writes of the code that handles the interrupt.
"""

import contextlib
import functools
import operator
import threading
import weakref
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeAlias, TypeVar

T = TypeVar("T")
P = ParamSpec("P")

Steps: TypeAlias = Generator[T, None, None]

_as_manager = contextlib.contextmanager(lambda steps: steps)


class _WatchedExit:
    """Gives `with` an `__exit__` that nothing else refers to, and closes the block when that is dropped.

    So the block ends even if an interrupt keeps `__exit__` from running.
    """

    def __get__(self, block: "Block[Any] | None", _: type) -> Callable[..., None]:
        if block is None:
            return Block._exit
        exit = functools.partial(block._exit)
        if block._steps is None:  # else it was entered by hand
            block._watch = weakref.ref(exit, lambda _: block._close())
        return exit


class Block(Generic[T]):
    """What a function decorated with `contextmanager` returns."""

    def __init__(self, start: Callable[[], Steps[T]]) -> None:
        self._start = start
        self._steps: Steps[T] | None = None
        self._watch: object = None

    def __enter__(self) -> T:
        try:
            self._steps = self._start()
            return next(self._steps)
        except BaseException:
            self._close()
            raise

    def _exit(self, failure: Any, *details: Any) -> None:
        try:
            if self._steps and failure:
                _as_manager(self._steps).__exit__(failure, *details)  # raises it at the `yield`
            elif self._steps:
                next(self._steps, None)
        finally:
            self._close()

    def _close(self) -> None:
        if self._steps:
            self._steps.close()
        self._steps = self._watch = None

    if TYPE_CHECKING:

        def __exit__(self, *_: object) -> None: ...

    else:
        __exit__ = _WatchedExit()


def contextmanager(function: Callable[P, Steps[T]]) -> Callable[P, Block[T]]:
    """As `contextlib.contextmanager`, but the generator is closed at once wherever an interrupt comes.

    It cannot suppress an exception.
    """

    @functools.wraps(function)
    def block(*args: P.args, **kwargs: P.kwargs) -> Block[T]:
        return Block(functools.partial(function, *args, **kwargs))

    return block


@contextmanager
def always(clean_up: Callable[[], object]) -> Steps[None]:
    """As `finally`, but `clean_up` is called again if it was interrupted. So it must be safe to call twice."""
    try:
        try:
            yield
        finally:
            clean_up()
    except BaseException:
        clean_up()
        raise


class Mutex:
    """A reentrant lock, for use in place of those of `threading`.

    On Python 3.14, `with` runs signal handlers just after a built-in `__enter__`, and skips `__exit__` if one raises.
    On every version they can run at the start of an `__exit__` written in Python. So this class has an `__enter__` in
    Python and the lock's own `__exit__`.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()  # noqa: TID251
        self.acquire, self.release = self._lock.acquire, self._lock.release

    def __enter__(self) -> None:
        try:
            self.acquire()
        except BaseException:
            with contextlib.suppress(RuntimeError):  # it was interrupted while it waited
                self.release()
            raise

    if TYPE_CHECKING:

        def __exit__(self, *_: object) -> None: ...

    else:
        __exit__ = property(operator.attrgetter("_lock.__exit__"))
