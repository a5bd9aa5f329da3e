"""Runs the value checks of one graph on all its sets of inputs, and reports their results."""

from __future__ import annotations

from msgspec.structs import replace

from passviz.capture.observer import LiveStep
from passviz.capture.snapshots.values import describe_value
from passviz.interpret.cases import InputCase, later_calls
from passviz.interpret.frozen import FrozenGraph
from passviz.interpret.rewrites import Rewrites
from passviz.interpret.semantics.choice import semantics_of
from passviz.interpret.tensors import is_plain
from passviz.tools.check.compared import Compared
from passviz.tools.check.live import intended
from passviz.tools.check.live.value_faults import Lines
from passviz.tools.check.live.values import Link, ValueCheck
from passviz.trace import GraphInfo, Value
from passviz.trace.coverage import Coverage
from passviz.trace.run_shapes import RunShapes
from passviz.trace.writer import TraceWriter


class GraphValues:
    """Has a `ValueCheck` for each case. Only the first case that shows a fault reports it."""

    def __init__(self, info: GraphInfo, example: ValueCheck, writer: TraceWriter) -> None:
        self.info, self.first, self.example = info, example.first, example
        self._checks, self._writer = [example], writer
        self._modes = intended.modes(self.first)
        self._shapes: dict[int, Value | None] = {}  # None if a step has changed it
        self._note_shapes()

    @property
    def checks(self) -> list[ValueCheck]:
        return [check for check in self._checks if not check.is_retired]

    @property
    def is_wrong(self) -> bool:
        return any(check.has_error for check in self._checks)

    def add(self, case: InputCase) -> bool:
        """Also check the graph on another case from now on. Returns False if it fails on it."""
        example = self.example
        plan = example.last.plan if example.last else self.first
        if (check := ValueCheck(plan, case, example.tolerance, example.since)).last:
            self._checks.append(check)
        return check.last is not None

    def refresh(self, plan: FrozenGraph | None = None) -> None:
        """Run the graph again, since the script has changed it, as calibration and training do."""
        for check in self.checks:
            check.refresh(plan)
        self._modes = intended.modes(plan) if plan else self._modes

    def graph_changes(self, step: LiveStep, plan: FrozenGraph | None, rewrites: Rewrites) -> None:
        switches = plan is not None and intended.switches_mode(step, self._modes, plan)
        for check in self.checks:
            # The state of a later call in training mode means nothing in evaluation mode.
            check.is_retired = switches and check.case.follows
            if not check.is_retired:
                check.graph_changes(step, plan, rewrites)
            if check.faults and check.faults[-1].step is step:
                rewrites = Rewrites()  # one search for the wrong rewrite is enough
        self._note_shapes()
        if plan:
            self._modes = intended.modes(plan)
        for case, _ in later_calls(self.example.last) if switches and self.example.last else ():
            self.add(case)

    def excuse_aliases(self, why: str) -> None:
        """Excuse new aliasing by a framework's own passes, which its runtime makes harmless."""
        for fault in (fault for check in self._checks for fault in check.faults):
            if fault.is_alias and fault.step and fault.step.is_shipped:
                fault.excuse = fault.excuse or why

    def blame_for_not_running(self) -> bool:
        """The lowering went wrong, which shows that a graph that stopped running was wrong too."""
        check = next((check for check in self.checks if check.stuck), None)
        if check is None or not semantics_of(self.first).is_complete:
            return False
        self._report_stuck(check, did_harm=True)
        for each in self.checks:
            each.stuck = None
        return True

    def finish(self, crashed: bool, lines: Lines) -> None:
        reported: set[int | None] = set()
        skipped: set[int] = set()
        for check in self._checks:
            check.finish()
            is_example = check is self.example
            for finding in check.remarks if is_example else ():
                self._writer.finding(finding)
            for fault in check.faults:
                step_id = fault.step.id if fault.step else None
                if is_example or (fault.is_error and step_id not in reported):
                    reported.add(step_id)
                    for finding in fault.findings(self.info.id, check.case.label, lines):
                        self._writer.finding(finding)
            step = check.stuck.step if check.stuck else None
            if (
                step
                and step.id not in reported
                and (not step.is_shipped or (crashed and is_example))
            ):
                reported.add(step.id)
                self._report_stuck(check, did_harm=False)
            for link in check.links:
                if is_example or (link.why_not and not skipped.issuperset(_ids(link))):
                    skipped.update(_ids(link))
                    self._writer.coverage(self._coverage(link, check.case.label))
        missed = sorted({step for link in self.example.links for step in _ids(link)})
        labels = tuple(check.case.label for check in self.checks)
        tally = Compared("values", self.info.id, labels, self.example.compared, tuple(missed))
        self._writer.result(tally)
        if shapes := {node: value for node, value in self._shapes.items() if value}:
            self._writer.result(RunShapes(self.info.id, shapes))

    def _note_shapes(self) -> None:
        """Keep the shapes of the latest run, if the graph has none, as after `symbolic_trace`."""
        run = self.example.last
        if run is None or any(op.meta.keys() & {"val", "example_value"} for op in run.plan.ops):
            return
        for op, value in run.values.items():
            if op.id is not None and is_plain(value) and "tensor_meta" not in op.meta:
                seen = describe_value(value)
                self._shapes[op.id] = seen if self._shapes.get(op.id, seen) == seen else None

    def _report_stuck(self, check: ValueCheck, did_harm: bool) -> None:
        assert check.stuck
        found = check.stuck.finding(self.first, did_harm)
        where = f"\nThat happens {check.case.label}." if check.case.label else ""
        self._writer.finding(replace(found, message=found.message + where))

    def _coverage(self, link: Link, case: str) -> Coverage:
        names = tuple(step.name if step else "its start" for step in link.steps)
        graphs, span = (self.info.id,), (link.first, link.last)
        if not link.why_not:
            return Coverage("values", graphs=graphs, span=span, differs=link.differs)
        # A comparison on the example does not cover what was skipped on another case.
        why = f"{case}, {link.why_not}" if case else link.why_not
        return Coverage(
            "values", "skipped", why, self.info.name, names, graphs, None if case else span
        )


def _ids(link: Link) -> list[int]:
    return [step.id for step in link.steps if step]
