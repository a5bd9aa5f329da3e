"""Calls the observers, and keeps their exceptions from reaching the lowering."""

from __future__ import annotations

from bdb import BdbQuit
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

from torch import fx

from passviz.capture.guard import RECORDING_LOCK, RecorderGuard
from passviz.capture.loops.journal import TurnWatcher
from passviz.capture.observer import LiveCompile, LivePattern, LiveProgram, LiveStep, Observer
from passviz.capture.snapshots.constants import outside_modes
from passviz.capture.snapshots.tracked_graph import TrackedGraph
from passviz.capture.snapshots.tracker import GraphTracker
from passviz.diagnostics import log
from passviz.trace import GraphInfo, Node
from passviz.trace.coverage import Coverage
from passviz.trace.writer import TraceWriter


class ObserverDispatcher:
    """Sends each recording event to the observers. Graph edits that they make are not recorded."""

    def __init__(self, writer: TraceWriter, observers: Sequence[Observer]) -> None:
        self.observers = list(observers)
        self.guard = RecorderGuard(self._note_crash)
        self._writer = writer
        self._notes: set[str] = set()

    def note_once(self, text: str) -> None:
        if text not in self._notes:
            self._notes.add(text)
            self._writer.note(text)
            self._writer.flush()

    def not_recorded(self, reason: str) -> None:
        """Say, once for each reason, that a part of the lowering is missing from the trace."""
        with RECORDING_LOCK:
            if reason not in self._notes:
                self._notes.add(reason)
                self._writer.coverage(Coverage("recording", "skipped", reason))
                self._writer.flush()

    def pass_due(self, name: str, run: int) -> None:
        self._notify(Observer.pass_due, lambda: (name, run))

    def graph_appears(self, tracks: GraphTracker, track: TrackedGraph) -> None:
        self._notify(Observer.graph_appears, lambda: (tracks.live(track),))

    def pass_begins(self, step: LiveStep, tracks: GraphTracker, track: TrackedGraph) -> None:
        self._notify(Observer.pass_begins, lambda: (step, tracks.live(track)))

    def step_ends(
        self,
        step: LiveStep,
        tracks: GraphTracker,
        track: TrackedGraph,
        changed: bool,
        error: BaseException | None,
    ) -> None:
        self._notify(Observer.step_ends, lambda: (step, tracks.live(track), changed, error))

    def inner_pass_begins(self, name: str, run: int, subject: object) -> None:
        self._notify(Observer.inner_pass_begins, lambda: (name, run, subject))

    def inner_pass_ends(self, name: str, run: int, error: BaseException | None) -> None:
        self._notify(Observer.inner_pass_ends, lambda: (name, run, error))

    def graph_renamed(self, info: GraphInfo) -> None:
        self._notify(Observer.graph_renamed, lambda: (info,))

    def compile_begins(self, compile: LiveCompile) -> None:
        self._notify(Observer.compile_begins, lambda: (compile,))

    def matcher_begins(self, matcher: object, graph: fx.Graph) -> None:
        self._notify(Observer.matcher_begins, lambda: (matcher, graph))

    def pattern_begins(self, pattern: LivePattern) -> None:
        self._notify(Observer.pattern_begins, lambda: (pattern,))

    def pattern_ends(
        self, pattern: LivePattern, touched: Sequence[fx.Node], error: BaseException | None
    ) -> None:
        self._notify(Observer.pattern_ends, lambda: (pattern, touched, error))

    def graph_finished(self, tracks: GraphTracker, track: TrackedGraph) -> None:
        self._notify(Observer.graph_finished, lambda: (tracks.live(track),))

    def graph_compiled(self, tracks: GraphTracker, track: TrackedGraph, compiled: object) -> None:
        self._notify(Observer.graph_compiled, lambda: (tracks.live(track), compiled))

    def backend_returned(self, tracks: GraphTracker, track: TrackedGraph, compiled: object) -> None:
        self._notify(Observer.backend_returned, lambda: (tracks.live(track), compiled))

    def program_finished(self, program: LiveProgram) -> None:
        self._notify(Observer.program_finished, lambda: (program,))

    def recording_ends(self, error: BaseException | None) -> None:
        self._notify(Observer.recording_ends, lambda: (error,))

    def node_described(self, node: Node, live: fx.Node, held: Any) -> None:
        for observer in self.observers:
            if type(observer).node_described is not Observer.node_described:
                observer.node_described(node, live, held)

    def turn_watcher(self, step: LiveStep) -> TurnWatcher | None:
        """Return a callback for each loop turn, or None if no observer overrides `turn`. There can
        be millions of turns, so the call is avoided where possible."""
        listeners = [each for each in self.observers if type(each).turn is not Observer.turn]

        def watch(tick: int, frame: FrameType, current_node: fx.Node | None) -> bool:
            return sum(bool(each.turn(step, tick, frame, current_node)) for each in listeners) > 0

        return watch if listeners else None

    def _note_crash(self, text: str) -> None:
        self._writer.coverage(Coverage("recording", "crashed", text))
        self._writer.flush()

    def _notify(self, event: Callable[..., None], arguments: Callable[[], tuple[Any, ...]]) -> None:
        """Call the `Observer` method `event` on each observer that overrides it. The arguments are
        built once, and only if they are needed."""
        name, made = event.__name__, None
        for observer in [each for each in self.observers if getattr(type(each), name) is not event]:
            try:
                with self.guard.muted(untimed=True), outside_modes():
                    made = made or arguments()
                    getattr(observer, name)(*made)
            except BdbQuit:
                raise
            except Exception as error:
                if self.guard.strict:
                    raise
                self.observers.remove(observer)
                log.exception("an observer failed")
                self._note_crash(
                    f"{type(observer).__name__} failed with {type(error).__name__}: {error}. "
                    "Its checks stop here."
                )
