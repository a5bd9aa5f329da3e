"""Compares a custom op's fake kernel with its real one, since every pass trusts the fake one."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from passviz.interpret.cases import InputCase
from passviz.interpret.frozen import FrozenGraph, Op
from passviz.interpret.replay import OpFailed, replay
from passviz.interpret.semantics.base import NotComparable
from passviz.interpret.value_types import described, differ, type_text
from passviz.tools.check.live.shapes import ShapeChecker
from passviz.trace import Finding
from passviz.trace.coverage import Coverage
from passviz.trace.writer import TraceWriter

# The namespaces of torch, torchao and ExecuTorch. Many backend ops have no real kernel here.
_UPSTREAM = {
    *("aten", "prim", "prims", "export", "profiler", "quantized", "quantized_decomposed"),
    *("torchao", "quant", "pt2e_quant", "dim_order_ops", "executorch_prim", "et_copy"),
    *("et_vk", "tosa", "cortex_m", "cadence", "qnn_custom"),
}


class FakeKernelCheck:
    """Runs a method once for each custom op that turns up in it."""

    def __init__(self, graph: int, writer: TraceWriter) -> None:
        self._graph, self._writer = graph, writer
        self._seen: set[str] = set()
        self.found_one = False

    def examine(self, name: str, plan: FrozenGraph, cases: Sequence[InputCase]) -> None:
        custom = (
            op for op in plan.walk() if op.overload and op.overload.namespace not in _UPSTREAM
        )
        new = {op.operator for op in custom} - self._seen
        if not new:
            return
        self._seen |= new
        ran: set[str] = set()
        wrong: dict[str, Finding] = {}
        for case in cases:
            ran |= self._run(plan, case, new, wrong)
        for finding in wrong.values():
            self.found_one = True
            self._writer.finding(finding)
        if unrun := sorted(new - ran):
            reason = f"{', '.join(unrun)} could not be run, so its fake kernel was not checked"
            self._writer.coverage(Coverage("graphs", "skipped", reason, name))

    def _run(
        self, plan: FrozenGraph, case: InputCase, operators: set[str], wrong: dict[str, Finding]
    ) -> set[str]:
        shapes, checker, ran = dict[Op, Any](), ShapeChecker(), set[str]()

        # A wrong shape often makes a later op fail, so each op is checked as soon as it runs.
        def look(op: Op, value: Any) -> Any:
            real = shapes[op] = described(value, {})
            if op.operator in operators and not op.outs:
                ran.add(op.operator)
                if differ(fake := checker.result(op, shapes), real):
                    wrong.setdefault(op.operator, self._finding(op, fake, real, case))
            return value

        with suppress(OpFailed, NotComparable):
            replay(plan, case.inputs, steer=look, state=case.state)
        return ran

    def _finding(self, op: Op, fake: Any, real: Any, case: InputCase) -> Finding:
        where = f", {case.label}" if case.label else ""
        message = (
            f"The fake kernel of {op.operator} claims {type_text(fake)}, but its real kernel "
            f"gives {type_text(real)}, at {op.name}{where}.\n"
            "No pass is at fault: they all trust the fake one, and so does memory planning. "
            "Correct the op's register_fake or Meta kernel, and export again."
        )
        return Finding("fake-kernel", "error", message, node=op.id, graph=self._graph)
