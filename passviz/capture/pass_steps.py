"""Runs or skips each pass, as the switches say, and writes it as a step."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any

from msgspec.structs import replace

from passviz.capture.failures import is_stop
from passviz.capture.flow_steps import FlowSteps
from passviz.capture.guard import guarded
from passviz.capture.injected import InjectedPass, anchored_at, run_around
from passviz.capture.loops.events import NestedStep
from passviz.capture.loops.loop_probes import LoopProbes
from passviz.capture.loops.previews import Previews
from passviz.capture.loops.step_builder import StepBuilder
from passviz.capture.loops.turns import Turns
from passviz.capture.observer import LiveStep
from passviz.capture.pass_code import PassCode, code_of
from passviz.capture.pass_objects import (
    GraphHandle,
    claim_of,
    handle_of,
    name_of,
    programs_of,
)
from passviz.capture.pass_runner import PassFacts, PassRunner, Skip
from passviz.capture.snapshots.tracked_graph import TrackedGraph
from passviz.capture.switching import SwitchDecision
from passviz.errors import did_you_mean
from passviz.ownership import is_upstream, is_users_pass

DEFERS_INTERRUPTS = True  # read by `guard`


def unknown_loops(functions: Sequence[str]) -> str:
    return (
        f"The loops of {', '.join(functions)} are unknown: the source is missing or is not what "
        "was loaded, or a debugger is attached. Edits are still recorded, but not one by one."
    )


@dataclass(eq=False)
class RunningPass:
    """A pass whose step has begun."""

    nested: NestedStep
    facts: PassFacts
    track: TrackedGraph
    given: GraphHandle
    live: LiveStep | None  # only for an outermost pass
    epoch: int
    number: int  # the K of Name#K
    start: float = 0.0
    outer_state: tuple[bool, bool] = (False, False)  # the thread's `in_pass` and `in_detected`


class PassSteps(PassRunner):
    """Keeps track of the passes that are running, and writes each as a step."""

    def __init__(
        self, flow: FlowSteps, probes: LoopProbes, turns: Turns, extras: Sequence[InjectedPass]
    ) -> None:
        self.guard = flow.guard
        self.claims = 0  # how many passes have run without reporting modified=False
        self.latest: LiveStep | None = None  # the outermost pass that began last
        self._flow = flow
        self._journal = flow.journal
        self._probes, self._turns = probes, turns
        self._previews = Previews(flow.journal, flow.sources, flow.writer)
        self._extras = extras
        self._anchored: set[InjectedPass] = set()
        self._switcher = flow.switcher
        self._codes: dict[object, tuple[PassCode, list[str]]] = {}
        self._running: list[RunningPass] = []

    def run(
        self,
        subject: Any,
        given: Any,
        proceed: Callable[[], Any],
        skip: Skip,
        facts: PassFacts | None = None,
    ) -> Any:
        current = self.current
        if current is subject or (isinstance(subject, MethodType) and subject == current):
            return proceed()
        with self._flow.recording() as is_recorded:
            handle = handle_of(given)
            if is_recorded and handle is not None:
                handle = handle._replace(programs=programs_of(subject) + handle.programs)
            track = self._flow.locate(handle) if is_recorded else None
            if track is None or handle is None:
                return self._unrecorded(subject, proceed, skip)
            facts = facts or PassFacts(name_of(subject))
            extras = anchored_at(self._extras, facts.name, self._switcher.next_run(facts.name))
            if not extras:
                return self._recorded(subject, facts, track, handle, proceed, skip)
            self._anchored.update(extras)
            return run_around(
                extras,
                handle,
                lambda current: self._recorded(subject, facts, track, current, proceed, skip),
                self.call,
                lambda: next(iter(track.programs), None),
                self._flow.locate,
            )

    def begin(self, subject: Any, handle: GraphHandle, facts: PassFacts) -> RunningPass | None:
        """Begin the step of a function that is already running, and so cannot be skipped."""
        track = self._flow.locate(handle)
        if track is None:
            return None
        run = self._open(subject, facts, self._decide(subject, facts, handle, False), track, handle)
        if run:
            self._enter(run)
        return run

    def end(self, run: RunningPass, result: Any, raised: BaseException | None) -> None:
        """End a pass's step, unless it has ended already."""
        if run not in self._running:
            return
        try:
            self._close(run, result, raised)
        finally:
            self._running.remove(run)
            thread = self.guard.thread
            was_in_pass, thread.in_detected = run.outer_state
            thread.in_pass = was_in_pass and not self.guard.fault

    def end_functions(self, handle: GraphHandle) -> None:
        """End the steps of functions that go on to lower their graph. A step of theirs would
        otherwise hide every stage of that lowering."""
        running, descent = self._running, self._flow.tracks.descent(handle.graph)
        is_theirs = descent and descent.track in self.tracks and self.guard.thread.in_pass
        if is_theirs and all(run.facts.is_function for run in running):
            self._turns.leave_all()
            for run in running[::-1]:
                self.end(run, None, None)

    @property
    def current(self) -> Any:
        """The innermost pass that is running in this thread."""
        return self._running[-1].nested.subject if self.is_running else None

    @property
    def is_running(self) -> bool:
        """Whether this thread is inside a pass's step."""
        return bool(self._running) and not self._flow.lock.is_held_by_another()

    @property
    def is_idle(self) -> bool:
        return not self._running

    @property
    def tracks(self) -> list[TrackedGraph]:
        """The graphs of the passes that are running."""
        return [run.track for run in self._running]

    @property
    def takes_helpers(self) -> bool:
        """This holds inside a pass object, and in the middle of any rewrite."""
        if not self.is_running:
            return False
        run = self._running[-1]
        is_function = run.facts.is_function or isinstance(run.nested.subject, FunctionType)
        return not (is_function or run.facts.detected) or self._journal.node_turn is not None

    def report_idle_extras(self) -> None:
        for extra in self._extras:
            if extra not in self._anchored:
                self._flow.dispatcher.note_once(
                    f"The pass placed {extra.where} {extra.anchor} never ran, since "
                    f"{extra.anchor} did not.{did_you_mean(extra.anchor, self._switcher.runs)}"
                )

    def _unrecorded(self, subject: Any, proceed: Callable[[], Any], skip: Skip) -> Any:
        # Switches still apply after the recorder has failed, but not to a pass's own patterns.
        reached = self.guard.fault and not self.guard.thread.muted
        if reached and skip and self._switcher.on(name_of(subject), subject, True).skips:
            return skip()
        with self.guard.muted():
            return proceed()

    def _recorded(
        self,
        subject: Any,
        facts: PassFacts,
        track: TrackedGraph,
        handle: GraphHandle,
        proceed: Callable[[], Any],
        skip: Skip,
    ) -> Any:
        switch = self._decide(subject, facts, handle, skip is not None)
        run = self._open(subject, facts, switch, track, handle)
        if skip and switch.skips:
            if run:
                self._close(run, None, None)
            return skip()
        if run is None:
            return self._unrecorded(subject, proceed, None)
        try:
            self._enter(run)
            self.guard.deliver_interrupt()
            result = proceed()
        except BaseException as error:
            self.end(run, None, error)
            raise
        self.end(run, result, None)
        return result

    def _decide(
        self, subject: Any, facts: PassFacts, handle: GraphHandle, switchable: bool
    ) -> SwitchDecision:
        if not self._journal.passes:
            self._flow.dispatcher.pass_due(facts.name, self._switcher.next_run(facts.name))
        return self._switcher.on(facts.name, subject, switchable, facts.required, handle.module)

    def _enter(self, run: RunningPass) -> None:
        thread, dispatcher = self.guard.thread, self._flow.dispatcher
        run.outer_state = thread.in_pass, thread.in_detected
        self._running.append(run)
        if run.live:
            dispatcher.pass_begins(run.live, self._flow.tracks, run.track)
            self._journal.on_turn = dispatcher.turn_watcher(run.live)
        else:
            dispatcher.inner_pass_begins(run.facts.name, run.number, run.nested.subject)
        run.start = self.guard.clock()
        thread.in_pass, thread.in_detected = True, run.facts.detected

    @guarded
    def _open(
        self,
        subject: Any,
        facts: PassFacts,
        switch: SwitchDecision,
        track: TrackedGraph,
        handle: GraphHandle,
    ) -> RunningPass:
        flow = self._flow
        code, unseen = (facts.code, []) if facts.code else self._code(subject)
        notes = list(self._switcher.warnings(switch, subject))
        for warning in notes:
            flow.dispatcher.note_once(warning)
        if unseen and not switch.skips:
            notes.append(unknown_loops(unseen))
        at = flow.sources.name(code.at, embed=False)
        step = switch.step(track.info.id, at, (*notes, *facts.notes))
        step = replace(step, users=is_users_pass(subject) if facts.users is None else facts.users)
        live = None
        if not self._journal.passes:
            step_id = flow.writer.open(step)
            flow.writer.flush()
            live = LiveStep(
                step_id,
                "pass",
                switch.name,
                switch.run,
                flow.stage,
                subject,
                already_running=facts.detected,
            )
            self.latest = live
        nested = NestedStep(step, code, subject)
        self._journal.begin(nested)
        if live:
            self._previews.pass_begins()
        return RunningPass(nested, facts, track, handle, live, track.epoch, switch.run)

    @guarded
    def _close(self, run: RunningPass, result: Any, raised: BaseException | None) -> None:
        flow, nested, track = self._flow, run.nested, run.track
        ran = not nested.step.skip_reason
        if ran:
            seconds = self.guard.clock() - run.start
            claim = claim_of(result)
            self.claims += claim is not False
            self._read_result(run, result, raised)
            failed = raised is not None and not is_stop(raised)
            ranks = nested.code.ranks if nested.code else {}
            error = flow.describe(raised, ranks) if raised and failed else None
            stopped = ("It was stopped before it finished.",) if raised and not failed else ()
            nested.step = replace(
                nested.step,
                seconds=seconds,
                claimed_modified=claim,
                error=error,
                notes=nested.step.notes + stopped,
            )
        self._journal.end(nested)
        if run.live is None:
            if ran:
                flow.dispatcher.inner_pass_ends(nested.step.name, run.number, raised)
            return
        self._journal.on_turn = None
        draft = StepBuilder(nested, flow.sources, flow.tracks.names).draft()
        parts = draft.write(flow.writer, run.live.id)
        flow.writer.flush()
        flow.latest = track
        flow.settled = flow.managers > 0
        if ran:
            track.last_input = run.epoch, run.live.id
            changed = any(change.edits for each in draft.walk() for change in each.changes)
            live = dataclasses.replace(run.live, parts=parts)
            flow.dispatcher.step_ends(live, flow.tracks, track, changed, raised)

    def _read_result(self, run: RunningPass, result: Any, raised: object) -> None:
        track, code, given = run.track, run.nested.code, run.given
        handle = handle_of(result)
        if handle is None:
            # After a crash, use the last graph that the pass worked on. Otherwise it edited its
            # input.
            module = track.module if raised else given.module
            handle = GraphHandle(module.graph if module else track.graph or given.graph, module)
        users = not is_upstream(run.nested.subject)
        if users or (code and code.bypasses_versions):
            self._flow.tracks.fingerprints.forget()
        handle = handle._replace(programs=programs_of(run.nested.subject) + handle.programs)
        # The pass may have kept an object from `meta` and changed it later, which no hook sees.
        unsure = handle.graph is given.graph and (users or self._journal.touched)
        self._journal.sync(track, handle, "all" if unsure else "weights")

    def _code(self, subject: Any) -> tuple[PassCode, list[str]]:
        key = subject if isinstance(subject, MethodType) or hasattr(subject, "__code__") else None
        key = key or type(subject)
        if isinstance(subject, MethodType):  # Its object must not be kept alive.
            key = type(subject.__self__), subject.__func__
        if key not in self._codes:
            code = code_of(subject)
            self._codes[key] = code, self._probes.install(code.functions)
        return self._codes[key]
