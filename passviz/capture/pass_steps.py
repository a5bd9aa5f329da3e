"""Runs one pass under the recorder's eyes, or skips it where a switch says so."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import MethodType
from typing import Any, NamedTuple

from msgspec.structs import replace

from passviz.capture.failures import is_stop
from passviz.capture.flow_steps import FlowSteps
from passviz.capture.guard import guarded
from passviz.capture.injected import InjectedPass, as_modified, run_beside
from passviz.capture.loops.events import NestedStep
from passviz.capture.loops.loop_probes import LoopProbes
from passviz.capture.loops.previews import Previews
from passviz.capture.loops.step_builder import StepBuilder
from passviz.capture.observer import LiveStep
from passviz.capture.pass_code import PassCode, code_of
from passviz.capture.pass_objects import (
    GraphHandle,
    claim_of,
    handle_of,
    has_class_hook,
    name_of,
    programs_of,
    unmodified,
    unwrapped_pass,
)
from passviz.capture.snapshots.tracked_graph import TrackedGraph
from passviz.capture.switching import SwitchDecision
from passviz.errors import did_you_mean
from passviz.ownership import is_upstream, is_users_pass

DEFERS_INTERRUPTS = True  # read by `guard`

# Gives what the caller of a skipped pass gets as its result. None where nothing will do.
Skip = Callable[[], Any] | None


class PassFacts(NamedTuple):
    """What a hook knows of a pass, where the pass's own object does not tell."""

    name: str
    required: bool = False
    code: PassCode | None = None  # where given, its loops are not probed


@dataclass
class _RunningPass:
    nested: NestedStep
    track: TrackedGraph
    live: LiveStep | None  # only for an outermost pass
    epoch: int
    number: int  # the K of Name#K
    start: float = 0.0


class PassSteps:
    """Runs or skips each pass, and writes it as a step."""

    def __init__(self, flow: FlowSteps, probes: LoopProbes, extras: Sequence[InjectedPass]) -> None:
        self.guard = flow.guard
        self.claims = 0  # how many passes did not deny having modified their graph
        self._flow = flow
        self._journal = flow.journal
        self._probes = probes
        self._previews = Previews(flow.journal, flow.sources, flow.writer)
        self._extras = extras
        self._anchored: set[InjectedPass] = set()
        self._switcher = flow.switcher
        self._codes: dict[object, tuple[PassCode, list[str]]] = {}
        self._running: list[Any] = []
        self.latest: LiveStep | None = None  # the outermost pass that began last

    def run(
        self,
        subject: Any,
        given: Any,
        proceed: Callable[[], Any],
        skip: Skip,
        facts: PassFacts | None = None,
    ) -> Any:
        """`subject` is the pass as its author wrote it, and `given` what it is run on."""
        if self.current is subject:
            return proceed()
        with self._flow.listening() as heard:
            held = handle_of(given)
            if heard and held is not None:
                held = held._replace(programs=programs_of(subject) + held.programs)
            track = self._flow.locate(held) if heard else None
            if track is None or held is None:
                return self._unrecorded(subject, proceed, skip)
            facts = facts or PassFacts(name_of(subject))
            extras = self._extras_for(facts.name)
            changed = self._run_extras(extras, "before", track, held)
            if changed:
                held = held._replace(graph=held.module.graph)
            result = self._recorded(subject, facts, track, held, proceed, skip)
            changed |= self._run_extras(extras, "after", track, handle_of(result) or held)
            return as_modified(result) if changed else result

    def call(self, runnable: Any, given: Any, legacy: bool = False) -> Any:
        """Run what a manager holds. A `legacy` one expects the graph back, not a PassResult."""
        subject = unwrapped_pass(runnable)
        if has_class_hook(subject):
            return runnable(given)
        skipped = given if legacy else unmodified(given)
        return self.run(subject, given, lambda: runnable(given), lambda: skipped)

    @property
    def current(self) -> Any:
        """The innermost pass that is running."""
        return self._running[-1] if self._running else None

    def report_idle_extras(self) -> None:
        for extra in self._extras:
            if extra not in self._anchored:
                self._flow.dispatcher.note_once(
                    f"The pass placed {extra.where} {extra.anchor} never ran, since "
                    f"{extra.anchor} did not.{did_you_mean(extra.anchor, self._switcher.runs)}"
                )

    def _unrecorded(self, subject: Any, proceed: Callable[[], Any], skip: Skip) -> Any:
        # Switches outlast a recorder that gave up, but do not reach a pass's own patterns.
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
        held: GraphHandle,
        proceed: Callable[[], Any],
        skip: Skip,
    ) -> Any:
        name = facts.name
        if not self._journal.passes:
            self._flow.dispatcher.pass_due(name, self._switcher.next_run(name))
        switch = self._switcher.on(name, subject, skip is not None, facts.required, held.module)
        run = self._begin(subject, facts.code, switch, track)
        if skip and switch.skips:
            if run:
                self._end(run, held, None, None)
            return skip()
        if run is None:
            return self._unrecorded(subject, proceed, None)
        thread = self.guard.thread
        was_in_pass = thread.in_pass
        self._running.append(subject)
        try:
            if run.live:
                self._flow.dispatcher.pass_begins(run.live, self._flow.tracks, track)
                self._journal.on_turn = self._flow.dispatcher.turn_watcher(run.live)
            else:
                self._flow.dispatcher.inner_pass_begins(name, run.number, subject)
            run.start = self.guard.clock()
            thread.in_pass = True
            self.guard.deliver_interrupt()
            result = proceed()
        except BaseException as error:
            self._end(run, held, None, error)
            raise
        else:
            self._end(run, held, result, None)
            return result
        finally:
            self._running.pop()
            thread.in_pass = was_in_pass and not self.guard.fault

    @guarded
    def _begin(
        self, subject: Any, known: PassCode | None, switch: SwitchDecision, track: TrackedGraph
    ) -> _RunningPass:
        flow = self._flow
        code, unseen = (known, []) if known else self._code(subject)
        notes = list(self._switcher.warnings(switch, subject))
        for warning in notes:
            flow.dispatcher.note_once(warning)
        if unseen and not switch.skips:
            notes.append(
                f"The loops of {', '.join(unseen)} are unknown: the source is missing, or is not "
                "what was loaded. Edits are still recorded, but not turn by turn."
            )
        step = switch.step(track.info.id, flow.sources.name(code.at, embed=False), tuple(notes))
        step = replace(step, users=is_users_pass(subject))
        live = None
        if not self._journal.passes:
            step_id = flow.writer.open(step)
            flow.writer.flush()
            live = LiveStep(step_id, "pass", switch.name, switch.run, flow.stage, subject)
            self.latest = live
        nested = NestedStep(step, code, subject)
        self._journal.begin(nested)
        if live:
            self._previews.pass_begins()
        return _RunningPass(nested, track, live, track.epoch, switch.run)

    @guarded
    def _end(
        self, run: _RunningPass, given: GraphHandle, result: Any, raised: BaseException | None
    ) -> None:
        flow, nested, track = self._flow, run.nested, run.track
        ran = not nested.step.skip_reason
        if ran:
            seconds = self.guard.clock() - run.start
            claim = claim_of(result)
            self.claims += claim is not False
            self._read_result(run, given, result, raised)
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

    def _read_result(
        self, run: _RunningPass, given: GraphHandle, result: Any, raised: object
    ) -> None:
        track, code = run.track, run.nested.code
        held = handle_of(result)
        if held is None:
            # After a crash, the last graph that the pass worked on. Else it edited its input.
            module = track.module if raised else given.module
            held = GraphHandle(module.graph if module else track.graph or given.graph, module)
        users = not is_upstream(run.nested.subject)
        if users or (code and code.bypasses_versions):
            self._flow.tracks.fingerprints.forget()
        held = held._replace(programs=programs_of(run.nested.subject) + held.programs)
        # What it took out of `meta` earlier it may have changed later, unheard.
        unsure = held.graph is given.graph and (users or self._journal.touched)
        self._journal.sync(track, held, "all" if unsure else "weights")

    def _code(self, subject: Any) -> tuple[PassCode, list[str]]:
        key = subject if isinstance(subject, MethodType) or hasattr(subject, "__code__") else None
        key = key or type(subject)
        if key not in self._codes:
            code = code_of(subject)
            self._codes[key] = code, self._probes.install(code.functions)
        return self._codes[key]

    def _extras_for(self, name: str) -> list[InjectedPass]:
        anchors = (name, f"{name}#{self._switcher.next_run(name)}")
        extras = [extra for extra in self._extras if extra.anchor in anchors]
        self._anchored.update(extras)
        return extras

    def _run_extras(
        self, extras: list[InjectedPass], where: str, track: TrackedGraph, held: GraphHandle
    ) -> bool:
        changed = False
        for extra in extras:
            if extra.where == where:
                program = next(iter(held.programs[::-1] or track.programs), None)
                for each in extra.build(program):
                    changed |= run_beside(each, held, program, self.call)
                    held = held._replace(graph=held.module.graph)
                    self._flow.locate(held)
        return changed
