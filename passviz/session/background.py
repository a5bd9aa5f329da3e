"""Runs recordings on a thread of its own, so that the screen never waits for one."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Lock

from passviz.errors import InputError
from passviz.protocol.request import Request
from passviz.session.recording import Recording
from passviz.session.runner import Runner
from passviz.trace import Trace

_POLL_SECONDS = 0.05
_REST_PER_READ = 4  # reading a large trace must leave most of the interpreter to the screen


@dataclass(frozen=True)
class RunState:
    """A snapshot of one recording. Number 0 stands for a trace that was opened from a file."""

    number: int
    trace: Trace | None = None
    done: bool = False
    problem: str | None = None  # bad input, which kept the lowering from running
    path: Path | None = None
    log_path: Path | None = None


class Background:
    """Runs recordings on the thread that calls `work`. Any thread may call the other methods."""

    def __init__(self, report: Callable[[RunState], object]) -> None:
        self._report = report
        self._orders: SimpleQueue[Callable[[Runner], None]] = SimpleQueue()
        self._working = Lock()
        self._closed = False
        self._promised: list[Future[Trace]] = []
        self._number = 0
        self._current: Recording | None = None
        self._last_good: Recording | None = None  # the TUI still displays its files
        self._asides: dict[Future[Trace], Recording] = {}

    def start(self, number: int, request: Request) -> None:
        """Cancel everything that is running, and start this request."""
        self.cancel_asides()
        self._orders.put(partial(self._begin, number, request))

    def aside(self, request: Request) -> Future[Trace]:
        """Start a run whose trace answers a question and is never displayed."""
        answer: Future[Trace] = Future()
        self._promised.append(answer)
        if self._closed:
            answer.cancel()
        self._orders.put(partial(self._begin_aside, answer, request))
        return answer

    def cancel_asides(self) -> bool:
        """Cancel the runs that `aside` started, and return whether there were any."""
        promised, self._promised = self._promised, []
        return sum(answer.cancel() for answer in promised if not answer.done()) > 0

    def stop(self) -> None:
        self._orders.put(lambda runner: self._current.stop() if self._current else None)

    def close(self) -> None:
        """Stop working, and return once all worker processes have ended."""
        self._closed = True
        self.cancel_asides()
        self._orders.put(lambda runner: None)
        with self._working:
            pass

    def work(self) -> None:
        with self._working, Runner() as runner:
            rest = _POLL_SECONDS
            while not self._closed:
                began = time.thread_time()
                try:
                    with suppress(Empty):
                        busy = self._current or self._asides
                        self._orders.get(timeout=rest if busy else None)(runner)
                    self._poll()
                except (InputError, OSError) as error:
                    self._cancel()
                    self._report(RunState(self._number, done=True, problem=str(error)))
                self._poll_asides()
                rest = max(_POLL_SECONDS, _REST_PER_READ * (time.thread_time() - began))

    def _begin(self, number: int, request: Request, runner: Runner) -> None:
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
        self._report(
            RunState(self._number, now.trace, now.done, now.problem, now.path, now.log_path)
        )
        if now.problem:
            self._cancel()
        elif now.done:
            if self._last_good:
                self._last_good.close()
            self._last_good, self._current = now, None

    def _begin_aside(self, answer: Future[Trace], request: Request, runner: Runner) -> None:
        try:
            self._asides[answer] = runner.start(request)
        except InputError as error:
            with suppress(InvalidStateError):
                answer.set_exception(error)

    def _poll_asides(self) -> None:
        for answer, recording in list(self._asides.items()):
            recording.poll()
            if recording.done or answer.cancelled():
                self._asides.pop(answer).close()
                with suppress(InvalidStateError):
                    try:
                        answer.set_result(recording.result())
                    except InputError as error:
                        answer.set_exception(error)
