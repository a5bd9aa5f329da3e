"""Records one request, whatever its target, from the first line of its trace to the last."""

from __future__ import annotations

import os
import sys
import time
from bdb import BdbQuit
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, BinaryIO, ClassVar, NoReturn

import msgspec
from msgspec.structs import replace

from passviz import signals
from passviz.capture.monitor import Monitor, MonitorContext
from passviz.capture.observer import LiveGraph, LiveStep, Observer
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
from passviz.worker.children.launching import PASS_SKIPPED, Launcher, Parent
from passviz.worker.children.merging import ChildTraces
from passviz.worker.containment import Containment
from passviz.worker.target import Target
from passviz.worker.trial import Trial

if TYPE_CHECKING:
    from passviz.capture.recorder import Recorder

# This ends the process. Its argument is the error to report, if the user's input was bad.
Leave = Callable[[InputError | None], NoReturn]

# A child process numbers its graphs and nodes from its own number times this.
_IDS_PER_PROCESS = 10**7


class Run:
    """One recording. `record` runs its target, while `begin` and `end` go around a user's block.

    It waits for the target to import torch, because torch reads the environment as it loads. Bad
    input raises InputError. Any other end of the lowering becomes the trace's outcome.
    """

    active: ClassVar[Run | None] = None

    def __init__(
        self,
        request: Request,
        file: BinaryIO,
        target: Target,
        leave: Leave | None = None,  # None if the process is the user's and not a worker
        parent: Parent | None = None,  # set in a child process of the recorded program
        child_number: int = 0,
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
        self._ending = self._is_abandoned = False
        self._trial = Trial(self, self._end_early)
        self._parent, self._child_number = parent, child_number
        self._children = ChildTraces()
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
        has_graphs = self._children.any_found or (self.recorder and self.recorder.has_graphs)
        if not (is_interrupted or has_graphs):
            raise InputError(self.target.why_nothing_was_recorded(outcome))
        return outcome

    def begin(self, observers: Sequence[Observer] = ()) -> None:
        Run.active = self
        if wrong_pair := mismatch(self._versions):
            self.writer.note(wrong_pair)
        if self._leave:
            self._exits.enter_context(signals.handling({signals.STOP: self._on_stop_signal}))
        if not (self.request.recipe.model or self.request.recipe.sample):
            self._exits.enter_context(Launcher(self._for_child))
        if self._parent:
            self._trial.begin_when(Path(self._parent.folder, PASS_SKIPPED).exists)
        patches = Patches()
        self._exits.callback(patches.remove)
        patches.after_import("torch", lambda torch: self._attach(torch, observers))

    def end(self, error: BaseException | None) -> Outcome:
        if self._is_abandoned:  # A forked child has run on to the end of its parent's code.
            from passviz.worker.children.child import ChildRecording

            ChildRecording.end_current()
            return Outcome("stopped")
        Run.active, self._ending = None, True
        outcome = replace(self._outcome(error), seconds=time.monotonic() - self._began)
        if outcome.stopped_by in ("missing-sdk", "isolation"):
            error = None  # the lowering did all that it can do here
        try:
            self._exits.__exit__(type(error) if error else None, error, None)
        finally:
            with suppress(OSError):
                self._merge_children()
            outcome = self.target.completed(outcome, self.request)
            # A full disk must not end the program. The trace will show that it is cut short.
            with suppress(OSError):
                if Containment.active and outcome.stopped_by != "isolation":
                    for text in Containment.active.notes():
                        self.writer.note(text)
                self.writer.end(outcome)
        return outcome

    def abandon(self) -> None:
        """In a forked child, stop recording without writing anything more."""
        _leave_the_trace_to_the_parent()
        Run.active, self._is_abandoned = None, True
        if self.recorder:
            self.recorder.abandon()
        with suppress(ValueError):  # Only the main thread can restore signal handlers.
            self._exits.close()

    @property
    def is_own_process(self) -> bool:
        return os.getpid() == self._pid

    @property
    def is_child(self) -> bool:
        return self._parent is not None

    def is_in_step(self) -> bool:
        return bool(self.recorder and self.recorder.in_step)

    def why_not_forkable(self) -> str:
        """Return why no checkpoint can be made now, or an empty string. A checkpoint would not know
        which switches a child process has consulted."""
        if self._children.exist():
            return "it has used torch in a child process"
        return self.target.why_not_forkable()

    def resume(self, request: Request, parked_seconds: float) -> None:
        """Continue from a checkpoint under other switches, which agree with the lowering so far."""
        assert self.recorder
        self.request, self._pid = request, os.getpid()
        self.recorder.switches = self._switches()
        self._children = ChildTraces()
        self._began += parked_seconds
        self._clock_start = time.monotonic()

    def stop(self, cause: StopCause) -> NoReturn:
        """End the run now. A script cannot catch this, because the process exits."""
        if self._stopping is None:
            self._stopping = replace(self._interrupted(), stopped_by=cause)
        if self._leave is None or self._ending or (self.recorder and self.recorder.in_pass):
            raise RunStopped
        self.end(RunStopped())
        self._leave(None)

    def _end_early(self, note: str) -> None:
        if self._leave and not self._ending and self.is_own_process:
            self.writer.note(note)
            self.end(None)
            self._leave(None)

    def _on_skip(self) -> None:
        if self._parent:
            with suppress(OSError):
                Path(self._parent.folder, PASS_SKIPPED).touch()
        self._trial.begin()

    def _for_child(self) -> Parent | None:
        """Return what to tell a child. One that a pass or a stage starts is a part of that step."""
        if self.recorder:
            self.recorder.end_detected_function()
        if self.is_in_step():
            return None
        if self._parent:
            return self._parent
        self._trial.begin_when(self._children.a_pass_was_skipped)
        # The tools' tasks name steps by their numbers in this process, so a child only checks.
        request = Request(
            self.request.recipe, check=self.request.check, numerics=self.request.numerics
        )
        folder, is_contained = str(self._children.folder()), Containment.active is not None
        return Parent(folder, msgspec.json.encode(request).decode(), sys.prefix, is_contained)

    def _merge_children(self) -> None:
        recorder = self.recorder
        names, labels = (recorder.graph_names, recorder.source_labels) if recorder else ([], {})
        for outcome in self._children.merge(self.writer, self.writer.step_count, names, labels):
            self.target.add_programs_of(outcome)

    def _refuse(self, message: str) -> NoReturn:
        if self._leave:
            self._leave(InputError(message))
        raise InputError(message)

    def _on_stop_signal(self, number: int, frame: object) -> None:
        if not self.is_own_process:
            os._exit(signals.exit_code(number))
        if not self._ending:
            self.stop(self._interrupted().stopped_by or "user")

    def _attach(self, torch: ModuleType, observers: Sequence[Observer]) -> None:
        from passviz.capture.recorder import Recorder

        monitored = (each for monitor in self._monitors() for each in monitor.observers())
        everyone = [*observers, *monitored]
        if self._leave:
            everyone.append(_AfterPass(self._leave_if_stopping))
        first_id = self._child_number * _IDS_PER_PROCESS
        recorder = Recorder(self.writer, self._switches(), everyone, self.target.injected, first_id)
        self.recorder = self._exits.enter_context(recorder)
        self.target.attach(recorder)
        # It comes after the target's observer, which counts the programs.
        recorder.observers.append(self._trial)

    def _monitors(self) -> list[Monitor]:
        request = self.request
        wanted = set(request.tasks)
        if request.check or request.numerics:
            wanted.add("check")
        if self._leave:
            # A worker has no standard input, so a breakpoint() needs this monitor.
            wanted.add("debug")
        context = MonitorContext(
            request, self.writer, self.stop, self._refuse, self.target.injected
        )
        names = [name for name, tool in TOOLS.items() if name in wanted or tool.monitors_every_run]
        return [tool_module(name, "live.monitor").MONITOR(context) for name in names]

    def _leave_if_stopping(self) -> None:
        if self._stopping and self._leave and not self._ending:
            self.end(RunStopped())
            self._leave(None)

    def _switches(self) -> Switches:
        recipe = self.request.recipe
        given = (recipe.file_switches, recipe.option_switches, recipe.switch_file)
        return _LoggedSwitches(*given, self.switches_asked, self._on_skip)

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


@dataclass(frozen=True)
class _LoggedSwitches(Switches):
    """Switches that log each query. The log shows whether other switches would give the same
    run."""

    asked: list[Asked] = field(default_factory=list)
    on_skip: Callable[[], None] = field(default=lambda: None)

    def decide(self, name: str, run: int, required: bool) -> Decision:
        self.asked.append((name, run, required))
        decision = super().decide(name, run, required)
        if not decision.enabled:
            self.on_skip()
        return decision


def _leave_the_trace_to_the_parent() -> None:
    """Redirect a forked child's copy of the trace file, so that it cannot write into its
    parent's."""
    if Run.active and not Run.active.is_own_process:
        with suppress(OSError, ValueError), open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), Run.active.writer.file.fileno())


os.register_at_fork(after_in_child=_leave_the_trace_to_the_parent)
