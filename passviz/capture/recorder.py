"""The recorder, which ties together the hooks, the steps and the observers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from passviz.capture.dispatcher import ObserverDispatcher
from passviz.capture.flow_steps import FlowSteps
from passviz.capture.functions import intercepted
from passviz.capture.functions.detected import DetectedFunctions
from passviz.capture.hooks.attach import attach
from passviz.capture.hooks.installer import HookInstaller
from passviz.capture.injected import InjectedPass
from passviz.capture.loops.loop_probes import LoopProbes
from passviz.capture.loops.turns import Turns
from passviz.capture.observer import Observer
from passviz.capture.pass_objects import GraphHandle, handle_of
from passviz.capture.pass_steps import PassSteps
from passviz.capture.patches import Patches
from passviz.errors import InputError
from passviz.switches import Switches
from passviz.switches.program import ProgramSwitches
from passviz.trace.writer import TraceWriter


class Recorder:
    """Records the lowerings that run while it is entered.

    The caller ends the trace. An exception that leaves the block becomes a failed step.
    """

    def __init__(
        self,
        writer: TraceWriter,
        switches: Switches | None = None,
        observers: Sequence[Observer] = (),
        extras: Sequence[InjectedPass] = (),
        first_id: int = 0,  # the ids of graphs and nodes count on from here
    ) -> None:
        self.writer = writer
        self._dispatcher = ObserverDispatcher(writer, observers)
        self._flow = FlowSteps(
            writer, Switches() if switches is None else switches, self._dispatcher
        )
        self._flow.tracks.number_from(first_id)
        self._patches = Patches()
        self._is_abandoned = False
        turns = Turns(self._flow.journal)
        self._probes = LoopProbes(self._patches, turns)
        self.passes = PassSteps(self._flow, self._probes, turns, extras)
        self._detected = DetectedFunctions(self._flow, self.passes, turns)
        self._flow.before_step = self._detected.before_step
        self._flow.before_stage = self.passes.end_functions
        self.places = HookInstaller(self._patches, self.note)
        self._exits = ExitStack()

    @property
    def switches(self) -> Switches:
        return self._flow.switcher.switches

    @switches.setter
    def switches(self, switches: Switches) -> None:
        self._flow.switcher.switches = switches

    @property
    def observers(self) -> list[Observer]:
        return self._dispatcher.observers

    @property
    def fault(self) -> Exception | None:
        """The error that stopped the recording, if there was one."""
        return self._flow.guard.fault

    @property
    def in_pass(self) -> bool:
        return bool(self._flow.journal.passes)

    @property
    def in_step(self) -> bool:
        """Whether this thread is inside a pass or a stage, or in the recorder's own work."""
        flow, thread = self._flow, self._flow.guard.thread
        is_open = bool(flow.journal.passes or flow.scopes) and not flow.lock.is_held_by_another()
        return is_open or thread.muted or thread.busy

    @property
    def graph_names(self) -> list[str]:
        return list(self._flow.tracks.names.values())

    @property
    def source_labels(self) -> dict[str, str]:
        """The label of each source file that the trace refers to, by path."""
        return self._flow.sources.labels

    @property
    def has_graphs(self) -> bool:
        return bool(self._flow.tracks.names)

    @property
    def own_seconds(self) -> float:
        """The time spent on snapshots, steps and observers. The hooks' quick checks are not
        timed."""
        return self._flow.guard.overhead

    def __enter__(self) -> Recorder:
        if ProgramSwitches.recording:
            raise InputError("A recording is already under way in this process.")
        with ExitStack() as exits:
            ProgramSwitches.recording = True
            exits.callback(setattr, ProgramSwitches, "recording", False)
            if program := ProgramSwitches.active:  # The recorder's own hooks apply its switches.
                exits.enter_context(program.unhooked())
            exits.callback(self._patches.remove)
            exits.enter_context(self._flow.guard.deferring_interrupts())
            attach(self.places, self._flow, self.passes, self._probes, self._detected)
            self._exits = exits.pop_all()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._is_abandoned:
            return
        with self._exits:
            self._detected.interrupt(error)
            with self._flow.guard.muted():
                is_stopped = not isinstance(error, Exception | SystemExit | None)
                extra = [each.extra_programs() for each in self.observers if not is_stopped]
            for name, program in (item for each in extra for item in each.items()):
                self.follow(program, name)
            self._flow.finish(error)
            if error is None:
                self._flow.guard.run(self.passes.report_idle_extras)
            self._dispatcher.recording_ends(error)
        if error is None:
            self._flow.guard.deliver_interrupt()

    def end_detected_function(self) -> None:
        """End the step of a function that has edited a graph, and now goes on to other work."""
        self._detected.before_step()

    def abandon(self) -> None:
        """Remove the hooks without finishing the trace, which a forked child must not write."""
        self._is_abandoned = True
        with suppress(ValueError):  # Only the main thread can restore signal handlers.
            self._exits.close()

    def follow(self, program: Any, name: str = "forward") -> None:
        """Declare the model. From then on, graphs that are not derived from a declared one are
        ignored."""
        handle = handle_of(program)
        if handle is None:
            raise TypeError(f"{type(program).__name__} holds no fx graph")
        self._flow.exclusive = True
        self._flow.adopt(name, handle)

    def look_for_functions(self) -> Callable[[], None]:
        """Intercept the user's graph-editing functions. Return a function that searches for new
        ones."""
        return intercepted.install(self.places, self.passes)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Record a block as a stage, for a phase whose start and end no hook can see."""
        flow = self._flow
        with flow.recording(), flow.scope("stage", name, flow.latest):
            yield
            if flow.latest and flow.latest.graph:
                flow.catch_up(flow.latest, GraphHandle(flow.latest.graph), f"end of {name}")

    def not_recorded(self, reason: str) -> None:
        """Say that a part of the program's lowering is missing from the trace, and why."""
        self._dispatcher.not_recorded(reason)

    def note(self, text: str) -> None:
        self._dispatcher.note_once(text)
