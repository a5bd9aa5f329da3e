"""What a step did to each node, as one side of the step shows it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from passviz.analysis.diff import Changed, Diff, Mark, later_values, matches
from passviz.analysis.match_folds import MatchFold, match_folds
from passviz.analysis.subgraphs import left_on_cpu
from passviz.trace import Node, Step, Trace, Value


@dataclass(frozen=True)
class NodeMarks:
    """What a step did to each node that one side of it shows."""

    of: Mapping[int, Mark]  # only nodes that are drawn on this side
    changed: Mapping[int, Changed]
    ghosts: frozenset[int]
    matched: frozenset[int]  # whatever else happened to them
    match_inputs: frozenset[int]
    match_outputs: frozenset[int]
    large_matches: Sequence[MatchFold]
    later: Mapping[int, Value]  # for nodes that have no value yet
    on_cpu: frozenset[int]  # the ops that a partitioning step left
    failed: int | None  # the current node when the pass raised

    def concern(self, node_id: int) -> bool:
        return node_id in self.of or node_id == self.failed


def marks_of(
    trace: Trace, step: Step, graph: int | None, diff: Diff, nodes: Mapping[int, Node], before: bool
) -> NodeMarks:
    found = [match for match in matches(trace, step) if match.graph == graph]
    # Among many matches, most nodes are the input of one or another, which tells nothing.
    bounded = [match for match in found if match.pattern or len(found) == 1]
    marks = dict(diff.marks)
    for absent in marks.keys() - nodes.keys():
        del marks[absent]
    failed = step.error.node if step.error else None
    return NodeMarks(
        marks,
        {change.after.id: change for change in diff.changed},
        frozenset(() if before else (node.id for node in diff.removed)),
        frozenset(diff.matched),
        frozenset(n for match in bounded for n in match.inputs if n in nodes),
        frozenset(n for match in bounded for n in match.outputs),
        match_folds(trace, step, graph),
        later_values(trace, step, graph, before),
        frozenset(() if before else (node.id for node in left_on_cpu(trace, step, graph))),
        failed if failed in nodes else None,
    )
