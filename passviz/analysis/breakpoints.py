"""Breakpoints: conditions on edits, and the next step whose edits meet one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from passviz.analysis.diff import own_edits
from passviz.analysis.search import Query
from passviz.trace import Node, Step, Trace
from passviz.trace.change import Edit

_SHAPE_FIELDS = frozenset(("shape", "outputs"))


@dataclass(frozen=True)
class Breakpoint:
    """A condition on a step's edits, at which continuing stops."""

    description: str  # completes "a step that ..."
    fires: Callable[[Edit], bool] = field(compare=False)
    node: int | None = None  # node ids hold within one run only


class BreakpointHit(NamedTuple):
    """The step and node at which a breakpoint was met."""

    step: Step
    graph: int
    node: Node
    breakpoint: Breakpoint


def on_insertion(query: Query) -> Breakpoint:
    """A node that is turned into such an op counts too."""
    return Breakpoint(
        f"inserts {query.text}", lambda edit: query.fits(edit.after) and not query.fits(edit.before)
    )


def on_touch(node: Node) -> Breakpoint:
    return Breakpoint(
        f"touches {node.name}", lambda edit: _node(edit).id == node.id and edit.is_real, node.id
    )


def on_reshape(node: Node) -> Breakpoint:
    return Breakpoint(
        f"changes the shape of {node.name}",
        lambda edit: _node(edit).id == node.id and not _SHAPE_FIELDS.isdisjoint(edit.fields),
        node.id,
    )


def next_stop(
    trace: Trace, start: Step, breakpoints: Sequence[Breakpoint], backwards: bool = False
) -> BreakpointHit | None:
    """The nearest step past `start` that meets a breakpoint. Forwards, those inside it count."""
    ids = range(start.id - 1, 0, -1) if backwards else range(start.id + 1, len(trace.steps) + 1)
    for step in map(trace.step, ids):
        for graph, edit in own_edits(trace, step):
            for point in breakpoints:
                if point.fires(edit):
                    return BreakpointHit(step, graph, _node(edit), point)
    return None


def _node(edit: Edit) -> Node:
    node = edit.after or edit.before
    assert node is not None
    return node
