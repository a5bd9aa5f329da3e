"""The ops that the steps of a lowering inserted, by kind."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from passviz.analysis.diff import own_edits
from passviz.analysis.match_folds import short_op
from passviz.trace import Node, Step, Trace


class Insertion(NamedTuple):
    """An op that a step added, or turned another op into."""

    step: Step  # the innermost
    graph: int
    node: Node


def insertions_by_op(trace: Trace) -> dict[str, list[Insertion]]:
    """By the op's short name, in alphabetical order. Each kind's are in the order of the steps."""
    found: dict[str, list[Insertion]] = defaultdict(list)
    for step in trace.focused_steps:
        for graph, edit in own_edits(trace, step):
            was, now = edit.before, edit.after
            # A call of a partition's submodule has the submodule's name, which is no kind of op.
            if now is None or now.op not in ("call_function", "call_method"):
                continue
            if was is None or (was.call is not now.call and short_op(was) != short_op(now)):
                found[short_op(now)].append(Insertion(step, graph, now))
    return dict(sorted(found.items(), key=lambda kind: kind[0].lstrip("_").casefold()))
