"""Runs the lowerings of one search, counts them, and tells whoever watches."""

from __future__ import annotations

import tempfile
import time
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from passviz.errors import InputError
from passviz.protocol.request import Request, Task
from passviz.session.recording import Recording
from passviz.session.runner import Runner
from passviz.trace import Trace

_POLL_SECONDS = 0.02
# A pass that is off, or a model that is cut, can leave a fixpoint turning for ever.
_PATIENCE, _LEAST_PATIENCE_SECONDS = 20, 120.0


class TrialListener:
    """Is told how a search is going. To stop it, raise KeyboardInterrupt from `waiting`."""

    def say(self, text: str) -> None:
        """A line on what was tried, and what came of it."""

    def waiting(self, trace: Trace | None) -> None:
        """Called many times a second, with the trace so far if a lowering is running."""

    def first_run_ends(self, recording: Recording) -> None:
        """The lowering as it was asked for, while its output can still be read."""


class TrialRunner:
    """Runs and counts the lowerings of one search, in a scratch folder of its own."""

    def __init__(self, runner: Runner, watcher: TrialListener | None = None) -> None:
        self.watcher = watcher or TrialListener()
        self.runs = 0
        self.differed = False  # two runs of the script began from different graphs or weights
        self.timeout: float | None = None
        self._runner = runner
        self._scratch = tempfile.TemporaryDirectory(prefix="passviz-", ignore_cleanup_errors=True)
        self.folder = Path(self._scratch.name)

    def __enter__(self) -> TrialRunner:
        return self

    def __exit__(self, *exception: object) -> None:
        self._scratch.cleanup()

    def lower(self, request: Request) -> Trace:
        """The first one sets how long the others may take, unless the user has."""
        self.runs += 1
        trace = self._record(replace(request, timeout=request.timeout or self.timeout))
        if self.timeout is None:
            trace = trace.focused_on(request.method)
            seconds = trace.outcome.seconds if trace.outcome else 0.0
            self.timeout = request.timeout or max(_LEAST_PATIENCE_SECONDS, _PATIENCE * seconds)
        # A trial may end before it comes to the method.
        with suppress(InputError):
            trace = trace.focused_on(request.method)
        return trace

    def run_job(self, request: Request, job: Task) -> str:
        """Why it failed, or an empty string."""
        outcome = self._record(replace(request.with_task(job), timeout=self.timeout)).outcome
        return outcome.message if outcome and outcome.status != "done" else ""

    def _record(self, request: Request) -> Trace:
        # `Recording.wait` would take a Ctrl-C as meant for this run alone.
        with self._runner.start(request) as recording:
            while not recording.done:
                self.watcher.waiting(recording.trace)
                time.sleep(_POLL_SECONDS)
                recording.poll()
            if self.timeout is None:
                self.watcher.first_run_ends(recording)
        self.differed |= recording.differs
        return recording.result()
