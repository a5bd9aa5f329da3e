"""Checks a method of an exported program, or a plain fx graph: its sizes, custom ops and values."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from passviz.capture.observer import LiveGraph, LiveStep
from passviz.interpret.cases import InputCase, more_cases
from passviz.interpret.closeness import Tolerance
from passviz.interpret.frozen import BrokenGraph, FrozenGraph, freeze
from passviz.interpret.inputs import inputs_for, named_inputs
from passviz.interpret.method_inputs import MethodInputs
from passviz.interpret.rewrites import Rewrites
from passviz.interpret.semantics.base import NotComparable
from passviz.interpret.weights import WeightWatch
from passviz.protocol.request import Numerics
from passviz.tools.check.live.dynamic_sizes import DynamicSizeCheck
from passviz.tools.check.live.fake_kernels import FakeKernelCheck
from passviz.tools.check.live.graph_check import GraphCheck
from passviz.tools.check.live.graph_values import GraphValues
from passviz.tools.check.live.value_faults import Lines
from passviz.tools.check.live.values import ValueCheck
from passviz.trace import GraphInfo
from passviz.trace.coverage import Check, Coverage
from passviz.trace.writer import TraceWriter

_MOST_SAMPLES = 32  # each keeps every node's value in memory
_NO_INPUTS = (
    "it has no example inputs and no shapes, and was never called. Call it once, or give --inputs"
)


class MethodCheck(GraphCheck):
    """Follows a method and its partitions, and runs them if values were asked for.

    A graph that says nothing of its inputs, as after `symbolic_trace`, is copied after each step
    instead. The copies run at the end, on the inputs of a call that the script has made by then.
    """

    def __init__(
        self,
        graph: LiveGraph,
        source: MethodInputs,
        lines: Lines,
        numerics: Numerics | None,
        writer: TraceWriter,
    ) -> None:
        super().__init__(graph)
        self.first: FrozenGraph | None = None
        self.final: FrozenGraph | None = None
        self.planner: LiveStep | None = None  # the last step that moved a tensor in memory
        self.dropped_buffers: dict[str, LiveStep] = {}  # the step after which each is not read
        self.last_step = 0
        self.tolerance = Tolerance(numerics.atol, numerics.rtol) if numerics else Tolerance()
        signature = graph.program.graph_signature if graph.program else None
        self.output_count = len(signature.user_outputs) if signature else None
        self._source, self._lines, self._numerics, self._writer = source, lines, numerics, writer
        self._ranges = dict(graph.program.range_constraints) if graph.program else {}
        self._inputs: Sequence[Any] | None = None
        self._modules: list[Any] = []  # every module that has held a graph that waits for inputs
        self._waiting: list[tuple[LiveStep | None, FrozenGraph | None, Rewrites]] = []
        self._weights: WeightWatch | None = None
        self._graphs: dict[int, GraphValues] = {}
        self._unchecked: dict[GraphInfo, str] = {}  # with the reason
        self._damaged: set[int] = set()  # the graphs that a failed step may have left half edited
        self._values: dict[str, dict[str, Any]] = {}  # by case and name, to feed partitions
        self._sizes: DynamicSizeCheck | None = None
        self._kernels = FakeKernelCheck(graph.info.id, writer)
        self._offsets: list[Any] = []

    @property
    def values(self) -> GraphValues | None:
        return self._graphs.get(self.info.id)

    @property
    def partitions(self) -> list[GraphValues]:
        return [each for each in self._graphs.values() if each is not self.values]

    @property
    def graph_ids(self) -> tuple[int, ...]:
        return (*self._graphs, *(info.id for info in self._unchecked))

    @property
    def has_wrong_fake_kernel(self) -> bool:
        return self._kernels.found_one

    def rename(self, info: GraphInfo) -> None:
        super().rename(info)
        if self.values:
            self.values.info = info

    def saw(self, graph: LiveGraph) -> None:
        super().saw(graph)
        if self._waiting and graph.module is not None and graph.module not in self._modules:
            self._modules.append(graph.module)

    def inputs_of(self, plan: FrozenGraph) -> Sequence[Any]:
        if plan.id != self.info.id:
            return inputs_for(plan, self._values.get("", {}))
        if self._inputs is None:
            raise NotComparable(_NO_INPUTS)
        return self._inputs

    def graph_appears(self, graph: LiveGraph, plan: FrozenGraph | None) -> None:
        is_method = graph.info.id == self.info.id
        if plan and is_method:
            self.first, self._inputs = plan, self._source.of(graph, plan)
            self._sizes = DynamicSizeCheck(self.info.id, plan)
        if self._numerics:
            if plan is None:
                self._unchecked[graph.info] = "its graph is ill formed from the start"
            elif is_method and self._inputs is None:
                self._wait(None, graph, Rewrites())
                self.saw(graph)
            else:
                self._start(graph.info, plan, self.inputs_of(plan))
        if plan and is_method:
            self._follow(None, plan)

    def pass_begins(self, graph: LiveGraph) -> None:
        self.follow_sizes(None, None, None)
        is_method, is_damaged = graph.info.id == self.info.id, graph.info.id in self._damaged
        self._damaged.discard(graph.info.id)
        if self._weights and (is_damaged or (is_method and self._weights.has_changed)):
            with suppress(BrokenGraph):
                plan = freeze(graph)
                if values := self._graphs.get(graph.info.id):
                    values.refresh(plan)
                elif self._waiting:
                    self._wait(None, graph, Rewrites())
                if is_method:
                    self._weights = WeightWatch(plan, graph.module)

    def follow_sizes(
        self, step: LiveStep | None, plan: FrozenGraph | None, cause: LiveStep | None
    ) -> None:
        if self._sizes:
            if plan:
                self._sizes.follow(plan)
            for finding in self._sizes.findings(step, cause):
                self._writer.finding(finding)

    def graph_changes(
        self, step: LiveStep, graph: LiveGraph, plan: FrozenGraph | None, rewrites: Rewrites
    ) -> None:
        is_method = graph.info.id == self.info.id
        if values := self._graphs.get(graph.info.id):
            if step.kind == "between" and is_method and self._weights and self._weights.has_changed:
                values.refresh()
            values.graph_changes(step, plan, rewrites)
        elif self._waiting and is_method:
            self._wait(step, graph, rewrites)
        self.last_step = step.id
        if plan and is_method:
            self._follow(step, plan)

    def step_fails(self, graph: LiveGraph) -> None:
        self._damaged.add(graph.info.id)

    def finish(self, crashed: bool) -> None:
        self.is_finished = True
        if any(step for step, _, _ in self._waiting):
            self._run_the_copies()
        for values in self._graphs.values():
            values.finish(crashed, self._lines)
        for info, why in self._unchecked.items():
            name, span = info.name, (0, self.last_step)
            self._writer.coverage(Coverage("values", "skipped", why, name, (), (info.id,), span))
        if misfit := self._source.misfits.get(self.info.id):
            self._skip("inputs", f"--inputs does not fit it, so other inputs were used. {misfit}")

    def _wait(self, step: LiveStep | None, graph: LiveGraph, rewrites: Rewrites) -> None:
        try:
            self._waiting.append((step, freeze(graph, True, rewrites.substitutes), rewrites))
        except BrokenGraph:
            self._waiting.append((step, None, rewrites))

    def _run_the_copies(self) -> None:
        (_, first, _), *later = self._waiting
        assert first
        inputs = self._source.of_a_call(self._modules, first)
        if inputs is None:
            self._unchecked[self.info] = _NO_INPUTS
            return
        values = self._start(self.info, first, inputs)
        for step, plan, rewrites in later:
            if step:
                values.graph_changes(step, plan, rewrites)
            else:
                values.refresh(plan)

    def _start(self, info: GraphInfo, plan: FrozenGraph, inputs: Sequence[Any]) -> GraphValues:
        is_method = info.id == self.info.id
        start = 0 if is_method else self.last_step + 1
        example = ValueCheck(plan, InputCase(inputs), self.tolerance, start)
        values = self._graphs[info.id] = GraphValues(info, example, self._writer)
        if not is_method:
            for check in self.values.checks[1:] if self.values else ():
                fed = named_inputs(plan, self._values.get(check.case.label, {}))
                if fed is not None:
                    values.add(replace(check.case, inputs=fed, state={}))
        elif example.last:
            samples = self._source.samples.get(info.id, [])
            cases, gaps = more_cases(example.last, self._ranges, bool(samples))
            for case in cases:
                values.add(case)
            for number, sample in enumerate(samples[1:_MOST_SAMPLES], 2):
                if not values.add(InputCase(sample, f"on sample {number}")):
                    gaps.append(("inputs", f"the model itself fails on sample {number}"))
            if len(samples) > _MOST_SAMPLES:
                gaps.append(("inputs", f"only {_MOST_SAMPLES} of {len(samples)} samples were run"))
            for kind, reason in gaps:
                self._skip(kind, reason)
        return values

    def _skip(self, check: Check, reason: str) -> None:
        gap = Coverage(check, "skipped", reason, self.info.name, graphs=(self.info.id,))
        self._writer.coverage(gap)

    def _follow(self, step: LiveStep | None, plan: FrozenGraph) -> None:
        if step and self.final:
            lost = used_buffers(self.final).keys() - used_buffers(plan).keys()
            self.dropped_buffers |= dict.fromkeys(lost, step)
        self.final = plan
        self._weights = WeightWatch(plan, self.live.module) if self._numerics else None
        checks = self.values.checks if self.values else []
        for check in checks:
            if check.last:
                named = {op.name: value for op, value in check.last.values.items()}
                self._values.setdefault(check.case.label, {}).update(named)
        if self._inputs is not None:
            cases = [check.case for check in checks] or [InputCase(self._inputs)]
            self._kernels.examine(self.info.name, plan, cases)
        if "spec" in plan.ops[-1].meta:
            offsets = [getattr(op.meta.get("spec"), "mem_offset", None) for op in plan.walk()]
            if (offsets := [n for n in offsets if n is not None]) != self._offsets:
                self.planner, self._offsets = step, offsets


def used_buffers(plan: FrozenGraph) -> dict[str, Any]:
    """Return the nodes of the buffers that a graph reads, by the buffers' names."""
    used = {source for op in plan.ops for source in op.inputs} if plan.buffers else set()
    return {key: op for op, key in plan.buffers.items() if op in used}
