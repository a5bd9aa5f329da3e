"""The value checks of one graph on all its cases, and what they report together."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec.structs import replace

from passviz.capture.observer import LiveStep
from passviz.interpret.closeness import Tolerance
from passviz.interpret.frozen import FrozenGraph
from passviz.interpret.semantics.choice import semantics_of
from passviz.tools.check.compared import Compared
from passviz.tools.check.live.cases import InputCase
from passviz.tools.check.live.unrunnable import unrunnable_finding
from passviz.tools.check.live.values import ValueCheck
from passviz.trace import GraphInfo
from passviz.trace.coverage import Coverage
from passviz.trace.writer import TraceWriter


class GraphValues:
    """One `ValueCheck` for each case. A step is reported once, by the first case that shows it."""

    def __init__(
        self,
        info: GraphInfo,
        first: FrozenGraph,
        example: InputCase,
        tolerance: Tolerance,
        writer: TraceWriter,
    ) -> None:
        self.info, self.first = info, first
        self.example = ValueCheck(first, example, tolerance)
        self._checks = [self.example]
        self._tolerance, self._writer = tolerance, writer

    @property
    def checks(self) -> list[ValueCheck]:
        return [check for check in self._checks if not check.is_retired]

    @property
    def is_wrong(self) -> bool:
        return any(fault.is_error for check in self._checks for fault in check.faults)

    def add(self, case: InputCase) -> None:
        """Before the graph has changed."""
        if (check := ValueCheck(self.first, case, self._tolerance)).last:
            self._checks.append(check)

    def graph_changes(self, step: LiveStep, plan: FrozenGraph | None) -> None:
        for check in self.checks:
            check.graph_changes(step, plan)

    def blame_for_not_running(self) -> bool:
        """The program is wrong, which proves a graph that stopped running to be wrong too."""
        check = next((check for check in self.checks if check.stuck), None)
        if check is None or not semantics_of(self.first).is_complete:
            return False
        self._report_stuck(check, proven=True)
        return True

    def finish(self, crashed: bool, lines: Mapping[int | None, str]) -> None:
        told: set[int] = set()
        left_out: set[int] = set()
        for check in self._checks:
            is_example = check is self.example
            for finding in check.remarks if is_example else ():
                self._writer.finding(finding)
            for fault in check.faults:
                if (is_example or fault.is_error) and fault.steps[-1].id not in told:
                    told.add(fault.steps[-1].id)
                    self._writer.finding(fault.finding(check.case, lines))
            step = check.stuck[0] if check.stuck else None
            if step and step.id not in told and (not step.is_shipped or (crashed and is_example)):
                told.add(step.id)
                self._report_stuck(check, proven=False)
            check.close_gap()
            for steps, why in check.gaps:
                ids = {step.id for step in steps if step}
                if is_example or ids - left_out:
                    left_out |= ids
                    self._report_gap(steps, f"{check.case.label}{check.case.label and ', '}{why}")
        missed = {step.id for steps, _ in self.example.gaps for step in steps if step}
        labels = tuple(check.case.label for check in self.checks)
        counts = (self.example.compared, tuple(sorted(missed)))
        self._writer.result(Compared("values", self.info.id, labels, *counts))

    def _report_stuck(self, check: ValueCheck, proven: bool) -> None:
        assert check.stuck
        found = unrunnable_finding(*check.stuck, self.first, proven)
        where = f"\nThat is {check.case.label}." if check.case.label else ""
        self._writer.finding(replace(found, message=found.message + where))

    def _report_gap(self, steps: list[LiveStep | None], why: str) -> None:
        names = tuple(step.name if step else "its start" for step in steps)
        self._writer.coverage(Coverage("values", "skipped", why, self.info.name, names))
