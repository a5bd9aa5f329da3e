"""Breakpoints: conditions on edits, and the next step whose edits meet one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from passviz.analysis.diff import own_edits
from passviz.analysis.lineage import counterpart
from passviz.analysis.search import Query
from passviz.trace import Node, Step, Trace
from passviz.trace.change import Edit

_SHAPE_FIELDS = frozenset(("shape", "outputs"))


@dataclass(frozen=True)
class Breakpoint:
    """A condition on a step's edits, at which continuing stops."""

    description: str  # completes "a step that ..."
    fires: Callable[[Edit], bool] = field(compare=False)
    node: int | None = None  # the only one whose edits count
    run: Trace | None = field(default=None, compare=False)  # in which the node has that id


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


def on_touch(node: Node, run: Trace | None = None) -> Breakpoint:
    """Given the run that the node is from, it holds in other runs too."""
    return Breakpoint(f"touches {node.name}", lambda edit: edit.is_real, node.id, run)


def on_reshape(node: Node, run: Trace | None = None) -> Breakpoint:
    return Breakpoint(
        f"changes the shape of {node.name}",
        lambda edit: not _SHAPE_FIELDS.isdisjoint(edit.fields),
        node.id,
        run,
    )


def is_dormant(trace: Trace, point: Breakpoint) -> bool:
    """Whether it is on a node that this run never has."""
    return point.node is not None and _node_in(trace, point) is None


def next_stop(
    trace: Trace, start: Step, breakpoints: Sequence[Breakpoint], backwards: bool = False
) -> BreakpointHit | None:
    """The nearest step past `start` that meets a breakpoint. Forwards, those inside it count."""
    ids = range(start.id - 1, 0, -1) if backwards else range(start.id + 1, len(trace.steps) + 1)
    watched = [(p, _node_in(trace, p)) for p in breakpoints if not is_dormant(trace, p)]
    for step in filter(trace.in_focus, map(trace.step, ids)):
        for graph, edit in own_edits(trace, step):
            for point, node_id in watched:
                if node_id in (None, _node(edit).id) and point.fires(edit):
                    return BreakpointHit(step, graph, _node(edit), point)
    return None


def _node_in(trace: Trace, point: Breakpoint) -> int | None:
    # Each run has a recipe of its own, which its trace keeps as it grows.
    if point.node is None or point.run is None or point.run.recipe is trace.recipe:
        return point.node
    return counterpart(point.run, point.node, trace)


def _node(edit: Edit) -> Node:
    node = edit.after or edit.before
    assert node is not None
    return node
