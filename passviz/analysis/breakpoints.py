"""Defines breakpoints on graph edits, and finds the next step that triggers one."""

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
    """A condition on a step's edits that stops the TUI's continue command."""

    description: str  # completes the phrase "a step that ..."
    fires: Callable[[Edit], bool] = field(compare=False)
    node: int | None = None  # if set, only edits of this node count
    run: Trace | None = field(default=None, compare=False)  # the run that `node` is from


class BreakpointHit(NamedTuple):
    """The step and node that triggered a breakpoint."""

    step: Step
    graph: int
    node: Node
    breakpoint: Breakpoint


def on_insertion(query: Query) -> Breakpoint:
    """Break when a node that matches the query is added, or an existing node starts to match it."""
    return Breakpoint(
        f"inserts {query.text}", lambda edit: query.fits(edit.after) and not query.fits(edit.before)
    )


def on_touch(node: Node, run: Trace | None = None) -> Breakpoint:
    """Break when a node is edited. If `run` is given, the breakpoint also works in other runs."""
    return Breakpoint(f"touches {node.name}", lambda edit: edit.is_real, node.id, run)


def on_reshape(node: Node, run: Trace | None = None) -> Breakpoint:
    return Breakpoint(
        f"changes the shape of {node.name}",
        lambda edit: not _SHAPE_FIELDS.isdisjoint(edit.fields),
        node.id,
        run,
    )


def lacks_node(trace: Trace, point: Breakpoint) -> bool:
    """Return whether a breakpoint is on a node that does not exist in this run."""
    return point.node is not None and _node_in(trace, point) is None


def next_stop(
    trace: Trace, start: Step, breakpoints: Sequence[Breakpoint], backwards: bool = False
) -> BreakpointHit | None:
    """Return the nearest step after (or before) `start` that triggers a breakpoint.

    When searching forwards, the steps inside `start` are included.
    """
    ids = range(start.id - 1, 0, -1) if backwards else range(start.id + 1, len(trace.steps) + 1)
    watched = [(p, _node_in(trace, p)) for p in breakpoints if not lacks_node(trace, p)]
    for step in filter(trace.in_focus, map(trace.step, ids)):
        for graph, edit in own_edits(trace, step):
            for point, node_id in watched:
                if node_id in (None, _node(edit).id) and point.fires(edit):
                    return BreakpointHit(step, graph, _node(edit), point)
    return None


def _node_in(trace: Trace, point: Breakpoint) -> int | None:
    # The recipe object identifies a run, because it stays the same as the run's trace grows.
    if point.node is None or point.run is None or point.run.recipe is trace.recipe:
        return point.node
    return counterpart(point.run, point.node, trace)


def _node(edit: Edit) -> Node:
    node = edit.after or edit.before
    assert node is not None
    return node
