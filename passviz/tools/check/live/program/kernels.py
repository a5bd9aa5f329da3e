"""Narrows a wrong program to one kernel, by running only the instructions up to each one."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from executorch.exir import schema
from torch.utils import _pytree as pytree

from passviz.interpret.frozen import Op
from passviz.interpret.isolation import ChildFailed
from passviz.interpret.replay import Replay
from passviz.interpret.sizes import memory_format
from passviz.tools.check.live.program.delegates import earliest_bad_op
from passviz.tools.check.live.program.execution import OutputComparison

# Runs the given number of instructions, and returns the method's values at the given indices.
RunPrefix = Callable[[int, Sequence[int]], Sequence[Any]]


def find_bad_kernel(
    plan: Any, eager: Replay, run_prefix: RunPrefix, judge: OutputComparison, fails: bool
) -> Op | None:
    """Return the op whose kernel fails, or gives a wrong result from operands that are right.

    `plan` is the method's ExecutionPlan, and `eager` is a run of its final graph.
    """
    if eager.plan.bodies:
        return None  # its jumps would lead past the end of a shortened method
    calls = dict(_kernel_calls(plan, eager.plan.ops))

    def crashes(count: int) -> bool:
        try:
            run_prefix(count, ())
        except ChildFailed:
            return True
        return False

    def differs(op: Op) -> bool:
        position, values = calls[op]
        pairs = zip(
            pytree.tree_leaves(eager.values[op]), run_prefix(position + 1, values), strict=False
        )
        return any(judge.gap(eager, was, now, op) for was, now in pairs)

    if fails:
        count = bisect_left(range(len(plan.chains[0].instructions) + 1), True, key=crashes)
        return next((op for op, (position, _) in calls.items() if position + 1 == count), None)
    try:
        return earliest_bad_op(list(calls), differs)
    except ChildFailed:
        return None


def kernel_text(op: Op, fails: bool) -> str:
    effect = "fails" if fails else "gives a wrong result, although its operands are right"
    layouts = {memory_format(source.meta.get("val")) for source in op.inputs}
    hint = (
        " One of them is channels-last."
        if any("channels_last" in str(each) for each in layouts)
        else ""
    )
    return f"The runtime's kernel for {op.operator} {effect}, at {op.name}.{hint}"


def _kernel_calls(plan: Any, ops: Sequence[Op]) -> Iterator[tuple[Op, tuple[int, list[int]]]]:
    """Yield each out variant with its instruction's position and the indices of its results."""
    instructions = enumerate(each.instr_args for each in plan.chains[0].instructions)
    kernels = ((at, each) for at, each in instructions if isinstance(each, schema.KernelCall))
    for op in (op for op in ops if op.outs and op.overload):
        for position, call in kernels:
            if plan.operators[call.op_index].name == op.operator:
                arguments = zip(op.overload._schema.arguments, call.args, strict=False)  # type: ignore[union-attr]
                values = [value for argument, value in arguments if argument.is_out]
                if all(isinstance(plan.values[value].val, schema.Tensor) for value in values):
                    yield op, (position, values)
                break
