"""Runs work in a forked process, so that a variant which hangs or crashes ends only that."""

from __future__ import annotations

import os
import pickle
import signal
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from multiprocessing import Pipe
from typing import Any

import torch

from passviz import signals
from passviz.tools.fuzz.jobs import Symptom
from passviz.tools.fuzz.live.sketch import dumps

HANG = Symptom("hang")

_WALL_FACTOR = 3  # a limit is in CPU time, so that a busy machine does not look like a hang


class Died(Exception):
    """The process ended before its work did."""

    def __init__(self, symptom: Symptom) -> None:
        super().__init__(symptom.detail or "a hang")
        self.symptom = symptom


class WorkFailed(Exception):
    """The work raised an exception, which is a bug in passviz. The message is its traceback."""


class Overdue(BaseException):
    """Interrupts code that has run beyond its `time_limit`."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raise Overdue in Python code that runs too long, which is cheaper than losing the fork."""

    def interrupt(number: int, frame: object) -> None:
        raise Overdue

    with signals.handling({signal.SIGVTALRM: interrupt, signal.SIGALRM: interrupt}):
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
        signal.setitimer(signal.ITIMER_REAL, _WALL_FACTOR * seconds)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            signal.setitimer(signal.ITIMER_REAL, 0)


def forked(work: Callable[[], Iterable[Any]], seconds: float) -> Iterator[Any]:
    """Yield what `work` yields in a fork. Raises Died, as when one item takes over `seconds`."""
    ours, theirs = Pipe(duplex=False)
    if (pid := os.fork()) == 0:
        try:
            torch.set_num_threads(1)
            signal.signal(signal.SIGPROF, signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_PROF, seconds)
            for item in work():
                theirs.send_bytes(dumps((item, "")))
                signal.setitimer(signal.ITIMER_PROF, seconds)
            theirs.send_bytes(b"")
        except BaseException:
            theirs.send_bytes(dumps((None, traceback.format_exc())))
        finally:
            os._exit(0)
    theirs.close()
    try:
        while True:
            if not ours.poll(_WALL_FACTOR * seconds):
                raise Died(HANG)
            if not (message := ours.recv_bytes()):
                return
            item, failure = pickle.loads(message)
            if failure:
                raise WorkFailed(failure)
            yield item
    except EOFError:
        code, pid = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), 0
        if code == -signal.SIGPROF:
            raise Died(HANG) from None
        how = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exit code {code}"
        raise Died(Symptom("death", how)) from None
    finally:
        ours.close()
        if pid:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def in_fork(work: Callable[[], Any], seconds: float) -> Any:
    """Return the result of `work` from a fork. Raises Died."""
    (result,) = forked(lambda: [work()], seconds)
    return result


def cpu_seconds() -> float:
    """Return the CPU time of this process, and of the forks that have ended."""
    return sum(os.times()[:4])
