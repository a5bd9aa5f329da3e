"""Notices when a run of a script becomes a trial, and ends the trial once it has its graphs.

A trial is a run in which a pass or a rewrite is skipped. See `containment` for what it may not do.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from passviz.capture.observer import LiveProgram, Observer
from passviz.worker.containment import Containment

if TYPE_CHECKING:
    from passviz.worker.run import Run

_ENDS_EARLY = "A pass is switched off, so the script was not run beyond its last lowering."


class Trial(Observer):
    """Follows a run's progress. `end_run` ends the run with a note, where that is possible."""

    def __init__(self, run: Run, end_run: Callable[[str], None]) -> None:
        self._run, self._end_run = run, end_run
        self._passes_seen: set[tuple[str, int]] = set()

    def begin(self) -> None:
        if containment := self._containment():
            containment.begin_trial(self._end_if_complete)

    def begin_when(self, is_due: Callable[[], bool]) -> None:
        """Begin the trial once another process of the run has skipped a pass."""
        recipe = self._run.request.recipe
        any_off = not all((*recipe.file_switches.values(), *recipe.option_switches.values()))
        if any_off and (containment := self._containment()):
            containment.guard(is_due, self._end_if_complete)

    def pass_due(self, name: str, run: int) -> None:
        self._passes_seen.add((name, run))
        if self._run.request.alters_program:
            self.begin()

    def program_finished(self, program: LiveProgram) -> None:
        extent = self._run.request.extent
        if extent and extent.ends_with_program and self._run.target.programs >= extent.programs:
            self._end()

    def _containment(self) -> Containment | None:
        return Containment.active if self._run.request.recipe.script else None

    def _end_if_complete(self) -> None:
        """The script is reaching outside, which it need not do once all its graphs are known."""
        run, extent = self._run, self._run.request.extent
        if extent is None or run.target.programs < extent.programs:
            return
        if extent.last_pass in self._passes_seen and not (run.recorder and run.recorder.in_pass):
            self._end()

    def _end(self) -> None:
        if (containment := self._containment()) and containment.is_trial:
            self._end_run(_ENDS_EARLY)
