"""What `reduce` has found."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from passviz.tools.check import Fault
from passviz.trace import Graph, GraphInfo, Trace

Weights = Literal["own", "random", "random-with-real-inputs"]


@dataclass(frozen=True)
class Repro:
    """A script or a test that `reduce` has written."""

    path: Path
    signs: tuple[str, ...]  # what it prints when it fails by the fault
    verified: bool | None = None  # whether it showed the fault; None if it was not run


@dataclass(frozen=True)
class Reduction:
    """The smallest model that `reduce` has found, and the files that it has written."""

    fault: Fault  # as the reduced model shows it
    culprit: str | None
    trace: Trace  # of the reduced model
    nodes_before: int
    model: Path | None
    script: Repro | None = None
    test: Repro | None = None
    weights: Weights = "own"
    notes: tuple[str, ...] = ()
    runs: int = 1
    stopped: bool = False
    method: str | None = None  # the one that it was cut from, or the first graph of a frame


def exported_graphs(trace: Trace, method: GraphInfo | None = None) -> list[Graph]:
    """A method as it was loaded, or else the first: its own graph, then its branches and bodies."""
    first = method.id if method else min(trace.histories, default=None)
    graphs = [trace.histories[first].first] if first is not None else []
    for graph in graphs:
        graphs += [trace.histories[node.subgraph].first for node in graph if node.subgraph]
    return graphs


def node_count(trace: Trace, method: GraphInfo | None = None) -> int:
    return sum(map(len, exported_graphs(trace, method)))
