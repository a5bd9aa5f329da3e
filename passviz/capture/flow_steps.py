"""Writes the steps around passes (stages, partitions and rounds) and the changes between them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from passviz.capture.dispatcher import ObserverDispatcher
from passviz.capture.failures import describe_error, failing_function, is_stop
from passviz.capture.guard import RecorderGuard, guarded
from passviz.capture.loops.events import NestedStep
from passviz.capture.loops.journal import Journal
from passviz.capture.observer import LiveStep
from passviz.capture.pass_objects import GraphHandle
from passviz.capture.snapshots.recorded_graph import Change, unknown_origins
from passviz.capture.snapshots.tracked_graph import TrackedGraph
from passviz.capture.snapshots.tracker import CompilePlace, GraphTracker
from passviz.capture.sources import Sources
from passviz.capture.step_lock import StepLock
from passviz.capture.switching import PassSwitcher
from passviz.capture.tracebacks import causes
from passviz.switches import Switches
from passviz.trace import Error, Step
from passviz.trace.step import Kind
from passviz.trace.writer import TraceWriter

DEFERS_INTERRUPTS = True  # read by `guard`

_UNATTRIBUTED = "between passes"
_EDITORS_NAMED = 3
_THREAD_MISSED = (
    "A lowering in a second thread was not recorded, because the first thread seemed to be waiting "
    "for it in the middle of a step."
)


@dataclass
class OpenStep:
    """A stage, partition or round that has begun and not yet ended."""

    step: Step
    start: float
    nested: NestedStep | None = None  # set if the step lies inside a pass
    runs_users_code: bool = False  # it is a stage of a backend that is not Inductor
    # Step fields that are known only at its end.
    fields: dict[str, Any] = field(default_factory=dict)


class FlowSteps:
    """Records what happens around passes, and maps live graphs to recorded ones."""

    def __init__(
        self, writer: TraceWriter, switches: Switches, dispatcher: ObserverDispatcher
    ) -> None:
        self.writer = writer
        self.switcher = PassSwitcher(switches)
        self.dispatcher = dispatcher
        self.guard: RecorderGuard = dispatcher.guard
        self.sources = Sources(writer)
        self.tracks = GraphTracker(writer, self.sources, dispatcher.node_described)
        self.journal = Journal(self.guard, self.tracks)
        self.scopes: list[OpenStep] = []
        self.exclusive = False  # if set, only graphs derived from a declared model are recorded
        self.latest: TrackedGraph | None = None
        # These methods were given the same program object as an earlier method.
        self.duplicate_methods: list[str] = []
        self.managers = 0  # how many pass managers are running
        self.settled = False  # only a pass manager's code has run since the weights were last read
        # Called with each graph that is located.
        self.on_use: Callable[[TrackedGraph], None] | None = None
        self.lowerings = 0  # how many functions are running that lower through several stages
        self.before_step: Callable[[], None] = lambda: None  # ends a detected function's step
        self.before_stage: Callable[[GraphHandle], None] = lambda handle: None
        self.lock = StepLock(lambda: (self.guard.overhead, self.journal.tick))
        self._reported: tuple[BaseException, Error] | None = None

    @property
    def stage(self) -> str:
        return next((s.step.name for s in reversed(self.scopes) if s.step.kind == "stage"), "")

    @property
    def in_lowering(self) -> bool:
        """Whether a framework's own lowering is running."""
        return self.lowerings > 0 or any(not scope.runs_users_code for scope in self.scopes)

    @contextmanager
    def recording(self) -> Iterator[bool]:
        """Wait until no other thread is in a step, and yield whether this one can be recorded."""
        thread = self.guard.thread
        if thread.muted or thread.busy or self.guard.fault or not self.take_turn():
            yield False
            return
        try:
            self.before_step()
            yield True
        finally:
            self.lock.release()
            self.guard.deliver_interrupt()

    def take_turn(self) -> bool:
        """Acquire `lock`, or say in the trace that this thread's work goes unrecorded."""
        if self.lock.acquire():
            return True
        self.dispatcher.not_recorded(_THREAD_MISSED)
        return False

    @guarded
    def locate(
        self, handle: GraphHandle | None, name: str = "forward", label: str = _UNATTRIBUTED
    ) -> TrackedGraph | None:
        """Return the tracked graph for a live graph that is about to be used, brought up to date.
        Return None if it is not the model, but for example a pattern that a pass lowers for
        itself."""
        if handle is None:
            return None
        tracks = self.tracks
        if self.journal.passes:
            descent = tracks.descent(handle.graph)
            if descent is None or tracks.ancestry.visits.open:
                return None
            self.journal.sync(descent.track, handle)
            return descent.track
        if not tracks.is_whole(handle.graph):
            # It may be a piece of the model, which becomes a branch once its parent is read.
            self._write_between(label, self.latest, tracks.flush())
        descent = tracks.descent(handle.graph)
        if descent is None or not tracks.is_whole(handle.graph):
            is_scratch = self.exclusive or any(not each.runs_users_code for each in self.scopes)
            return None if is_scratch else self.adopt(name, handle)
        track: TrackedGraph = descent.track
        reverts = None
        if descent.epoch < track.epoch:
            if track.last_input is None or descent.epoch < track.last_input[0]:
                # The same model is being lowered again.
                return self.adopt(
                    self.duplicate_methods.pop(0) if self.duplicate_methods else name, handle
                )
            label, reverts = "result dropped", track.last_input[1]
        if self.on_use:
            self.on_use(track)
        self.catch_up(track, handle, label, reverts)
        return track

    @guarded
    def adopt(
        self, name: str, handle: GraphHandle, place: CompilePlace | None = None
    ) -> TrackedGraph:
        track = self.latest = self.tracks.new_method(name, handle, place)
        self.dispatcher.graph_appears(self.tracks, track)
        return track

    @guarded
    def name_method(self, track: TrackedGraph, name: str) -> None:
        """Give a method its real name. A quantizer sees the graph long before the name is known."""
        if self.tracks.rename(track, name):
            self.dispatcher.graph_renamed(track.info)

    @guarded
    def catch_up(
        self,
        track: TrackedGraph,
        handle: GraphHandle,
        label: str,
        reverts: int | None = None,
        seconds: float | None = None,
    ) -> None:
        if self.journal.passes:
            self.journal.sync(track, handle)
            return
        self.latest = track
        settled = self.settled and all(program in track.programs for program in handle.programs)
        changes = self.tracks.sync(track, handle, "touched" if settled else "weights")
        self._write_between(label, track, changes, reverts, seconds)

    @contextmanager
    def scope(self, kind: Kind, name: str, track: TrackedGraph | None) -> Iterator[None]:
        depth = len(self.scopes)
        self.open(kind, name, track)
        try:
            yield
        except BaseException as error:
            self.close(depth, error)
            raise
        self.close(depth)

    @guarded
    def open(self, kind: Kind, name: str, track: TrackedGraph | None, **fields: Any) -> None:
        step = Step(kind, name, track.info.id if track else None, **fields)
        scope = OpenStep(step, self.guard.clock())
        if self.journal.passes:
            scope.nested = NestedStep(step)
            self.journal.begin(scope.nested)
        else:
            self.writer.open(step)
            self.writer.flush()
        self.scopes.append(scope)

    @guarded
    def close(self, depth: int, raised: BaseException | None = None) -> None:
        """Close scopes until `depth` remain."""
        error = self.blame(raised) if raised and len(self.scopes) > depth else None
        while len(self.scopes) > depth:
            scope = self.scopes.pop()
            seconds = self.guard.clock() - scope.start
            step = replace(scope.step, seconds=seconds, error=error, **scope.fields)
            if scope.nested:
                scope.nested.step = step
                self.journal.end(scope.nested)
            else:
                self.writer.close(step)
                self.writer.flush()

    @guarded
    def blame(self, raised: BaseException, name: str = "", pattern: str = "") -> Error | None:
        """Return the error to put on the steps around a failure. If no pass raised the exception, a
        failed step is written for it first."""
        if is_stop(raised) or self.journal.passes:
            return None
        if not (self._reported and any(c is self._reported[0] for c in causes(raised))):
            track = self.latest
            self._write_between(_UNATTRIBUTED, track, self.tracks.flush())
            error = self.describe(raised, {})
            name = name or failing_function(raised)
            step = Step("between", name, track.info.id if track else None, at=error.at, error=error)
            step_id = self.writer.leaf(replace(step, pattern=pattern))
            self.writer.flush()
            if track:
                live = LiveStep(step_id, "between", name, 0, self.stage, None)
                self.dispatcher.step_ends(live, self.tracks, track, False, raised)
        return replace(self._reported[1], traceback="") if self._reported else None

    @guarded
    def finish(self, raised: BaseException | None) -> None:
        if isinstance(raised, Exception):
            self.blame(raised)
        else:
            self._write_between(_UNATTRIBUTED, self.latest, self.tracks.flush())
        self.close(0)

    def describe(self, raised: BaseException, ranks: dict[str, int]) -> Error:
        error = describe_error(raised, ranks, self.sources, self.tracks.ancestry)
        if switches := self.switcher.switches:
            mention = f"Switches in force: {switches.describe()}"
            error = replace(error, message=f"{error.message}\n{mention}".lstrip())
        self._reported = raised, error
        return error

    def _write_between(
        self,
        name: str,
        track: TrackedGraph | None,
        changes: Sequence[Change],
        reverts: int | None = None,
        seconds: float | None = None,
    ) -> None:
        deltas = [change.delta for change in changes]
        real = [change for change in changes if change.edits]
        editors, self.journal.editors = self.journal.editors, {}
        if not real or track is None:
            if deltas:
                self.writer.relabel(deltas)
            return
        notes = unknown_origins(real)
        step = Step("between", name, track.info.id, seconds=seconds, notes=notes, reverts=reverts)
        if editors and name == _UNATTRIBUTED:
            name = ", ".join([*editors][:_EDITORS_NAMED])
            name += " and others" if len(editors) > _EDITORS_NAMED else ""
            step = replace(step, name=name, at=self.sources.name(next(iter(editors.values()))))
        step_id = self.writer.leaf(step, deltas)
        self.writer.flush()
        live = LiveStep(step_id, "between", name, 0, self.stage, None)
        self.dispatcher.step_ends(live, self.tracks, track, True, None)
