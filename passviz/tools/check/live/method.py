"""The checks of one method that need its inputs: its sizes, its custom ops and its values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from passviz.capture.observer import LiveGraph, LiveStep
from passviz.interpret.closeness import Tolerance
from passviz.interpret.frozen import FrozenGraph, freeze
from passviz.interpret.inputs import inputs_for, named_inputs
from passviz.interpret.method_inputs import MethodInputs
from passviz.protocol.request import Numerics
from passviz.tools.check.live.cases import InputCase, more_cases
from passviz.tools.check.live.dynamic_sizes import DynamicSizeCheck
from passviz.tools.check.live.fake_kernels import FakeKernelCheck
from passviz.tools.check.live.graph_values import GraphValues
from passviz.trace import GraphInfo
from passviz.trace.coverage import Coverage
from passviz.trace.writer import TraceWriter

_NO_INPUTS = (
    "it has no example inputs and no shapes, and was never called. Call it once, or give --inputs"
)


class MethodCheck:
    """Follows a method and its partitions through their steps, and runs them if asked to.

    A graph that says nothing of its inputs, as after `symbolic_trace`, is copied after each step
    instead. The copies run at the end, on the inputs of a call that the script has made by then.
    """

    def __init__(
        self,
        graph: LiveGraph,
        source: MethodInputs,
        lines: Mapping[int | None, str],
        numerics: Numerics | None,
        writer: TraceWriter,
    ) -> None:
        self.info, self.live = graph.info, graph
        self.first: FrozenGraph | None = None
        self.final: FrozenGraph | None = None
        self.planner: LiveStep | None = None  # the last step to move a tensor in memory
        self.tolerance = Tolerance(numerics.atol, numerics.rtol) if numerics else Tolerance()
        signature = graph.program.graph_signature if graph.program else None
        self.output_count = len(signature.user_outputs) if signature else None
        self._source, self._lines, self._numerics, self._writer = source, lines, numerics, writer
        self._ranges = dict(graph.program.range_constraints) if graph.program else {}
        self._inputs: Sequence[Any] | None = None
        self._modules: list[Any] = []  # all that have embodied a graph that waits for inputs
        self._waiting: list[tuple[LiveStep | None, FrozenGraph | None]] = []
        self._graphs: dict[int, GraphValues] = {}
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
    def has_wrong_fake_kernel(self) -> bool:
        return self._kernels.found_one

    def rename(self, info: GraphInfo) -> None:
        self.info = info
        if self.values:
            self.values.info = info

    def saw(self, graph: LiveGraph) -> None:
        if graph.info.id == self.info.id:
            self.live = graph
        if self._waiting and graph.module is not None and graph.module not in self._modules:
            self._modules.append(graph.module)

    def inputs_of(self, graph: int, plan: FrozenGraph) -> Sequence[Any] | None:
        return self._inputs if graph == self.info.id else inputs_for(plan, self._values.get("", {}))

    def graph_appears(self, graph: LiveGraph, plan: FrozenGraph | None) -> None:
        is_method = graph.info.id == self.info.id
        if plan and is_method:
            self.first, self._inputs = plan, self._source.of(graph, plan)
            self._sizes = DynamicSizeCheck(self.info.id, plan)
        if self._numerics:
            if plan is None:
                self._skip(graph.info.name, "its graph is ill formed from the start")
            elif (inputs := self.inputs_of(graph.info.id, plan)) is not None:
                self._start(graph.info, plan, inputs)
            else:
                self._waiting.append((None, freeze(graph, copy=True)))
                self.saw(graph)
        if plan and is_method:
            self._follow(None, plan)

    def follow_sizes(
        self, step: LiveStep | None, plan: FrozenGraph | None, misleader: LiveStep | None
    ) -> None:
        """After any step, changing or not. `plan` is the method's new graph, if it has one."""
        if self._sizes:
            if plan:
                self._sizes.follow(plan)
            for finding in self._sizes.findings(step, misleader):
                self._writer.finding(finding)

    def graph_changes(
        self,
        step: LiveStep,
        graph: LiveGraph,
        plan: FrozenGraph | None,
        branches: Mapping[Any, Any],
    ) -> None:
        is_method = graph.info.id == self.info.id
        if values := self._graphs.get(graph.info.id):
            values.graph_changes(step, plan)
        elif self._waiting and is_method:
            self._waiting.append((step, plan and freeze(graph, True, branches)))
        if plan and is_method:
            self._follow(step, plan)

    def finish(self, crashed: bool) -> None:
        if len(self._waiting) > 1:
            self._run_the_copies()
        for values in self._graphs.values():
            values.finish(crashed, self._lines)

    def _run_the_copies(self) -> None:
        (_, first), *later = self._waiting
        assert first
        inputs = self._source.of_a_call(self._modules, first)
        if inputs is None:
            self._skip(self.info.name, _NO_INPUTS)
            return
        values = self._start(self.info, first, inputs)
        for step, plan in later:
            assert step
            values.graph_changes(step, plan)

    def _start(self, info: GraphInfo, plan: FrozenGraph, inputs: Sequence[Any]) -> GraphValues:
        values = GraphValues(info, plan, InputCase(inputs), self.tolerance, self._writer)
        self._graphs[info.id] = values
        if info.id != self.info.id:
            for check in self.values.checks[1:] if self.values else ():
                fed = named_inputs(plan, self._values.get(check.case.label, {}))
                if fed is not None:
                    values.add(replace(check.case, inputs=fed, state={}))
        elif values.example.last:
            cases, gaps = more_cases(values.example.last, self._ranges)
            for case in cases:
                values.add(case)
            for kind, reason in gaps:
                self._writer.coverage(Coverage(kind, "skipped", reason, info.name))
        return values

    def _skip(self, graph: str, reason: str) -> None:
        self._writer.coverage(Coverage("values", "skipped", reason, graph))

    def _follow(self, step: LiveStep | None, plan: FrozenGraph) -> None:
        self.final = plan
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
