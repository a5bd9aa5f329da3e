"""Decides what a drawing of one step shows. The terminal diagram and the pictures both draw this.

The graph after a step is shown together with the nodes that the step removed. Those are called
ghosts, and they keep their old inputs and position.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, count

from passviz.analysis.diff import Changed, Diff, Mark, diff, later_values, matches
from passviz.analysis.match_folds import MatchFold, match_folds
from passviz.analysis.subgraphs import left_on_cpu
from passviz.render.heat import Heat, HeatSource, NodeHeat
from passviz.trace import Graph, Node, Step, Trace, Value
from passviz.trace.graph import FRONT


@dataclass(frozen=True)
class StepGraph:
    """The nodes of one graph before or after a step, and what the step did to each of them."""

    nodes: Mapping[int, Node]  # including ghosts
    order: Sequence[int]  # program order
    diff: Diff
    marks: Mapping[int, Mark]  # only for the ids in `nodes`
    changed: Mapping[int, Changed]
    ghosts: frozenset[int]
    matched: frozenset[int]  # including the nodes that were then edited
    match_inputs: frozenset[int]
    match_outputs: frozenset[int]
    large_matches: Sequence[MatchFold]
    later: Mapping[int, Value]  # values that the pass puts in meta["val"] only later
    on_cpu: frozenset[int]  # the ops that a partitioning step did not delegate
    failed: int | None  # the node on which the pass raised
    heat: Heat | None  # a tool's numbers for the nodes after the step

    def heat_of(self, members: Sequence[int]) -> NodeHeat | None:
        """Return the heat of one node, or of the nodes in a fold."""
        if self.heat is None:
            return None
        return self.heat.nodes.get(members[0]) if len(members) == 1 else self.heat.hottest(members)

    def is_marked(self, node_id: int) -> bool:
        """Return whether the step matched, edited or failed on a node."""
        return node_id in self.marks or node_id == self.failed

    def foldable_matches(self, revealed: Collection[int] = ()) -> list[MatchFold]:
        """Return the large matches that hide neither the failed node nor one in `revealed`."""
        visible = {*revealed, self.failed}
        return [match for match in self.large_matches if visible.isdisjoint(match.members)]


def step_graph(
    trace: Trace,
    step: Step,
    graph: int | None,
    before: bool = False,
    heat: HeatSource | None = None,
) -> StepGraph:
    """Return what to draw after a step, or before it. `graph` defaults to the step's own."""
    graph = step.graph if graph is None else graph
    change = diff(trace, step, graph)
    state = (trace.before if before else trace.after)(step, graph)
    ghosts = {} if before else {node.id: node for node in change.removed}
    nodes, order = state.nodes, list(state.nodes)
    if ghosts:
        nodes = {**state.nodes, **ghosts}
        order = order_with_ghosts(trace.before(step, graph), state, ghosts)
    marks = dict(change.marks)
    for absent in marks.keys() - nodes.keys():
        del marks[absent]
    found = [match for match in matches(trace, step) if match.graph == graph]
    # With many single-node matches, nearly every node is an input of one, so marking them is noise.
    bounded = [match for match in found if match.pattern or len(found) == 1]
    failed = step.error.node if step.error else None
    return StepGraph(
        nodes=nodes,
        order=order,
        diff=change,
        marks=marks,
        changed={each.after.id: each for each in change.changed},
        ghosts=frozenset(ghosts),
        matched=frozenset(change.matched),
        match_inputs=frozenset(n for match in bounded for n in match.inputs if n in nodes),
        match_outputs=frozenset(n for match in bounded for n in match.outputs),
        large_matches=match_folds(trace, step, graph),
        later=later_values(trace, step, graph, before),
        on_cpu=frozenset(() if before else (n.id for n in left_on_cpu(trace, step, graph))),
        failed=failed if failed in nodes else None,
        heat=heat(trace, step, graph) if heat and graph is not None and not before else None,
    )


def order_with_ghosts(before: Graph, after: Graph, ghosts: Collection[int]) -> list[int]:
    """Return the ids in `after`, with each ghost behind the remaining node that it used to follow.

    This runs on every key press, so the loops over the whole graph are left to C.
    """
    was, now = list(before.nodes), list(after.nodes)
    followers: dict[int, list[int]] = defaultdict(list)
    anchor = FRONT
    for index in _indexes(was, ghosts):
        if index and was[index - 1] not in ghosts:
            anchor = was[index - 1]
        followers[anchor].append(was[index])
    order, done = list(followers[FRONT]), 0
    for index in _indexes(now, followers):
        order += now[done : index + 1]
        order += followers[now[index]]
        done = index + 1
    return order + now[done:]


def with_neighbours(
    start: Iterable[int],
    sides: Callable[[int], Iterable[Iterable[int]]],
    reach: int = 1,
    limit: int | None = None,
) -> set[int]:
    """Return the nodes in `start` and those within `reach` edges of them.

    `sides` returns a node's inputs and its users. Each node adds at most `limit` of either.
    """
    shown = frontier = set(start)
    while frontier and reach > 0:
        near: set[int] = set()
        for node_id in frontier:
            for side in sides(node_id):
                near.update([other for other in side if other not in shown][:limit])
        shown, frontier, reach = shown | near, near, reach - 1
    return shown


def _indexes(ids: Iterable[int], wanted: Collection[int]) -> Iterator[int]:
    return compress(count(), map(wanted.__contains__, ids))
