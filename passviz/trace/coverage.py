"""The record of what each live check compared, and of what it had to leave out."""

from __future__ import annotations

from typing import Literal

from passviz.trace.node import Data

Check = Literal[
    "graphs",  # the structure of each graph, its meta["val"], and the passes' conditions
    "values",  # runs of the graphs in eager mode
    "runtime",  # a run of the finished program on ExecuTorch's runtime
    "code",  # a run of the code that Inductor generated from one graph
    # The rest are written only to say what was left out.
    "branches",
    "sizes",
    "inputs",
    "memory",
    "recording",  # the recorder itself, without which no check sees anything
]
# For `runtime` and `code`, "ran" means that the results were right. Anything else is a finding.
State = Literal["ran", "skipped", "crashed"]


class Coverage(Data, frozen=True):
    """What one check did: it ran, it left something out, or it crashed.

    A record with a `span` is a link in the chain from the eager model to the finished program. The
    link's two ends are the same, are different, or were not checked.
    """

    check: Check
    state: State = "ran"
    reason: str = ""  # why something was left out, or what the check raised
    graph: str = ""  # the name of the graph that this is about; empty for all
    steps: tuple[str, ...] = ()  # the names of the steps left out, or of the one that it crashed at
    graphs: tuple[int, ...] = ()  # the ids of the graphs whose steps the link covers
    span: tuple[int, int] | None = None  # the ids of the first and last step that it covers
    differs: bool = False  # the results at its two ends are different

    def covers(self, graph: int, first: int, last: int) -> bool:
        """Return whether this link includes the steps from `first` to `last` of a graph."""
        if self.span is None or graph not in self.graphs:
            return False
        return self.span[0] <= first and last <= self.span[1]

    @property
    def gap(self) -> str:
        """A phrase that says what was not checked, and why."""
        steps = " to ".join(self.steps[:1] + self.steps[1:][-1:])
        if self.check == "recording":
            return self.reason
        if self.state == "crashed":
            return f"from {steps} on: a check raised {self.reason}"
        if self.check == "runtime":
            return f"the finished program{self.graph and f' ({self.graph})'}: {self.reason}"
        if self.check == "code":
            return f"the generated code of {self.graph}: {self.reason}"
        where = steps and f", not comparable at {steps}"
        return f"{self.check} of {self.graph}{where}: {self.reason}"
