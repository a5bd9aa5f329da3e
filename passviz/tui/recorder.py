"""Runs recordings on a thread of its own, so that the screen never waits for one."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Lock
from typing import Literal

from passviz.errors import InputError
from passviz.session.recording import Recording
from passviz.session.runner import Runner
from passviz.trace import Trace
from passviz.trace.request import Request

_POLL_SECONDS = 0.05
_REST_PER_READ = 3  # reading a large trace must leave most of the interpreter to the screen


@dataclass(frozen=True)
class Run:
    """One recording as it stood at one moment. Number 0 is a trace that was opened."""

    number: int
    trace: Trace | None = None
    done: bool = False
    problem: str | None = None  # bad input, which kept the lowering from running
    path: Path | None = None
    log_path: Path | None = None


class Recorder:
    """`work` is the thread's body. The other methods are for any other thread."""

    def __init__(self, report: Callable[[Run], object]) -> None:
        self._report = report
        self._orders: SimpleQueue[tuple[int, Request] | Literal["stop", "close"]] = SimpleQueue()
        self._working = Lock()
        self._number = 0
        self._current: Recording | None = None
        self._last_good: Recording | None = None  # its files are still on show

    def start(self, number: int, request: Request) -> None:
        """Cancels the run before it."""
        self._orders.put((number, request))

    def stop(self) -> None:
        self._orders.put("stop")

    def close(self) -> None:
        """Returns once no process is left."""
        self._orders.put("close")
        with self._working:
            pass

    def work(self) -> None:
        with self._working, Runner() as runner:
            rest = _POLL_SECONDS
            while (order := self._next_order(rest)) != "close":
                began = time.thread_time()
                try:
                    if isinstance(order, tuple):
                        self._begin(runner, *order)
                    elif order == "stop" and self._current:
                        self._current.stop()
                    self._poll()
                except (InputError, OSError) as error:
                    self._cancel()
                    self._report(Run(self._number, done=True, problem=str(error)))
                rest = max(_POLL_SECONDS, _REST_PER_READ * (time.thread_time() - began))

    def _next_order(self, rest: float) -> tuple[int, Request] | str | None:
        try:
            return self._orders.get(timeout=rest if self._current else None)
        except Empty:
            return None

    def _begin(self, runner: Runner, number: int, request: Request) -> None:
        self._cancel()
        self._number = number
        self._current = runner.start(request)

    def _cancel(self) -> None:
        if self._current:
            self._current.close()
            self._current = None

    def _poll(self) -> None:
        now = self._current
        if now is None or not now.poll():
            return
        self._report(Run(self._number, now.trace, now.done, now.problem, now.path, now.log_path))
        if now.problem:
            self._cancel()
        elif now.done:
            if self._last_good:
                self._last_good.close()
            self._last_good, self._current = now, None
