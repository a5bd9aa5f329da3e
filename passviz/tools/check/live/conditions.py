"""Checks the `requires` and `ensures` conditions that passes declare.

torch calls `ensures` on the pass's input, which after a retrace is not what the pass returned.
"""

from __future__ import annotations

import traceback
from typing import Any

import torch
from torch import fx
from torch.fx.passes.infra.pass_base import PassBase

from passviz.capture.observer import LiveGraph, LiveStep
from passviz.interpret.frozen import FrozenGraph, Op
from passviz.interpret.text import error_text
from passviz.tools.check.live.value_faults import GraphHistory
from passviz.trace import Finding
from passviz.trace.writer import TraceWriter


def check_result(step: LiveStep, graph: LiveGraph, writer: TraceWriter) -> None:
    """Check `ensures` on the result of a pass that returned a new module."""
    ensures = getattr(type(step.subject), "ensures", PassBase.ensures)
    if ensures is PassBase.ensures or not isinstance(step.subject, PassBase):
        return
    if error := _failure(step.subject.ensures, graph.module):
        message = (
            f"{step.name} breaks its own ensures(): {error_text(error)}\n"
            "The lowering missed it, as torch checks the pass's input and not its result."
        )
        writer.finding(Finding("postcondition", "error", message, step.id, step.name))


def explain_failure(
    step: LiveStep, error: BaseException, past: GraphHistory, writer: TraceWriter
) -> None:
    """If a condition raised the error, name the step that broke it."""
    condition = _condition_raising(step.subject, error)
    if condition == "ensures":
        message = f"{step.name} breaks its own ensures(): {error_text(error)}"
        writer.finding(Finding("postcondition", "error", message, step.id, step.name))
    elif condition == "requires":
        broken = f"requires() of {step.name}: {error_text(error)}"
        if breaker := _breaker(step.subject, past):
            message = f"{breaker.name} broke the {broken}\nIt held until then."
            writer.finding(Finding("postcondition", "error", message, breaker.id, breaker.culprit))
        else:
            message = (
                f"The model does not meet the {broken}\nIt held at no earlier step, so no pass is "
                f"at fault. Change the model to meet it, or leave {step.name} out."
            )
            writer.finding(Finding("postcondition", "error", message, step.id, symptom="refused"))


def _condition_raising(owner: Any, error: BaseException) -> str | None:
    for frame, _ in traceback.walk_tb(error.__traceback__):
        name = frame.f_code.co_name
        if name in ("requires", "ensures") and frame.f_locals.get("self") is owner:
            return name
    return None


def _breaker(owner: Any, past: GraphHistory) -> LiveStep | None:
    later = None
    for step, plan in reversed(past):
        if plan and not _failure(owner.requires, _thawed(plan)):
            return later
        later = step
    return None


def _failure(condition: Any, module: fx.GraphModule) -> Exception | None:
    try:
        condition(module)
    except Exception as error:
        return error
    return None


def _thawed(plan: FrozenGraph) -> fx.GraphModule:
    graph, attributes = fx.Graph(), {}
    nodes: dict[Op, fx.Node] = {}
    for op in plan.ops:
        args, kwargs = op.arguments(nodes.__getitem__)
        nodes[op] = graph.create_node(op.kind, op.target, tuple(args), dict(kwargs), op.name)
        nodes[op].meta = dict(op.meta)
        if op.kind in ("get_attr", "call_module"):
            held = (
                op.held
                if isinstance(op.held, torch.Tensor)
                else getattr(op.held, "module", op.held)
            )
            attributes[op.target] = _thawed(held) if isinstance(held, FrozenGraph) else held
    return fx.GraphModule(attributes, graph)
