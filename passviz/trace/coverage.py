"""What the live checks did while a trace was recorded, and what they had to leave out."""

from __future__ import annotations

from typing import Literal

from passviz.trace.node import Data

# `graphs` is form, meta["val"] and conditions. `values` runs each graph, and `runtime` the finished
# program. `branches`, `sizes` and `memory` appear only to say what they left out. `recording` is
# the recorder itself, without which no check sees anything.
# `code` runs what Inductor generated from one graph.
Check = Literal["graphs", "values", "runtime", "code", "branches", "sizes", "memory", "recording"]
# For `runtime`, `ran` means that the program agreed with eager; any other result is a finding.
State = Literal["ran", "skipped", "crashed"]

_RAN: dict[Check, str] = {
    "graphs": 'Each step was checked: its graph, meta["val"] and conditions.',
    "values": "The graphs were run after each changing step.",
    "runtime": "On ExecuTorch's runtime, the finished program agrees with eager.",
    "code": "Inductor's generated code agrees with its graph.",
}


class Coverage(Data, frozen=True):
    """One check's account of itself: it ran, it left a part out, or it crashed."""

    check: Check
    state: State = "ran"
    reason: str = ""  # why it left the part out, or what it raised
    graph: str = ""  # the name of the graph that this is about; empty for all
    steps: tuple[str, ...] = ()  # the names of the steps left out, or of the one that it crashed at

    @property
    def gap(self) -> str:
        """What was not checked, and why."""
        span = " to ".join(self.steps[:1] + self.steps[1:][-1:])
        if self.check == "recording":
            return self.reason
        if self.state == "crashed":
            return f"from {span} on: a check raised {self.reason}"
        if self.check == "runtime":
            return f"the finished program{self.graph and f' ({self.graph})'}: {self.reason}"
        if self.check == "code":
            return f"the generated code of {self.graph}: {self.reason}"
        where = span and f", not comparable at {span}"
        return f"{self.check} of {self.graph}{where}: {self.reason}"

    @property
    def note(self) -> str:
        """As `Trace.notes` has it."""
        if self.state == "ran":
            return _RAN.get(self.check, "")
        return self.reason if self.check == "recording" else f"Not checked: {self.gap}"
