"""Traces the helpers that select nodes for a pass, such as `find_nodes`.

A node that they leave out never reaches the pass's own conditions.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any

from torch import fx
from torch.fx import subgraph_rewriter
from torch.fx.passes.utils import source_matcher_utils

from passviz.capture.conditions.sites import OUTSIDE
from passviz.capture.conditions.tracer import ConditionTracer
from passviz.capture.conditions.values import shown
from passviz.capture.locations import SourceLine, frames_from, is_framework, own_line
from passviz.capture.snapshots.calls import target_name
from passviz.capture.snapshots.tracked_graph import read_meta
from passviz.capture.tracebacks import is_ours


class SearchTracer:
    """Records which nodes a pass searched for, and whether the target node was found."""

    def __init__(self, tracer: ConditionTracer, node: Callable[[fx.Graph], fx.Node | None]) -> None:
        # Each op that `find_nodes` was called for on the node's graph, and where.
        self.asked_for: dict[str, SourceLine] = {}
        self.source_miss: tuple[str, SourceLine | None] | None = None
        self.in_a_partition = self.retraced = False
        self._tracer, self._node_in = tracer, node
        find, run, patches = fx.Graph.find_nodes, fx.Interpreter.run_node, tracer.patches

        def find_nodes(graph: fx.Graph, **wanted: Any) -> Any:
            frames = frames_from(sys._getframe(1))
            caller = next(each for each in frames if not is_ours(each.f_code.co_filename))
            at = caller.f_code.co_filename, caller.f_lineno
            if not is_framework(at[0]):  # fx searches too, as when it removes dead code
                tracer.graphs.add(graph)
                target = wanted.get("target")
                if node(graph):
                    self.asked_for[target_name(target)[0] if target else wanted["op"]] = at
            return find(graph, **wanted)

        def run_node(interpreter: fx.Interpreter, n: fx.Node) -> Any:
            scope = tracer.open(OUTSIDE, [n])
            self.retraced |= bool(scope.visit and scope.visit.is_own)
            try:
                return run(interpreter, n)
            finally:
                tracer.top = scope.parent or tracer.root

        patches.set(fx.Graph, "find_nodes", find_nodes)
        patches.set(fx.Interpreter, "run_node", run_node)
        patches.intercept(source_matcher_utils.get_source_partitions, self._source_partitions)
        patches.intercept(subgraph_rewriter._replace_pattern, self._replace_pattern)

    def _replace_pattern(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        for match_filter in given.get("match_filters") or ():
            self._tracer.callee(match_filter)
        return original(*args, **kwargs)

    def _source_partitions(
        self, original: Any, graph: fx.Graph, wanted_sources: Any, filter_fn: Any = None
    ) -> Any:
        found = original(graph, wanted_sources, self._tracer.callee(filter_fn))
        self._tracer.graphs.add(graph)
        node = self._node_in(graph)
        if any(node in each.nodes for group in found.values() for each in group):
            self.in_a_partition = True
        elif node:
            sources = _sources_of(node)
            wanted = [str(shown(source, 1)) for source in wanted_sources]
            if filter_fn and set(sources) & set(wanted):
                reason = "filter_fn rejected a node of its source partition"
            else:
                origin = (
                    f"comes from {' in '.join(sources)}" if sources else "has no source in its meta"
                )
                asked = ", ".join(wanted)
                reason = f"get_source_partitions was asked for {asked}, and this node {origin}"
            self.source_miss = reason, own_line({})
        return found


def _sources_of(node: fx.Node) -> list[str]:
    """Return the node's sources, from the `meta` keys that `get_source_partitions` reads."""
    meta = read_meta(node)
    if stack := meta.get("source_fn_stack"):
        return [str(shown(stack[-1][1], 1))]
    sources = [repr(meta["torch_fn"][1].split(".")[1])] if meta.get("torch_fn") else []
    if modules := meta.get("nn_module_stack"):
        kind = list(modules.values())[-1][1]
        sources.append(kind.rpartition(".")[2] if isinstance(kind, str) else kind.__name__)
    return sources
