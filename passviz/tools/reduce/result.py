"""What `reduce` has found."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from passviz.tools.check import Fault
from passviz.trace import Graph, Trace

Weights = Literal["own", "random", "random-with-real-inputs"]


@dataclass(frozen=True)
class Reduction:
    """The smallest model that `reduce` has found, and its script."""

    fault: Fault  # as the reduced model shows it
    culprit: str | None
    trace: Trace  # of the reduced model
    nodes_before: int
    model: Path
    script: Path | None = None
    verified: bool | None = None  # whether the script showed the fault; None if it was not run
    weights: Weights = "own"
    notes: tuple[str, ...] = ()
    runs: int = 1
    stopped: bool = False


def exported_graphs(trace: Trace) -> list[Graph]:
    """The model as it was loaded: its own graph, then its branches and bodies."""
    graphs = [trace.histories[min(trace.histories)].first] if trace.histories else []
    for graph in graphs:
        graphs += [trace.histories[node.subgraph].first for node in graph if node.subgraph]
    return graphs


def node_count(trace: Trace) -> int:
    return sum(map(len, exported_graphs(trace)))
