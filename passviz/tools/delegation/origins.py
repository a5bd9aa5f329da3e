"""Finds the step before partitioning that created or changed a rejected node."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Literal

from passviz.analysis.lineage import Event, events
from passviz.analysis.pass_runs import owning_step
from passviz.tools.delegation.decisions import Decisions, NodeRefusal
from passviz.tools.delegation.work import op_name
from passviz.trace import Node, Step, Trace

# These parts of an op's name are ignored, since every lowering turns `view` into `view_copy`,
# `softmax` into `_softmax`, and so on.
_SPELLING = re.compile(r"^_|native_|_dim_order|_copy|_$")
_MAX_GENERATIONS = 32


@dataclass(frozen=True)
class EarlierStep:
    """A step that created or changed a rejected node, or an input that the rejection involved."""

    step: Step
    at: str | None
    change: Literal["made", "op", "dtype", "arguments"]
    before: Node | None  # the node that it replaced, or its previous version
    after: Node
    of_input: bool = False
    config_in: str | None = None  # a partitioner that has a config for the former op
    filtered: NodeRefusal | None = None  # why a partitioner let the former op be decomposed
    same_test: bool = False  # the same condition also rejected the node itself


def earlier_step(
    trace: Trace, node: Node, method: int, until: int, decisions: Decisions
) -> EarlierStep | None:
    """Return the step responsible for the node, before position `until` in the trace's deltas.

    Return None if the node is essentially as it was in the exported model.
    """
    own = _last_change(trace, node.id, method, until, decisions)
    refusals = decisions.refusals.get(node.id, ())
    if own and own.filtered:
        places = {each.refusal.at for each in refusals}
        return replace(own, same_test=own.filtered.refusal.at in places)
    if own and own.step.kind == "pass":
        return own
    for other in (other for each in refusals for other in each.refusal.involved):
        found = _last_change(trace, other, method, until, decisions)
        if found and found.step.users and other in node.inputs:
            return replace(found, of_input=True, config_in=None)
    return own


def _last_change(
    trace: Trace, node_id: int, method: int, until: int, decisions: Decisions
) -> EarlierStep | None:
    def history(node_id: int, until: int) -> list[Event]:
        past = (event for event in events(trace, node_id) if event.position <= until)
        return [event for event in past if trace.method_of_graph(event.graph).id == method]

    until -= 1
    for _ in range(_MAX_GENERATIONS):
        past = history(node_id, until)
        for event in reversed(past):
            step, before, after = owning_step(trace, event.step), event.edit.before, event.node
            if event.event == "changed" and before and (change := _change(step, before, after)):
                config = decisions.config_for(before.target) if change == "op" else None
                return EarlierStep(step, event.at, change, before, after, config_in=config)
        if not past or past[0].event != "made":
            return None
        made = past[0]
        step = owning_step(trace, made.step)
        parents = (e for each in made.node.parents for e in history(each, step.span[1] - 1))
        parent = next(
            (e.node for e in parents if e.event == "removed" and e.node.op == "call_function"), None
        )
        filtered = decisions.decomposed.get(parent.id, [None])[-1] if parent else None
        if parent and not filtered and _family(parent) == _family(made.node):
            if change := _change(step, parent, made.node):
                return EarlierStep(step, made.at, change, parent, made.node)
            node_id, until = parent.id, made.position
            continue
        config = decisions.config_for(parent.target) if parent and not filtered else None
        at = made.at if step.kind == "pass" else None
        return EarlierStep(step, at, "made", parent, made.node, False, config, filtered)
    return None


def _change(step: Step, before: Node, after: Node) -> Literal["op", "dtype", "arguments"] | None:
    if step.kind != "pass":
        return None
    if before.is_call and _family(before) != _family(after):
        return "op"
    if before.val and after.val and before.val.dtype != after.val.dtype:
        return "dtype"
    # ExecuTorch's own passes normalize the arguments of most nodes.
    literals = [(each.call.args, each.call.kwargs) for each in (before, after)]
    return "arguments" if step.users and literals[0] != literals[1] else None


def _family(node: Node) -> tuple[str, str]:
    library = node.target.partition(".")[0].replace("dim_order_ops", "aten")
    return library, _SPELLING.sub("", op_name(node))
