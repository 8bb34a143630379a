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
from types import TracebackType
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeAlias, TypeVar

T = TypeVar("T")
P = ParamSpec("P")

Steps: TypeAlias = Generator[T, None, None]

_thread = threading.get_ident  # noqa: TID251 - one given out again is harmless, as the latest entry is taken


class _WatchedExit:
    """Gives each `with` an `__exit__` that nothing else refers to, so that its block can tell when that is dropped."""

    def __get__(self, block: "Block[Any] | None", _: type) -> Callable[..., None]:
        if block is None:
            return Block._exit
        exit = functools.partial(block._exit)
        block._next_exit[_thread()] = weakref.ref(exit)
        return exit


class Block(Generic[T]):
    """What a function decorated with `contextmanager` returns. Threads may share it, as they would a lock."""

    def __init__(self, start: Callable[[], Steps[T]]) -> None:
        self._start = start
        self._next_exit: dict[int, Callable[[], object]] = {}  # by thread; `with` fetches it just before it enters
        self._open: dict[Steps[T], tuple[int, object]] = {}  # each entry's thread, and the watch on its `__exit__`

    def __enter__(self) -> T:
        thread, steps = _thread(), self._start()
        try:
            # The block ends when its `__exit__` is dropped, even if an interrupt kept that from running.
            exit = self._next_exit.pop(thread)() if thread in self._next_exit else None
            self._open[steps] = thread, exit and weakref.ref(exit, lambda _: self._close(steps))
            return next(steps)
        except BaseException:
            self._close(steps)
            raise

    def _exit(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if (steps := self._innermost()) is None:
            return
        try:
            if kind is None:
                next(steps, None)
            elif error is not None and not isinstance(error, StopIteration):  # else closing is enough
                steps.throw(error)
        except BaseException as raised:
            if raised is not error:
                raise
            BaseException.with_traceback(raised, traceback)  # without these frames, which would make a cycle
        finally:
            self._close(steps)

    def _innermost(self) -> Steps[T] | None:
        """This thread's last entry; or the oldest, as a framework may leave a block from another thread."""
        thread, steps = _thread(), None
        for steps, (entered_by, _) in reversed(self._open.copy().items()):  # noqa: B007 - returned below
            if entered_by == thread:
                break
        return steps

    def _close(self, steps: Steps[T]) -> None:
        steps.close()
        self._open.pop(steps, None)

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
