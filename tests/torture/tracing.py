"""Runs a function in a child under strace, which records its system calls and can make them fail."""

import ctypes
import json
import os
import re
import signal
import subprocess
import traceback
from typing import NamedTuple

WRITES = ("pwrite64", "ftruncate")
SYNCS = ("fsync", "fdatasync")
_NAMING = ("openat", "mkdir", "mkdirat", "unlink", "unlinkat", "link", "linkat", "rename", "renameat", "renameat2")
_TRACED = (*WRITES, *SYNCS, *_NAMING, "write", "lseek", "flock", "clone", "clone3")

_PR_SET_PTRACER, _ANYONE = 0x59616D61, -1
_LINE = re.compile(r"(\d+) +(?:<\.\.\. \w+ resumed>)?(.*)")
_UNFINISHED = " <unfinished ...>"
_HEX = r"((?:\\x\w\w)*)"


class Call(NamedTuple):
    thread: int
    name: str
    file: str | None  # of its first argument, if that is a descriptor
    texts: list[bytes]  # its string arguments
    words: list[str]  # all the others
    result: int
    injected: bool
    began: int  # how many calls had ended by then


class Fault(NamedTuple):
    call: str
    number: int  # among a thread's calls of that name, from 1
    error: str
    lasting: bool  # all later ones fail too


def note(*fields):
    """In the child: leaves a line in the trace, in its place among the calls."""
    fd = os.open(os.devnull, os.O_WRONLY)
    os.write(fd, json.dumps(fields).encode())
    os.close(fd)


def noted(call):
    return json.loads(call.texts[0]) if call.name == "write" and call.file == os.devnull else None


def fork(work):
    """Returns the child's pid. It ends as in a crash, closing nothing."""
    if pid := os.fork():
        return pid
    try:
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def join(pid):
    assert os.waitpid(pid, 0)[1] == 0, "a child failed"


def trace(log, work, *, prepare=lambda: None, when_prepared=lambda: None, fault=None, contents=True):
    """The calls of `work(prepare())` and of its children, in the order that they ended."""
    (prepared, say_prepared), (attached, say_attached) = os.pipe(), os.pipe()

    def child():
        ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ctypes.c_long(_ANYONE))  # else only an ancestor may trace
        made = prepare()
        os.write(say_prepared, b".")
        os.read(attached, 1)
        work(made)

    pid = fork(child)
    os.close(say_prepared)
    try:
        assert os.read(prepared, 1), "a child failed"
        when_prepared()
        command = ["strace", "-f", "-y", "-xx", "-o", log, f"-etrace=?{',?'.join(_TRACED)}", f"-p{pid}"]
        command.append(f"-s{2**21 if contents else 0}")
        if fault:
            command.append(f"-einject={fault.call}:error={fault.error}:when={fault.number}{'+' * fault.lasting}")
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as strace:
            assert "attached" in (said := strace.stderr.readline()), said
            os.write(say_attached, b".")
            strace.stderr.read()
    except BaseException:
        os.kill(pid, signal.SIGKILL)
        raise
    finally:
        for fd in (prepared, attached, say_attached):
            os.close(fd)
    join(pid)
    return _parse(log)


def _parse(log):
    calls, unfinished = [], {}
    with open(log) as lines:
        for line in lines:
            thread, text = _LINE.match(line).groups()
            head, began = unfinished.pop(thread, ("", len(calls)))
            if text.endswith(_UNFINISHED):
                unfinished[thread] = text.removesuffix(_UNFINISHED), began
            elif call := _call(int(thread), head + text, began):
                calls.append(call)
    return calls


def _call(thread, text, began):
    asked, _, answer = text.rpartition(" = ")
    result = re.match(r"-?\d+", answer)
    if not result:  # a signal, an exit, or a call that never returned
        return None
    name, _, arguments = asked.rstrip().removesuffix(")").partition("(")
    pieces = arguments.split('"')
    descriptor = re.match(rf"\d+<{_HEX}>", pieces[0])
    file = os.fsdecode(_bytes(descriptor[1])) if descriptor else None
    if file and pieces[0].startswith("(deleted)", descriptor.end()):
        file += " (deleted)"
    words = re.findall(r"\w+", re.sub(f"<{_HEX}>", "", " ".join(pieces[::2])))
    return Call(thread, name, file, list(map(_bytes, pieces[1::2])), words, int(result[0]), "INJECTED" in answer, began)


def _bytes(escaped):
    return bytes.fromhex(escaped.replace("\\x", ""))
