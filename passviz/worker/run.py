"""Records one request, from loading its model to the last line of its trace."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Literal

from msgspec.structs import replace
from torch.export import ExportedProgram

from passviz.capture.backends import SdkMissing
from passviz.capture.causes import causes, failure_text
from passviz.capture.observer import Observer
from passviz.capture.placed import Placed
from passviz.capture.recorder import Recorder
from passviz.errors import InputError
from passviz.files import write_whole
from passviz.probe.debugging.breakpoints import passing_breakpoints
from passviz.protocol.messages import Asked
from passviz.protocol.request import Request
from passviz.switches import Switches
from passviz.switches.rules import Decision
from passviz.trace import Outcome, Recipe
from passviz.trace.writer import TraceWriter
from passviz.versions import installed_versions, mismatch
from passviz.worker import flow
from passviz.worker.model import load_program
from passviz.worker.probes import probes_for


class Run:
    """Raises InputError for bad input. Any other end of the lowering is the trace's outcome."""

    def __init__(self, request: Request, file: BinaryIO) -> None:
        self.request = request
        recipe = request.recipe
        with passing_breakpoints():
            self._program: ExportedProgram = load_program(recipe)
            passes = flow.user_passes(recipe)
        self._placed = [
            Placed(each.build, each.where, each.anchor) for each in passes if each.where
        ]
        flow.check(recipe, self._program)
        self.switches_asked: list[Asked] = []
        self._versions = installed_versions()
        self.writer = TraceWriter(file, self.header())
        self._probes = probes_for(request, self._program, self.writer)
        self._began = self._clock_start = time.monotonic()

    def header(self) -> Recipe:
        return replace(self.request.recipe, versions=self._versions)

    def record(self, observers: Sequence[Observer] = ()) -> Outcome:
        watchers = [*observers, *(each for probe in self._probes for each in probe.observers())]
        self.recorder = Recorder(self.writer, observers=watchers, extras=self._placed)
        self.recorder.switches = self._switches()
        if wrong_pair := mismatch(self._versions):
            self.writer.note(wrong_pair)
        try:
            outcome = self._lower()
        except KeyboardInterrupt:
            outcome = self._outcome("stopped", self._why_stopped())
        except BaseException as error:
            if bad_input := next((e for e in causes(error) if isinstance(e, InputError)), None):
                raise bad_input from None
            outcome = self._outcome("failed", failure_text(error, "lowering"))
        self.writer.end(outcome)
        return outcome

    def resume(self, request: Request, parked_seconds: float) -> None:
        """Go on under other switches. The lowering so far is what they would have given."""
        self.request = request
        self.recorder.switches = self._switches()
        self._began += parked_seconds
        self._clock_start = time.monotonic()

    def _switches(self) -> Switches:
        recipe = self.request.recipe
        given = (recipe.file_switches, recipe.option_switches, recipe.switch_file)
        return _LoggedSwitches(*given, self.switches_asked)

    def _lower(self) -> Outcome:
        with self.recorder:
            self.recorder.follow(self._program)
            try:
                pte = flow.lower(self.request.recipe, self._program, self.recorder)
            except SdkMissing as missing:
                return self._outcome("stopped", str(missing))
        outcome = self._outcome("done")
        if pte is None:
            return outcome
        for probe in self._probes:
            probe.run_program(pte)
        if self.request.program:
            try:
                write_whole(Path(self.request.program), pte)
            except InputError as error:
                # The trace is still worth having.
                return self._outcome("failed", str(error))
        digest = hashlib.sha256(pte).hexdigest()
        return replace(outcome, program_size=len(pte), program_sha256=digest)

    def _outcome(self, status: Literal["done", "failed", "stopped"], message: str = "") -> Outcome:
        return Outcome(status, time.monotonic() - self._began, message)

    def _why_stopped(self) -> str:
        return self.request.why_stopped(time.monotonic() - self._clock_start)


@dataclass(frozen=True)
class _LoggedSwitches(Switches):
    """The questions asked so far are all that the lowering knows of its switches."""

    asked: list[Asked] = field(default_factory=list)

    def decide(self, name: str, run: int, required: bool) -> Decision:
        self.asked.append((name, run, required))
        return super().decide(name, run, required)
