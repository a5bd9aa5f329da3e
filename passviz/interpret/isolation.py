"""Runs what may abort or hang, such as ExecuTorch's runtime, in a child process.

The child is a fork where that is safe, and else a new interpreter.
"""

from __future__ import annotations

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from functools import partial
from typing import IO, TypeVar

import torch

from passviz.interpret.text import error_text
from passviz.platforms import forks_safely

T = TypeVar("T")

_LOG_LINES = 3
_IDLE_THREAD = "passviz"  # the name of the worker's threads that only wait
# Unlike multiprocessing's "spawn", this does not run the user's main module again.
_SPAWNED = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    f"from {__name__} import _serve_spawned; _serve_spawned()"
)


class ChildFailed(Exception):
    """The child raised or died. The message says how, and includes the runtime's log."""


class ChildTimedOut(ChildFailed):
    """The child was still running when its time was up."""


def can_fork() -> bool:
    """Return whether it is safe to fork. Locks that other threads hold would stay locked."""
    busy = [thread for thread in threading.enumerate() if thread.name != _IDLE_THREAD]
    return forks_safely() and len(busy) == 1 and torch.get_num_threads() == 1


def isolated(work: Callable[[], T], seconds: int) -> T:
    """Run a function in a child process, and return its result. Raises ChildFailed.

    Only work that can be pickled can go to a new interpreter. A closure is always forked, so ask
    `can_fork` before passing one.
    """
    pickled = None if can_fork() else _pickled(work)
    with tempfile.TemporaryFile() as answer, tempfile.TemporaryFile() as log:
        start = partial(_forked, work) if pickled is None else partial(_spawned, pickled)
        code = start(answer, log, seconds)
        if code is None:
            raise ChildTimedOut(f"it was still running after {seconds} s")
        if code == 0:
            answer.seek(0)
            failure, value = pickle.load(answer)  # written by our own child, so it is trusted
            if failure is None:
                return value
        else:
            failure = f"killed by {signal.Signals(-code).name}" if code < 0 else f"exit code {code}"
        log.seek(0)
        printed = log.read().decode(errors="replace").splitlines()
        # The runtime logs as "[file.cpp:12] text". The first lines are nearest the cause.
        logged = [line for line in printed if line.startswith("[") and "cpuinfo" not in line]
        raise ChildFailed("\n".join([failure, *logged[:_LOG_LINES]]))


def _pickled(work: Callable[[], object]) -> bytes | None:
    try:
        return pickle.dumps(work)
    except (pickle.PicklingError, AttributeError):
        return None


def _forked(
    work: Callable[[], object], answer: IO[bytes], log: IO[bytes], seconds: int
) -> int | None:
    child = multiprocessing.get_context("fork").Process(target=_serve, args=(work, answer, log))
    child.start()
    try:
        child.join(seconds)
        return child.exitcode
    finally:
        child.kill()
        child.join()


def _spawned(work: bytes, answer: IO[bytes], log: IO[bytes], seconds: int) -> int | None:
    try:
        return subprocess.run(
            [sys.executable, "-c", _SPAWNED, str(answer.fileno())],
            input=pickle.dumps(sys.path) + work,
            stdout=log,
            stderr=log,
            pass_fds=[answer.fileno()],
            timeout=seconds,
        ).returncode
    except subprocess.TimeoutExpired:
        return None


def _serve_spawned() -> None:
    with open(int(sys.argv[1]), "wb") as answer:
        _serve(pickle.load(sys.stdin.buffer), answer, sys.stdout.buffer)
    os._exit(0)  # as a fork does: native libraries can crash while they unload


def _serve(work: Callable[[], object], answer: IO[bytes], log: IO[bytes]) -> None:
    os.dup2(log.fileno(), 1)
    os.dup2(log.fileno(), 2)
    torch.set_num_threads(1)  # a fork has none of its parent's threads to wait for
    try:
        result = pickle.dumps((None, work()))
    except Exception as error:
        result = pickle.dumps((error_text(error), None))
    answer.write(result)
    answer.flush()
