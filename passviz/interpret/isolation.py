"""Runs what may abort or hang, such as ExecuTorch's runtime, in a forked child."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import signal
import tempfile
from collections.abc import Callable
from typing import IO, TypeVar

import torch

from passviz.interpret.text import error_text

T = TypeVar("T")

_LOG_LINES = 3


class ChildFailed(Exception):
    """The child raised or died. The message says how, with the last that it printed."""


class ChildTimedOut(ChildFailed):
    """The child was still running when its time was up."""


def isolated(work: Callable[[], T], seconds: int) -> T:
    with tempfile.TemporaryFile() as answer, tempfile.TemporaryFile() as log:
        child = multiprocessing.get_context("fork").Process(target=_serve, args=(work, answer, log))
        child.start()
        try:
            child.join(seconds)
            code = child.exitcode
        finally:
            child.kill()
            child.join()
        if code is None:
            raise ChildTimedOut(f"it was still running after {seconds} s")
        if code == 0:
            answer.seek(0)
            failure, value = pickle.load(answer)  # written by this very process's child
            if failure is None:
                return value
        else:
            failure = f"killed by {signal.Signals(-code).name}" if code < 0 else f"exit code {code}"
        log.seek(0)
        printed = log.read().decode(errors="replace").splitlines()
        # The runtime logs as "[file.cpp:12] text". The first lines are nearest the cause.
        logged = [line for line in printed if line.startswith("[") and "cpuinfo" not in line]
        raise ChildFailed("\n".join([failure, *logged[:_LOG_LINES]]))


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
