"""Runs one pass under the recorder's eyes, or skips it where a switch says so."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import MethodType
from typing import Any

from msgspec.structs import replace

from passviz.capture.attention import guarded
from passviz.capture.failures import is_stop
from passviz.capture.flow_steps import FlowSteps
from passviz.capture.inside.events import Nested
from passviz.capture.inside.loop_probes import LoopProbes
from passviz.capture.inside.shaping import Shaper
from passviz.capture.locations import is_installed
from passviz.capture.observer import LiveStep
from passviz.capture.pass_code import Code, code_of
from passviz.capture.placed import Placed, as_modified, run_beside
from passviz.capture.rulings import Ruling
from passviz.capture.snapshots.track import Track
from passviz.capture.subjects import (
    Held,
    announces_itself,
    author_of,
    claim_of,
    held_by,
    name_of,
    programs_of,
    unmodified,
)
from passviz.errors import did_you_mean

# Gives what the caller of a skipped pass gets as its result. None where nothing will do.
Skip = Callable[[], Any] | None


@dataclass
class _Run:
    nested: Nested
    track: Track
    live: LiveStep | None  # only for an outermost pass
    epoch: int
    number: int  # the K of Name#K
    start: float = 0.0


class PassSteps:
    def __init__(self, flow: FlowSteps, probes: LoopProbes, extras: Sequence[Placed]) -> None:
        self.attention = flow.attention
        self.claims = 0  # how many passes did not deny having modified their graph
        self._flow = flow
        self._journal = flow.journal
        self._probes = probes
        self._extras = extras
        self._anchored: set[Placed] = set()
        self._rulings = flow.rulings
        self._codes: dict[object, tuple[Code, list[str]]] = {}
        self._running: list[Any] = []

    def run(self, subject: Any, given: Any, proceed: Callable[[], Any], skip: Skip) -> Any:
        """`subject` is the pass as its author wrote it, and `given` what it is run on."""
        if self.current is subject:
            return proceed()
        with self._flow.listening() as heard:
            held = held_by(given)
            if heard and held is not None:
                held = held._replace(programs=programs_of(subject) + held.programs)
            track = self._flow.locate(held) if heard else None
            if track is None or held is None:
                return self._unrecorded(subject, proceed, skip)
            name = name_of(subject)
            extras = self._extras_for(name)
            changed = self._run_extras(extras, "before", track, held)
            if changed:
                held = held._replace(graph=held.module.graph)
            result = self._recorded(subject, name, track, held, proceed, skip)
            changed |= self._run_extras(extras, "after", track, held_by(result) or held)
            return as_modified(result) if changed else result

    def call(self, runnable: Any, given: Any, legacy: bool = False) -> Any:
        """Run what a manager holds. A `legacy` one expects the graph back, not a PassResult."""
        subject = author_of(runnable)
        if announces_itself(subject):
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
                self._flow.audience.note_once(
                    f"The pass placed {extra.where} {extra.anchor} never ran, since "
                    f"{extra.anchor} did not.{did_you_mean(extra.anchor, self._rulings.runs)}"
                )

    def _unrecorded(self, subject: Any, proceed: Callable[[], Any], skip: Skip) -> Any:
        # Switches outlast a recorder that gave up, but do not reach a pass's own patterns.
        reached = self.attention.fault and not self.attention.thread.muted
        if reached and skip and self._rulings.on(name_of(subject), subject, True).skips:
            return skip()
        with self.attention.muted():
            return proceed()

    def _recorded(
        self,
        subject: Any,
        name: str,
        track: Track,
        held: Held,
        proceed: Callable[[], Any],
        skip: Skip,
    ) -> Any:
        if not self._journal.passes:
            self._flow.audience.pass_due(name, self._rulings.next_run(name))
        ruling = self._rulings.on(name, subject, skip is not None)
        run = self._begin(subject, ruling, track)
        if skip and ruling.skips:
            if run:
                self._end(run, held, None, None)
            return skip()
        if run is None:
            return self._unrecorded(subject, proceed, None)
        thread = self.attention.thread
        was_in_pass = thread.in_pass
        self._running.append(subject)
        try:
            if run.live:
                self._flow.audience.pass_begins(run.live, self._flow.tracks, track)
                self._journal.on_turn = self._flow.audience.turn_watcher(run.live)
            else:
                self._flow.audience.inner_pass_begins(name, run.number, subject)
            run.start = self.attention.clock()
            thread.in_pass = True
            self.attention.deliver_interrupt()
            result = proceed()
        except BaseException as error:
            self._end(run, held, None, error)
            raise
        else:
            self._end(run, held, result, None)
            return result
        finally:
            self._running.pop()
            thread.in_pass = was_in_pass and not self.attention.fault

    @guarded
    def _begin(self, subject: Any, ruling: Ruling, track: Track) -> _Run:
        flow = self._flow
        code, unseen = self._code(subject)
        notes = list(self._rulings.warnings(ruling, subject))
        for warning in notes:
            flow.audience.note_once(warning)
        if unseen and not ruling.skips:
            notes.append(
                f"The loops of {', '.join(unseen)} are unknown: the source is missing, or is not "
                "what was loaded. Edits are still recorded, but not turn by turn."
            )
        step = ruling.step(track.info.id, flow.sources.name(code.at, embed=False), tuple(notes))
        live = None
        if not self._journal.passes:
            step_id = flow.writer.open(step)
            flow.writer.flush()
            live = LiveStep(step_id, "pass", ruling.name, ruling.run, flow.stage, subject)
        nested = Nested(step, code, subject)
        self._journal.begin(nested)
        return _Run(nested, track, live, track.epoch, ruling.run)

    @guarded
    def _end(self, run: _Run, given: Held, result: Any, raised: BaseException | None) -> None:
        flow, nested, track = self._flow, run.nested, run.track
        ran = not nested.step.skip_reason
        if ran:
            seconds = self.attention.clock() - run.start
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
                flow.audience.inner_pass_ends(nested.step.name, run.number, raised)
            return
        self._journal.on_turn = None
        draft = Shaper(nested, flow.sources, flow.tracks.names).draft()
        draft.write(flow.writer, opened=True)
        flow.writer.flush()
        flow.latest = track
        flow.settled = flow.managers > 0
        if ran:
            track.last_input = run.epoch, run.live.id
            changed = any(change.edits for each in draft.walk() for change in each.changes)
            flow.audience.step_ends(run.live, flow.tracks, track, changed, raised)

    def _read_result(self, run: _Run, given: Held, result: Any, raised: object) -> None:
        track, code = run.track, run.nested.code
        held = held_by(result)
        if held is None:
            # After a crash, the last graph that the pass worked on. Else it edited its input.
            module = track.module if raised else given.module
            held = Held(module.graph if module else track.graph or given.graph, module)
        users = code is None or not all(map(is_installed, code.ranks))
        if users or (code and code.bypasses_versions):
            self._flow.tracks.fingerprints.forget()
        held = held._replace(programs=programs_of(run.nested.subject) + held.programs)
        # What it took out of `meta` earlier it may have changed later, unheard.
        unsure = held.graph is given.graph and (users or self._journal.touched)
        self._journal.sync(track, held, "all" if unsure else "weights")

    def _code(self, subject: Any) -> tuple[Code, list[str]]:
        key = subject if isinstance(subject, MethodType) or hasattr(subject, "__code__") else None
        key = key or type(subject)
        if key not in self._codes:
            code = code_of(subject)
            self._codes[key] = code, self._probes.install(code.functions)
        return self._codes[key]

    def _extras_for(self, name: str) -> list[Placed]:
        anchors = (name, f"{name}#{self._rulings.next_run(name)}")
        extras = [extra for extra in self._extras if extra.anchor in anchors]
        self._anchored.update(extras)
        return extras

    def _run_extras(self, extras: list[Placed], where: str, track: Track, held: Held) -> bool:
        changed = False
        for extra in extras:
            if extra.where == where:
                program = next(iter(held.programs[::-1] or track.programs), None)
                for each in extra.build(program):
                    changed |= run_beside(each, held, program, self.call)
                    held = held._replace(graph=held.module.graph)
                    self._flow.locate(held)
        return changed
