"""The command of `run` on Windows, which has no `os.fork`: it starts a moment before its session is published."""

import errno
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence

assert sys.platform == "win32"

# Windows hands a batch file's arguments to cmd.exe, which acts on these whatever the quoting.
_MEANS_SOMETHING_TO_CMD = re.compile(r'[&|<>^%!"\x00-\x1f]')


class Child:
    """The command's process."""

    def __init__(self, command: Sequence[str]) -> None:
        program = shutil.which(command[0]) or command[0]  # Popen alone does not find npm.cmd as npm
        self._command = [program, *command[1:]]
        is_batch = program.rstrip(". ").lower().endswith((".cmd", ".bat"))
        if is_batch and (found := _MEANS_SOMETHING_TO_CMD.search(" ".join(self._command))):
            advice = "leave that out, or run the program that the batch file starts"
            raise OSError(errno.EINVAL, f"it is a batch file, so cmd.exe would act on {found[0]!r}; {advice}")

    def start(self, environment: Mapping[str, str]) -> None:
        self._process = subprocess.Popen(self._command, env=environment)
        self.pid = self._process.pid

    def run(self) -> int:
        """Wait until it ends. The console sends Ctrl-C and Ctrl-Break to the command itself."""
        for number in (signal.SIGINT, signal.SIGBREAK):
            signal.signal(number, signal.SIG_IGN)
        status = self._process.wait()
        return status - 2**32 if status >= 2**31 else status  # sys.exit takes a signed 32-bit number

    def close(self) -> None:
        """Ends a child whose session could not be published."""
        self._process.kill()
        self._process.wait()
