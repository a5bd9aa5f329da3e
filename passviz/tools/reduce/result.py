"""The result of `reduce`."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from passviz.tools.check import Fault
from passviz.tools.reduce.jobs import Draft, ModelTensors
from passviz.trace import Graph, GraphInfo, Trace


@dataclass(frozen=True)
class Repro:
    """A script or a test that `reduce` has written."""

    path: Path
    draft: Draft  # how to run it, and how to tell that it fails because of the fault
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
    real: ModelTensors = field(default_factory=ModelTensors)  # those that kept the user's values
    keep_values: bool = False  # the user asked to keep them, so random values were not tried
    notes: tuple[str, ...] = ()
    runs: int = 1
    stopped: bool = False
    method: str | None = None  # the method that it was cut from, or the first graph of a frame

    @property
    def weights(self) -> Literal["own", "random", "random-with-real-inputs"]:
        if self.real.weights or self.keep_values:
            return "own"
        return "random-with-real-inputs" if self.real.inputs else "random"


def exported_graphs(trace: Trace, method: GraphInfo | None = None) -> list[Graph]:
    """Return a method's graph before any pass, followed by its branches and loop bodies.

    Without `method`, the trace's first method is used.
    """
    first = method.id if method else min(trace.histories, default=None)
    graphs = [trace.histories[first].first] if first is not None else []
    for graph in graphs:
        graphs += [trace.histories[node.subgraph].first for node in graph if node.subgraph]
    return graphs


def node_count(trace: Trace, method: GraphInfo | None = None) -> int:
    return sum(map(len, exported_graphs(trace, method)))
