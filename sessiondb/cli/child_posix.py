"""The command of `run` on POSIX: it has a pid at once, but executes nothing until its session is published."""

import contextlib
import errno
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from typing import NoReturn

assert sys.platform != "win32"

_FROM_KEYS = {signal.SIGINT, signal.SIGQUIT}
_PASSED_ON = {*_FROM_KEYS, signal.SIGHUP, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
_AWAITED = {*_PASSED_ON, signal.SIGCHLD}
_SI_USER = 0


class Child:
    """The command's process."""

    def __init__(self, command: Sequence[str]) -> None:
        """Call before opening a store. Its threads must inherit the signal mask, or one could take the SIGCHLD."""
        self._command = command
        self._status: int | None = None
        self._original_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD})
        # If SIGCHLD were ignored, the kernel would discard the exit status.
        self._ignored_children = signal.signal(signal.SIGCHLD, lambda *_: None) is signal.SIG_IGN

    def start(self, environment: Mapping[str, str]) -> None:
        hold, self._go = os.pipe()
        self._exec_error, report = os.pipe()
        # A KeyboardInterrupt just after `os.fork` would send the child back through our caller's code.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            self.pid = os.fork()
            if self.pid == 0:
                try:
                    os.close(self._go)
                    self._restore_signals()
                    if os.read(hold, 1):  # nothing comes if the parent dies first
                        _execute(self._command, environment, report)
                finally:
                    os._exit(1)
        finally:
            os.close(hold)
            os.close(report)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def run(self) -> int:
        """Let it execute, and pass on signals until it ends. Raises OSError if it could not be executed."""
        # They stay blocked afterwards, so that a late one cannot replace the command's exit status.
        signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
        with contextlib.suppress(BrokenPipeError):  # killed while it waited
            os.write(self._go, b"!")
        while (status := self._poll()) is None:
            number, typed = _next_signal()
            # A terminal signals the whole process group, so the command has that one already, unless it has left.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                if number in _PASSED_ON and not (typed and os.getpgid(self.pid) == os.getpgrp()):
                    os.kill(self.pid, number)
        if reported := os.read(self._exec_error, 16):
            raise OSError(int(reported), os.strerror(int(reported)))
        return 128 - status if status < 0 else status

    def close(self) -> None:
        """Ends a child that was never let run."""
        os.close(self._go)
        os.close(self._exec_error)
        if self._status is None:
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)

    def _poll(self) -> int | None:
        pid, status = os.waitpid(self.pid, os.WNOHANG)
        if pid:
            self._status = os.waitstatus_to_exitcode(status)
        return self._status

    def _restore_signals(self) -> None:
        """Undo what Python and we changed. What our own parent had us ignore, as nohup does, stays ignored."""
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        if self._ignored_children:
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._original_mask)


def _execute(command: Sequence[str], environment: Mapping[str, str], report: int) -> NoReturn:
    try:
        os.execvpe(command[0], list(command), environment)
    except (OSError, ValueError) as error:  # ValueError: the name is empty
        os.write(report, b"%d" % getattr(error, "errno", errno.ENOENT))
        raise


def _next_signal() -> tuple[int, bool]:
    """Wait for a signal. Also tells whether it came from a key such as Ctrl-C."""
    if hasattr(signal, "sigwaitinfo"):
        info = signal.sigwaitinfo(_AWAITED)
        # A sender outside our pid namespace has pid 0 too.
        return info.si_signo, info.si_signo in _FROM_KEYS and info.si_pid == 0 and info.si_code != _SI_USER
    number = signal.sigwait(_AWAITED)  # macOS does not say who sent it
    return number, number in _FROM_KEYS and _is_in_foreground()


def _is_in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
