"""Compares two runs: where they first differ, and how their results differ."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from passviz.analysis.divergence import Divergence, first_divergence
from passviz.analysis.structure import GraphDiff, comparable, same_releases, structural_diff
from passviz.analysis.subgraphs import destinations, final_graphs, graph_path
from passviz.protocol.request import switches_of
from passviz.trace import Graph, Recipe, Trace

Figures = Mapping[str, float]


@dataclass(frozen=True)
class RunTotals:
    """The summary metrics of one run."""

    status: str  # done, failed, stopped or unfinished
    ops: Mapping[str, int]  # op counts by target, over all final graphs and partitions
    delegated_nodes: int  # counted when the partitions were created
    partitions: int
    program_size: int | None
    program_sha256: str | None
    seconds: float | None
    patterns: Mapping[str, int]  # how often each named pattern was applied


@dataclass(frozen=True)
class Comparison:
    """The differences between two runs in their settings, metrics and final graphs."""

    divergence: Divergence | None
    settings: Mapping[str, tuple[str, str]]  # only the settings that differ
    a: RunTotals
    b: RunTotals
    graphs: Mapping[str, GraphDiff]  # the final graphs that differ, by path
    only_in_a: tuple[str, ...]
    only_in_b: tuple[str, ...]
    meta_compared: bool
    tools: Mapping[str, tuple[Figures, Figures]]  # each tool's metrics for A and for B

    @property
    def same_program(self) -> bool | None:
        """Whether the two programs are identical, or None if either run did not produce one."""
        if self.a.program_sha256 is None or self.b.program_sha256 is None:
            return None
        return self.a.program_sha256 == self.b.program_sha256


def compare(
    a: Trace, b: Trace, totals: Mapping[str, Callable[[Trace], Figures]] | None = None
) -> Comparison:
    """Compare two runs. `totals` maps a tool's name to the function that computes its metrics."""
    figures = {tool: (of(a), of(b)) for tool, of in (totals or {}).items()}
    left, right = (
        {path: comparable(graph, a, b) for path, graph in _final_by_path(trace).items()}
        for trace in (a, b)
    )
    diffs = {path: structural_diff(left[path], right[path]) for path in left if path in right}
    was, now = _settings(a.recipe), _settings(b.recipe)
    settings = {name: (was.get(name, ""), now.get(name, "")) for name in was | now}
    return Comparison(
        first_divergence(a, b),
        {name: pair for name, pair in settings.items() if pair[0] != pair[1]},
        _totals(a, left),
        _totals(b, right),
        {path: found for path, found in diffs.items() if any(found.diff.counts)},
        tuple(path for path in left if path not in right),
        tuple(path for path in right if path not in left),
        same_releases(a, b),
        {tool: pair for tool, pair in figures.items() if any(pair)},
    )


def _final_by_path(trace: Trace) -> dict[str, Graph]:
    graphs = {}
    uses: Counter[str] = Counter()
    for info in final_graphs(trace):
        path = graph_path(trace, info.id)
        uses[path] += 1
        graphs[path if uses[path] == 1 else f"{path}#{uses[path]}"] = trace.final(info.id)
    return graphs


def _totals(trace: Trace, graphs: Mapping[str, Graph]) -> RunTotals:
    outcome = trace.outcome
    # torch.compile derives each graph from an earlier one, and only the last ones are compiled.
    superseded = {info.source for info in trace.graphs.values()}
    kept = (g for g in graphs.values() if trace.method_of_graph(g.info.id).id not in superseded)
    ops = Counter(node.target for graph in kept for node in graph if node.is_call)
    return RunTotals(
        status=outcome.status if outcome else "unfinished",
        ops=dict(ops.most_common()),
        delegated_nodes=len(destinations(trace)),
        partitions=sum(graph.info.kind == "partition" for graph in graphs.values()),
        program_size=outcome.program_size if outcome else None,
        program_sha256=outcome.program_sha256 if outcome else None,
        seconds=outcome.seconds if outcome else None,
        patterns=dict(
            Counter(s.pattern for s in trace.steps if s.pattern and s.status == "changed")
        ),
    )


def _settings(recipe: Recipe) -> dict[str, str]:
    return {
        "source": recipe.title,
        "model sha256": (recipe.model_sha256 or "")[:12],
        "backend": "" if recipe.script else recipe.backend,
        "quantize": "yes" if recipe.quantize else "",
        "calibration": recipe.calibration or "",
        "calibration sha256": (recipe.calibration_sha256 or "")[:12],
        "passes": ", ".join(recipe.passes),
        "dialect": recipe.dialect,
        "switches": switches_of(recipe).describe(),
        **recipe.versions,
    }
