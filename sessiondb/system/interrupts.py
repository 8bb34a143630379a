"""Clean-ups, `with` blocks and locks that Ctrl-C cannot leave half done.

A KeyboardInterrupt can be raised inside a `finally`, or on entry to `__exit__`. A gate left locked that way would stop
every writer, and a transaction left open would swallow the writes of the code that handles the interrupt.
"""

import contextlib
import functools
import operator
import threading
import weakref
from collections.abc import Callable, Generator
from types import TracebackType
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeAlias, TypeVar

from sessiondb.errors import InvalidInputError

T = TypeVar("T")
P = ParamSpec("P")

Steps: TypeAlias = Generator[T, None, None]


def ending_with(clean_up: Callable[[], object], work: Callable[[], T]) -> T:
    """Call `work`, then `clean_up` whatever happens: again if it was interrupted, so it must be safe to repeat."""
    try:
        try:
            return work()
        finally:
            clean_up()
    except BaseException:
        clean_up()
        raise


class _WatchedExit:
    """Gives each `with` an `__exit__` that nothing else refers to, so that its block can tell when that is dropped."""

    def __get__(self, block: "Block[Any] | None", _: type) -> Callable[..., None]:
        if block is None:
            return Block._exit
        exit = functools.partial(block._exit)
        block._next_exit = weakref.ref(exit)
        return exit


class Block(Generic[T]):
    """What a function decorated with `contextmanager` returns. It is entered once."""

    _next_exit: Callable[[], object] | None = None  # `with` fetches that just before it enters
    _watch: object = None
    _was_entered = False

    def __init__(self, steps: Steps[T]) -> None:
        self._steps = steps

    def __enter__(self) -> T:
        if self._was_entered:
            raise InvalidInputError("this block has been entered already; call the method again for each `with`")
        self._was_entered, steps = True, self._steps
        try:
            # The block ends when its `__exit__` is dropped, even if an interrupt kept that from running.
            if exit := self._next_exit and self._next_exit():
                self._watch = weakref.ref(exit, lambda _: steps.close())
            return next(steps)
        except BaseException:
            steps.close()
            raise

    def _exit(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            if kind is None:
                next(self._steps, None)
            elif error is not None and not isinstance(error, StopIteration):  # else closing is enough
                self._steps.throw(error)
        except BaseException as raised:
            if raised is not error:
                raise
            BaseException.with_traceback(raised, traceback)  # without these frames, which would make a cycle
        finally:
            self._steps.close()
            self._watch = None

    if TYPE_CHECKING:

        def __exit__(self, *_: object) -> None: ...

    else:
        __exit__ = _WatchedExit()


def contextmanager(function: Callable[P, Steps[T]]) -> Callable[P, Block[T]]:
    """As `contextlib.contextmanager`, but the generator is closed at once wherever an interrupt comes.

    It cannot suppress an exception, and its result decorates no function.
    """

    @functools.wraps(function)
    def block(*args: P.args, **kwargs: P.kwargs) -> Block[T]:
        return Block(function(*args, **kwargs))

    return block


@contextmanager
def always(clean_up: Callable[[], object]) -> Steps[None]:
    """As `ending_with`, for work that cannot be a function, as it is in the `with` block of a user."""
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
