"""What `bisect` and `reduce` have found. Both fill these in as they go, to outlast a Ctrl-C."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from passviz.analysis.corner.fault import Fault
from passviz.switches import option_text
from passviz.trace import Graph, Step, Trace

Answer = Literal["found", "absent", "no-pass", "comes-and-goes", "cannot-tell"]
Weights = Literal["own", "random", "random-with-real-inputs"]


@dataclass(frozen=True)
class Bisection:
    trace: Trace  # of the lowering as it was asked for; the steps below are its own
    fault: Fault | None = None
    answer: Answer = "cannot-tell"
    culprit: str | None = None
    step: Step | None = None  # the culprit's run, or a single rewrite in it
    cure: tuple[str, ...] = ()  # with these off, a run was seen to be free of the fault
    required: str = ""  # what goes wrong without the culprit
    notes: tuple[str, ...] = ()
    runs: int = 1  # lowerings, to find the pass and try its switch
    rewrite_runs: int = 0  # further ones, to find the rewrite
    stopped: bool = False

    @property
    def switch(self) -> str:
        """The cure, as `--switch` takes it."""
        return option_text(dict.fromkeys(self.cure, False))


@dataclass(frozen=True)
class Reduction:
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
