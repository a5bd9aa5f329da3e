"""Starts the recordings of one debugging session."""

from __future__ import annotations

import time
from contextlib import suppress

from msgspec.structs import replace

from passviz.platforms import forks_safely
from passviz.protocol.request import Request
from passviz.session.checkpoints import Checkpoints, default_budget
from passviz.session.extents import KnownExtents
from passviz.session.recording import Recording
from passviz.trace import Trace

_NO_FORKS = "This system cannot fork safely, so each run repeats the lowering from the start."


class Runner:
    """Starts every run of a command that may lower the same model more than once.

    Each run leaves checkpoints, and a later run resumes from the last one that fits its request.
    They hold at most about `budget` bytes. With a budget of 0, every run gets a fresh worker.
    """

    def __init__(self, budget: int | None = None) -> None:
        self._budget = default_budget() if budget is None else budget
        self._recordings: list[Recording] = []
        self._last: Trace | None = None
        self._extents = KnownExtents()
        self.checkpoints: Checkpoints | None = None

    def __enter__(self) -> Runner:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def start(self, request: Request) -> Recording:
        """Start a run without blocking. Close the recording to cancel it."""
        if self.checkpoints is None and self._budget > 0 and forks_safely():
            with suppress(OSError):  # the recording will say what is wrong with the disk
                self.checkpoints = Checkpoints(self._budget)
        earlier = self._earlier(request)
        for each in self._recordings:
            if each.trace and each.done:
                self._extents.learn(each.trace, each.started_at)
        request = replace(request, extent=self._extents.of(request.recipe))
        if self.checkpoints:
            fitting = self.checkpoints.addresses_for(request)
            recording = Recording(request, self.checkpoints.parking, fitting, earlier)
        else:
            remark = _NO_FORKS if self._recordings and not forks_safely() else ""
            recording = Recording(request, earlier=earlier, remark=remark)
        self._recordings = [each for each in self._recordings if not each.closed] + [recording]
        return recording

    def expect(self, trace: Trace) -> None:
        """Take a trace from elsewhere as the baseline for the next run of its script."""
        self._last = trace
        self._extents.learn(trace, time.time_ns())

    def _earlier(self, request: Request) -> Trace | None:
        ended = (each.trace for each in reversed(self._recordings) if each.trace and each.done)
        last = self._last = next(ended, self._last)
        script = request.recipe.script, request.recipe.directory
        same = last and script[0] and script == (last.recipe.script, last.recipe.directory)
        return last if same and not request.job else None

    def close(self) -> None:
        while self._recordings:
            self._recordings.pop().close()
        if self.checkpoints:
            self.checkpoints.close()
            self.checkpoints = None
