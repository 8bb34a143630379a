"""The lock that threads use here in place of `threading.Lock`."""

import contextlib
import operator
import threading
from typing import TYPE_CHECKING


class Mutex:
    """A reentrant lock that Ctrl-C cannot leave held.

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
