"""Lists the ops that a lowering inserted, grouped by op."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from passviz.analysis.diff import own_edits
from passviz.analysis.match_folds import short_op
from passviz.trace import Node, Step, Trace


class Insertion(NamedTuple):
    """An op that a step added, or converted another op into."""

    step: Step  # the innermost step that made the edit
    graph: int
    node: Node


def insertions_by_op(trace: Trace) -> dict[str, list[Insertion]]:
    """Return the insertions by short op name, with names sorted and insertions in step order."""
    found: dict[str, list[Insertion]] = defaultdict(list)
    for step in trace.focused_steps:
        for graph, edit in own_edits(trace, step):
            was, now = edit.before, edit.after
            # Skip call_module nodes. Their target is the name of a partition's submodule, not an
            # op.
            if now is None or now.op not in ("call_function", "call_method"):
                continue
            if was is None or (was.call is not now.call and short_op(was) != short_op(now)):
                found[short_op(now)].append(Insertion(step, graph, now))
    return dict(sorted(found.items(), key=lambda kind: kind[0].lstrip("_").casefold()))
