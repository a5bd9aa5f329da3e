"""The value checks of one method: its own graph, its partitions and its part of the program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from passviz.capture.observer import LiveGraph, LiveProgram, LiveStep
from passviz.interpret.closeness import Tolerance
from passviz.interpret.frozen import FrozenGraph, freeze
from passviz.interpret.inputs import inputs_for
from passviz.interpret.method_inputs import MethodInputs
from passviz.protocol.request import Numerics
from passviz.tools.check.live.execution import OutputComparison
from passviz.tools.check.live.state import StatefulGraph
from passviz.tools.check.live.values import ValueCheck
from passviz.trace import GraphInfo
from passviz.trace.coverage import Coverage
from passviz.trace.writer import TraceWriter

_NO_INPUTS = (
    "it has no example inputs and no shapes, and was never called. Call it once, or give --inputs"
)


class MethodCheck:
    """Runs a method and its partitions after each step, and then its part of the program.

    A graph that says nothing of its inputs, as after `symbolic_trace`, is copied after each step
    instead. The copies run at the end, on the inputs of a call that the script has made by then.
    """

    def __init__(
        self, graph: LiveGraph, source: MethodInputs, numerics: Numerics | None, writer: TraceWriter
    ) -> None:
        self._info, self._source, self._numerics, self._writer = (
            graph.info,
            source,
            numerics,
            writer,
        )
        self._tolerance = Tolerance(numerics.atol, numerics.rtol) if numerics else Tolerance()
        self._inputs: Sequence[Any] | None = None
        self._output_count = (
            len(graph.program.graph_signature.user_outputs) if graph.program else None
        )
        self._modules: list[Any] = []  # all that have embodied a graph that waits for inputs
        self._waiting: list[tuple[LiveStep | None, FrozenGraph | None]] = []
        self._checks: dict[int, ValueCheck] = {}
        self._values: dict[str, Any] = {}  # the method's, by name, to feed partitions
        self._final: FrozenGraph | None = None
        self._stateful: StatefulGraph | None = None

    def rename(self, info: GraphInfo) -> None:
        self._info = info
        if info.id in self._checks:
            self._checks[info.id].name = info.name

    def saw_module(self, module: Any) -> None:
        if self._waiting and module is not None and module not in self._modules:
            self._modules.append(module)

    def inputs_of(self, graph: int, plan: FrozenGraph) -> Sequence[Any] | None:
        return self._inputs if graph == self._info.id else inputs_for(plan, self._values)

    def graph_appears(self, graph: LiveGraph, plan: FrozenGraph | None) -> None:
        if plan and graph.info.id == self._info.id:
            self._inputs = self._source.of(graph, plan)
        if not self._numerics:
            return
        if plan is None:
            self._skip(graph.info.name, "its graph is ill formed from the start")
        elif (inputs := self.inputs_of(graph.info.id, plan)) is not None:
            self._start(graph.info, plan, inputs)
            self._follow(graph, plan)
        else:
            self._waiting.append((None, freeze(graph, copy=True)))
            self.saw_module(graph.module)

    def graph_changes(self, step: LiveStep, graph: LiveGraph, plan: FrozenGraph | None) -> None:
        if check := self._checks.get(graph.info.id):
            check.graph_changes(step, plan)
            self._follow(graph, plan)
        elif self._waiting and graph.info.id == self._info.id:
            self._waiting.append((step, plan and freeze(graph, copy=True)))

    def check_program(self, name: str, program: LiveProgram) -> None:
        # It imports ExecuTorch, which a script of plain fx passes need not have.
        from passviz.tools.check.live.program import RuntimeCheck

        own = self._checks.get(self._info.id)
        if not (self._numerics and own and self._final):
            self._writer.coverage(
                Coverage("runtime", "skipped", "it has no inputs", self._info.name)
            )
            return
        RuntimeCheck(
            name,
            self._info.id,
            own,
            [check for check in self._checks.values() if check is not own],
            self._final,
            self._stateful,
            len(own.first.outputs) if self._output_count is None else self._output_count,
            OutputComparison(self._tolerance, own.loss),
            self._numerics.narrow,
            self._writer,
        ).run(program.pte)

    def finish(self, crashed: bool) -> None:
        if len(self._waiting) > 1:
            self._run_the_copies()
        for check in self._checks.values():
            check.finish(crashed)

    def _run_the_copies(self) -> None:
        (_, first), *later = self._waiting
        assert first
        inputs = self._source.of_a_call(self._modules, first)
        if inputs is None:
            self._skip(self._info.name, _NO_INPUTS)
            return
        check = self._start(self._info, first, inputs)
        for step, plan in later:
            assert step
            check.graph_changes(step, plan)

    def _start(self, info: GraphInfo, plan: FrozenGraph, inputs: Sequence[Any]) -> ValueCheck:
        self._checks[info.id] = ValueCheck(info.name, plan, inputs, self._tolerance, self._writer)
        return self._checks[info.id]

    def _skip(self, graph: str, reason: str) -> None:
        self._writer.coverage(Coverage("values", "skipped", reason, graph))

    def _follow(self, graph: LiveGraph, plan: FrozenGraph | None) -> None:
        if graph.info.id != self._info.id or plan is None:
            return
        check, self._final = self._checks[graph.info.id], plan
        if check.last:
            self._values |= {op.name: value for op, value in check.last.values.items()}
        if self._stateful is None or check.eager is check.last:
            self._stateful = StatefulGraph.of(plan, graph.program)
