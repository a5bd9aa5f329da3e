"""Runs the repeated lowerings of a search such as `bisect`, and reports their progress."""

from __future__ import annotations

import time
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from passviz.errors import InputError
from passviz.protocol.request import Request, Task
from passviz.scratch import scratch_folder
from passviz.session.recording import Recording
from passviz.session.runner import Runner
from passviz.trace import Trace

POLL_SECONDS = 0.02
_TIMEOUT_FACTOR, _MIN_TIMEOUT_SECONDS = 20, 120.0


def trial_timeout(request: Request, baseline: Trace) -> float:
    """Return how many seconds a trial may take: --timeout, or a multiple of the first run's time.

    Every trial needs a limit, because switching a pass off or cutting a model can leave a fixpoint
    loop running forever.
    """
    seconds = baseline.outcome.seconds if baseline.outcome else 0.0
    return request.timeout or max(_MIN_TIMEOUT_SECONDS, _TIMEOUT_FACTOR * seconds)


class TrialListener:
    """Receives the progress of a search. Raise KeyboardInterrupt from `waiting` to stop it."""

    def say(self, text: str) -> None:
        """Show one line on what was tried, and its result."""

    def waiting(self, trace: Trace | None) -> None:
        """Called many times a second, with the trace so far if a lowering is running."""

    def first_run_ends(self, recording: Recording) -> None:
        """Called when the first lowering ends, while its printed output can still be read."""


class TrialRunner:
    """Runs and counts the lowerings of one search. Its workers may write to `folder`."""

    def __init__(self, runner: Runner, watcher: TrialListener | None = None) -> None:
        self.watcher = watcher or TrialListener()
        self.runs = 0
        self.differed = False  # two runs of the script started from different graphs or weights
        self.timeout: float | None = None  # for every run after the first
        self.runner = runner
        self._scratch = scratch_folder()
        self.folder = Path(self._scratch.name)

    def __enter__(self) -> TrialRunner:
        return self

    def __exit__(self, *exception: object) -> None:
        self._scratch.cleanup()

    def lower(self, request: Request) -> Trace:
        """Record one lowering. The first one sets the timeout of the others."""
        self.runs += 1
        trace = self._record(replace(request, timeout=request.timeout or self.timeout))
        if self.timeout is None:
            self.timeout = trial_timeout(request, trace)
            return trace.focused_on(request.method)
        with suppress(InputError):  # a trial may end before it reaches the method
            trace = trace.focused_on(request.method)
        return trace

    def run_job(self, request: Request, job: Task) -> str:
        """Run a tool's job in a worker. Return why it failed, or "" if it succeeded."""
        outcome = self._record(replace(request.with_task(job), timeout=self.timeout)).outcome
        return outcome.message if outcome and outcome.status != "done" else ""

    def _record(self, request: Request) -> Trace:
        # `Recording.wait` is no use here, because Ctrl-C would then stop only this run.
        with self.runner.start(request) as recording:
            while not recording.done:
                self.watcher.waiting(recording.trace)
                time.sleep(POLL_SECONDS)
                recording.poll()
            if self.timeout is None:
                self.watcher.first_run_ends(recording)
        self.differed |= recording.differs
        return recording.result()
