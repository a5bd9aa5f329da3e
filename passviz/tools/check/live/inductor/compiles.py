"""Follows the graphs of each compile, and compares each with the graph it was made from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torch import fx

from passviz.capture import observer
from passviz.capture.hooks.inductor.entries import is_lowering_call
from passviz.capture.observer import LiveCompile, LiveGraph, LivePattern, LiveStep, Observer
from passviz.interpret.cases import InputCase, is_trivial, never_run
from passviz.interpret.closeness import Tolerance
from passviz.interpret.comparison import (
    Mismatch,
    find_mismatch,
    first_lost_op,
    gradient_name,
    sensitive_results,
    written_name,
)
from passviz.interpret.frozen import FrozenGraph, Fusion, freeze, freeze_match
from passviz.interpret.replay import Replay
from passviz.interpret.rewrite_search import Blame
from passviz.interpret.rewrites import Rewrites
from passviz.interpret.samples_file import SamplesFile
from passviz.interpret.semantics.base import NotComparable
from passviz.interpret.semantics.inductor import INDUCTOR
from passviz.protocol.request import Request
from passviz.tools.check.live.graph_check import GraphCheck
from passviz.tools.check.live.graph_values import GraphValues
from passviz.tools.check.live.inductor.generated import check_generated
from passviz.tools.check.live.inductor.inputs import CompileInputs
from passviz.tools.check.live.validity import Rules
from passviz.tools.check.live.value_faults import ValueFault, model_line_text
from passviz.tools.check.live.values import SLACK, Link, ValueCheck
from passviz.trace.coverage import Check, Coverage
from passviz.trace.writer import TraceWriter

_COMPILES_KEPT = 256  # that wait for their backward graphs, each with its saved values
_SOURCES = {"joint": "pre-grad", "forward": "joint", "backward": "joint"}
_IN_THE_TRACE = "No pass is at fault: it happens when AOTAutograd traces and decomposes the model."


@dataclass(eq=False)
class _Compile:
    inputs: CompileInputs
    tolerance: Tolerance | None  # None if values were not asked for
    stages: list[StageCheck] = field(default_factory=list)  # those that are not finished
    checks: dict[str, ValueCheck] = field(default_factory=dict)  # of the latest graph in each role
    fusions: dict[Any, Fusion] = field(default_factory=dict)  # by the target of the fused call

    def finish_stages(self, crashed: bool = False) -> None:
        """Report on the graphs so far, and keep only what a backward graph will need."""
        stages, self.stages = self.stages, []
        for stage in stages:
            stage.finish(crashed)
        self.checks = {role: check for role, check in self.checks.items() if role == "joint"}
        for check in self.checks.values():
            check.keep_only_results()
        self.inputs.keep_only_saved()


class Compiles(Observer):
    """Keeps what the graphs of each compile share, and makes the check of each graph."""

    def __init__(self, request: Request, writer: TraceWriter) -> None:
        self._request, self._writer = request, writer
        self._compiles: dict[LiveCompile, _Compile] = {}
        self._current: _Compile | None = None
        self._matched: Fusion | None = None

    def check_of(self, graph: LiveGraph) -> StageCheck:
        assert graph.compile
        compile = self._compiles.get(graph.compile) or self._new(LiveCompile("", ()))
        if self._current and self._current is not compile:
            self._current.finish_stages()
        self._current = compile
        compile.stages.append(StageCheck(graph, compile, self._writer))
        return compile.stages[-1]

    def compile_begins(self, compile: LiveCompile) -> None:
        self._compiles[compile] = self._new(compile)
        if len(self._compiles) > _COMPILES_KEPT:
            del self._compiles[next(iter(self._compiles))]
        path = self._request.numerics.inputs if self._request.numerics else None
        if path and (self._request.recipe.script or SamplesFile(path).is_list):
            why = "a compile is checked only on the call that caused it, and not on all of --inputs"
            self._writer.coverage(Coverage("inputs", "skipped", why, compile.name))

    def pattern_begins(self, pattern: LivePattern) -> None:
        # A lowering pattern erases its match, and leaves a call that only Inductor can run.
        if type(pattern.entry).__name__ == "LoweringPatternEntry":
            match, operands = pattern.match, list[fx.Node]()
            fx.node.map_arg((tuple(match.args), dict(match.kwargs)), operands.append)
            self._matched = Fusion(pattern.name, freeze_match(match.nodes, operands, pattern.node))

    def pattern_ends(
        self, pattern: LivePattern, touched: Sequence[fx.Node], error: BaseException | None
    ) -> None:
        matched, self._matched = self._matched, None
        for node in touched if matched and self._current else ():
            if is_lowering_call(node.target):
                self._current.fusions.setdefault(node.target, matched)  # type: ignore[union-attr, arg-type]

    def graph_compiled(self, graph: LiveGraph, compiled: Any) -> None:
        self._check_code(graph, getattr(compiled, "current_callable", None))

    def backend_returned(self, graph: LiveGraph, compiled: Any) -> None:
        takes_list = getattr(compiled, "_boxed_call", False)
        self._check_code(graph, compiled if takes_list else lambda inputs: compiled(*inputs))

    def _check_code(self, graph: LiveGraph, compiled: Any) -> None:
        compile = self._current
        if compile and compile.stages and compile.stages[-1].info.id == graph.info.id:
            compile.stages[-1].check_code(compiled)
            compile.finish_stages()
            if graph.compile and not compile.inputs.awaits_backward(graph):
                self._compiles.pop(graph.compile, None)

    def _new(self, compile: LiveCompile) -> _Compile:
        numerics = self._request.numerics
        tolerance = Tolerance(numerics.atol, numerics.rtol) if numerics else None
        return _Compile(CompileInputs(compile.inputs), tolerance)


class StageCheck(GraphCheck):
    """Follows one graph of a compile: the pre-grad, joint, forward or backward graph."""

    def __init__(self, graph: LiveGraph, compile: _Compile, writer: TraceWriter) -> None:
        super().__init__(graph)
        self._compile, self._writer = compile, writer
        is_inductor = graph.compile is not None and graph.compile.backend == observer.INDUCTOR
        self.rules = Rules(sorts_nodes=is_inductor, recomputes_meta=True)
        self._values: GraphValues | None = None
        self._plan: FrozenGraph | None = None
        self._case: InputCase | None = None
        self._why_unchecked = "its graph is ill formed from the start"
        self._last_step = 0
        self._has_code = False
        self._inputs = compile.inputs.of(graph)

    def freeze(self, graph: LiveGraph, substitutes: Mapping[Any, Any]) -> FrozenGraph:
        plan = freeze(graph, substitutes={**substitutes, **self._compile.fusions})
        return plan.described_by(self._inputs.interface, INDUCTOR)

    def inputs_of(self, plan: FrozenGraph) -> Sequence[Any]:
        return self._inputs.case().of(plan)

    def graph_appears(self, graph: LiveGraph, plan: FrozenGraph | None) -> None:
        self._plan, compile = plan, self._compile
        if plan is None or compile.tolerance is None:
            return
        try:
            case = self._inputs.case()
        except NotComparable as reason:
            self._why_unchecked = str(reason)
            return
        source = compile.checks.get(_SOURCES.get(self.info.role, ""))
        check = compile.checks[self.info.role] = ValueCheck(
            plan, case, compile.tolerance, 1, source
        )
        self._values = GraphValues(self.info, check, self._writer)
        if check.last:
            compile.inputs.learn_from(graph, check.last)
            if self.info.role in _SOURCES:
                self._compare_with_source(check, source)
            elif is_trivial(check.last):
                self._skip(
                    "inputs", "its outputs are all zero or NaN, so comparing them proves little"
                )

    def graph_changes(
        self, step: LiveStep, graph: LiveGraph, plan: FrozenGraph | None, rewrites: Rewrites
    ) -> None:
        self._plan, self._last_step = plan, step.id
        if self._values:
            substitutes = {**rewrites.substitutes, **self._compile.fusions}
            self._values.graph_changes(step, plan, replace(rewrites, substitutes=substitutes))

    def step_fails(self, graph: LiveGraph) -> None:
        for stage in self._compile.stages:
            if stage._values and stage._values.blame_for_not_running():
                break
        self._compile.finish_stages(crashed=True)

    def check_code(self, compiled: Any) -> None:
        """Compare the generated code with this graph, and then with the eager model."""
        self._has_code = True
        if self._compile.tolerance is None:
            return
        if not (self._values and self._plan and self._values.example.last):
            self._skip("code", "its graph cannot be run in eager")
            return
        chain = [stage._values for stage in self._compile.stages if stage._values]
        check_generated(chain, self._plan, compiled, self._last_step, self._writer)

    def finish(self, crashed: bool) -> None:
        if self.is_finished:
            return
        self.is_finished = True
        values, self._values, self._inputs = self._values, None, self._inputs.released()
        is_final = self.info.role in ("forward", "backward")
        if self._compile.tolerance and is_final and not (crashed or self._has_code):
            self._skip("code", "the compile ended without it")
        if values:
            values.finish(crashed, {})
            if (run := values.example.last) and values.example.is_current:
                for op in run.plan.bodies:
                    if op.held not in (*run.entered, *run.untaken.values()):
                        self._skip("branches", never_run(op, run.plan))
        elif self._compile.tolerance:
            self._skip("values", self._why_unchecked, (0, self._last_step))

    def _compare_with_source(self, check: ValueCheck, source: ValueCheck | None) -> None:
        """Compare this graph with the one that AOTAutograd traced, or the partitioner split."""
        run, was = check.last, source.last if source and source.is_current else None
        try:
            if run is None or was is None:
                raise NotComparable("the graph that it was made from could not be run")
            found = self._mismatch(was, run, check)
        except NotComparable as reason:
            check.links.append(Link(0, 0, False, str(reason), (None,)))
            return
        check.links.append(Link(0, 0, differs=found is not None))
        if found and self.info.role == "joint":
            op = first_lost_op(was, run, found.result, check.tolerance)
            who = f"The decomposition of {op.function}" if op else "AOTAutograd's trace"
            detail = _IN_THE_TRACE + (model_line_text(op) if op else "")
            check.faults.append(ValueFault(who, None, [Blame(found)], was, (detail,)))
        elif found:
            step = self.live.compile.partitioner if self.live.compile else None
            who = f"The partitioner, {step.name}," if step else "The partitioner"
            detail = f"The joint graph is right, and {self.info.name} is wrong from its start."
            check.faults.append(ValueFault(who, step, [Blame(found)], was, (detail,)))

    def _mismatch(self, was: Replay, run: Replay, check: ValueCheck) -> Mismatch | None:
        """Raises NotComparable where the two graphs may rightly differ."""
        is_traced = self.info.role == "joint"
        ignored = _written_elsewhere(was, run, is_traced)
        found = find_mismatch(was, run, replace(check.tolerance, slack=SLACK), None, ignored)
        if found is None or found.kind == "rounding":
            if (
                is_traced
                and was.plan.interface
                and was.plan.interface.differentiated
                and not was.gradients
            ):
                raise NotComparable("eager autograd failed, so there are no gradients to compare")
            return None
        if self._inputs.is_made_up:
            raise NotComparable("some of its inputs had to be made up")
        if is_traced and was.draws and found.result in sensitive_results(was, reseeded=True):
            raise NotComparable("AOTAutograd's trace draws its random numbers in another way")
        is_gradient = found.result in map(gradient_name, was.gradients)
        if is_gradient and (self._inputs.has_other_gradients or check.eager_aliases):
            raise NotComparable("the gradients of outputs that share memory flow outside the graph")
        return found

    def _skip(self, check: Check, reason: str, span: tuple[int, int] | None = None) -> None:
        gap = Coverage(check, "skipped", reason, self.info.name, (), (self.info.id,), span)
        self._writer.coverage(gap)


def _written_elsewhere(before: Replay, after: Replay, is_traced: bool) -> list[str]:
    """Return the writes that a graph leaves to AOTAutograd's wrapper, or to the other half."""
    if not is_traced:
        return [written_name(key, before) for key in before.written.keys() ^ after.written.keys()]
    layouts = (
        (key, [(each.shape, each.stride()) for each in (value, before.starts[key])])
        for key, value in before.written.items()
    )
    return [written_name(key, before) for key, (now, was) in layouts if now != was]
