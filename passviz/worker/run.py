"""Records one request, whatever its target, from the first line of its trace to the last."""

from __future__ import annotations

import os
import time
from bdb import BdbQuit
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from types import ModuleType
from typing import TYPE_CHECKING, BinaryIO, ClassVar, NoReturn

from msgspec.structs import replace

from passviz import signals
from passviz.capture.monitor import Monitor, MonitorContext
from passviz.capture.observer import LiveGraph, LiveProgram, LiveStep, Observer
from passviz.capture.patches import Patches
from passviz.capture.tracebacks import causes
from passviz.errors import InputError, RunStopped, SdkMissing
from passviz.protocol.messages import Asked
from passviz.protocol.request import Request
from passviz.switches import Switches
from passviz.switches.rules import Decision
from passviz.tools import TOOLS, tool_module
from passviz.trace import Outcome, Recipe
from passviz.trace.recipe import StopCause
from passviz.trace.writer import TraceWriter
from passviz.versions import installed_versions, mismatch
from passviz.worker.containment import Containment
from passviz.worker.target import Target

if TYPE_CHECKING:
    from passviz.capture.recorder import Recorder

# Ends the process, with the user's bad input if that is why.
Leave = Callable[[InputError | None], NoReturn]

_TRIAL_ENDS = "A pass is switched off, so the script was not run beyond its last lowering."


class Run:
    """One recording. `record` runs its target; `begin` and `end` go around code that runs anyway.

    It waits for the target to import torch, which reads the environment as it loads. Bad input
    raises InputError. Any other end of the lowering is the trace's outcome.
    """

    active: ClassVar[Run | None] = None

    def __init__(
        self,
        request: Request,
        file: BinaryIO,
        target: Target,
        leave: Leave | None = None,  # None where the process is not passviz's own
    ) -> None:
        self.request = request
        self.target = target
        self.recorder: Recorder | None = None
        self.switches_asked: list[Asked] = []
        self._leave = leave
        self._versions = installed_versions()
        self.writer = TraceWriter(file, self.header())
        self._exits = ExitStack()
        self._stopping: Outcome | None = None
        self._ending = False
        self._passes_seen: set[tuple[str, int]] = set()
        self._pid = os.getpid()
        self._began = self._clock_start = time.monotonic()

    def header(self) -> Recipe:
        return replace(self.request.recipe, versions=self._versions, private_key=None)

    def record(self, observers: Sequence[Observer] = ()) -> Outcome:
        try:
            self.begin(observers)
            self.target.execute()
        except BaseException as error:
            bad_input = next((e for e in causes(error) if isinstance(e, InputError)), None)
            outcome = self.end(error)
            if bad_input:
                raise bad_input from None
        else:
            outcome = self.end(None)
        is_interrupted = outcome.status == "stopped" and outcome.stopped_by != "isolation"
        if not is_interrupted and not (self.recorder and self.recorder.has_graphs):
            raise InputError(self.target.why_nothing_was_recorded(outcome))
        return outcome

    def begin(self, observers: Sequence[Observer] = ()) -> None:
        Run.active = self
        if wrong_pair := mismatch(self._versions):
            self.writer.note(wrong_pair)
        if self._leave:
            self._exits.enter_context(signals.handling({signals.STOP: self._on_stop_signal}))
        patches = Patches()
        self._exits.callback(patches.remove)
        patches.after_import("torch", lambda torch: self._attach(torch, observers))

    def end(self, error: BaseException | None) -> Outcome:
        Run.active, self._ending = None, True
        outcome = replace(self._outcome(error), seconds=time.monotonic() - self._began)
        if outcome.stopped_by in ("missing-sdk", "isolation"):
            error = None  # the lowering did all that it can do here
        try:
            self._exits.__exit__(type(error) if error else None, error, None)
        finally:
            outcome = self.target.completed(outcome, self.request)
            # A full disk ends the trace, which then says that it is cut short, not the program.
            with suppress(OSError):
                if Containment.active and outcome.stopped_by != "isolation":
                    for text in Containment.active.notes():
                        self.writer.note(text)
                self.writer.end(outcome)
        return outcome

    def resume(self, request: Request, parked_seconds: float) -> None:
        """Go on under other switches. The lowering so far is what they would have given."""
        assert self.recorder
        self.request, self._pid = request, os.getpid()
        self.recorder.switches = self._switches()
        self._began += parked_seconds
        self._clock_start = time.monotonic()

    def stop(self, cause: StopCause) -> NoReturn:
        """End the run here. A script cannot catch this, since the process leaves."""
        if self._stopping is None:
            self._stopping = replace(self._interrupted(), stopped_by=cause)
        if self._leave is None or self._ending or (self.recorder and self.recorder.in_pass):
            raise RunStopped
        self.end(RunStopped())
        self._leave(None)

    def pass_due(self, name: str, run: int) -> None:
        self._passes_seen.add((name, run))
        if self.request.alters_program:
            self._begin_trial()

    def program_finished(self) -> None:
        extent = self.request.extent
        if extent and extent.ends_with_program and self.target.programs >= extent.programs:
            self._end_trial()

    def _begin_trial(self) -> None:
        if Containment.active and self.request.recipe.script:
            Containment.active.begin_trial(self._end_trial_if_complete)

    def _end_trial_if_complete(self) -> None:
        """The script is reaching outside, which it need not do once all its graphs are known."""
        extent = self.request.extent
        if extent is None or self.target.programs < extent.programs:
            return
        if extent.last_pass in self._passes_seen and not (self.recorder and self.recorder.in_pass):
            self._end_trial()

    def _end_trial(self) -> None:
        is_trial = Containment.active and Containment.active.is_trial
        if is_trial and self._leave and not self._ending and os.getpid() == self._pid:
            self.writer.note(_TRIAL_ENDS)
            self.end(None)
            self._leave(None)

    def _refuse(self, message: str) -> NoReturn:
        if self._leave:
            self._leave(InputError(message))
        raise InputError(message)

    def _on_stop_signal(self, number: int, frame: object) -> None:
        if os.getpid() != self._pid:  # a child that the run has forked
            os._exit(signals.exit_code(number))
        if not self._ending:
            self.stop(self._interrupted().stopped_by or "user")

    def _attach(self, torch: ModuleType, observers: Sequence[Observer]) -> None:
        from passviz.capture.recorder import Recorder

        monitored = (each for monitor in self._monitors() for each in monitor.observers())
        everyone = [*observers, *monitored]
        if self._leave:
            everyone.append(_AfterPass(self._leave_if_stopping))
        recorder = Recorder(self.writer, self._switches(), everyone, self.target.injected)
        self.recorder = self._exits.enter_context(recorder)
        self.target.attach(recorder)
        if self.request.recipe.script and Containment.active:
            # It comes after the target's observer, which counts the programs.
            recorder.observers.append(_TrialProgress(self))

    def _monitors(self) -> list[Monitor]:
        request = self.request
        wanted = set(request.tasks)
        if request.check or request.numerics:
            wanted.add("check")
        if self._leave:
            wanted.add("debug")  # a worker's input is empty, so a breakpoint() needs its help
        context = MonitorContext(request, self.writer, self.stop, self._refuse)
        names = [name for name, tool in TOOLS.items() if name in wanted or tool.monitors_every_run]
        return [tool_module(name, "live.monitor").MONITOR(context) for name in names]

    def _leave_if_stopping(self) -> None:
        if self._stopping and self._leave and not self._ending:
            self.end(RunStopped())
            self._leave(None)

    def _switches(self) -> Switches:
        recipe = self.request.recipe
        given = (recipe.file_switches, recipe.option_switches, recipe.switch_file)
        return _LoggedSwitches(*given, self.switches_asked, self._begin_trial)

    def _outcome(self, error: BaseException | None) -> Outcome:
        if self._stopping:
            return self._stopping
        if error is None:
            return Outcome("done")
        if isinstance(error, SdkMissing):
            return Outcome("stopped", message=str(error), stopped_by="missing-sdk")
        if isinstance(error, KeyboardInterrupt) or any(
            isinstance(e, BdbQuit) for e in causes(error)
        ):
            return self._interrupted()
        message = self.target.failure_text(error)
        if message and Containment.active and (why := Containment.active.why_stopped(error)):
            return Outcome("stopped", message=why, stopped_by="isolation")
        return Outcome("failed", message=message) if message else Outcome("done")

    def _interrupted(self) -> Outcome:
        return self.request.stopped_after(time.monotonic() - self._clock_start)


class _AfterPass(Observer):
    def __init__(self, call: Callable[[], None]) -> None:
        self._call = call

    def step_ends(
        self, step: LiveStep, graph: LiveGraph, changed: bool, error: BaseException | None
    ) -> None:
        self._call()


class _TrialProgress(Observer):
    def __init__(self, run: Run) -> None:
        self._run = run

    def pass_due(self, name: str, run: int) -> None:
        self._run.pass_due(name, run)

    def program_finished(self, program: LiveProgram) -> None:
        self._run.program_finished()


@dataclass(frozen=True)
class _LoggedSwitches(Switches):
    """Switches that keep the questions put to them, which are all that a lowering knows of them."""

    asked: list[Asked] = field(default_factory=list)
    on_skip: Callable[[], None] = field(default=lambda: None)

    def decide(self, name: str, run: int, required: bool) -> Decision:
        self.asked.append((name, run, required))
        decision = super().decide(name, run, required)
        if not decision.enabled:
            self.on_skip()
        return decision


def _leave_the_trace_to_the_parent() -> None:
    """A forked child shares the file, and would write its own steps into the middle."""
    if Run.active:
        with suppress(OSError, ValueError), open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), Run.active.writer.file.fileno())


os.register_at_fork(after_in_child=_leave_the_trace_to_the_parent)
