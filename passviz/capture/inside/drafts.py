"""A tree of steps that is yet to be written."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from passviz.capture.snapshots.mirror import Change
from passviz.trace import Step
from passviz.trace.writer import TraceWriter


@dataclass
class Draft:
    """A step with either changes or children. Without a step, it only relabels nodes."""

    step: Step | None
    changes: list[Change] = field(default_factory=list)
    children: list[Draft] = field(default_factory=list)

    def walk(self) -> Iterator[Draft]:
        yield self
        for child in self.children:
            yield from child.walk()

    def write(self, writer: TraceWriter, opened: bool = False) -> None:
        deltas = [change.delta for change in self.changes]
        if self.step is None:
            writer.relabel(deltas)
        elif self.children or opened:
            if not opened:
                writer.open(Step(self.step.kind, self.step.name, self.step.graph))
            for child in self.children:
                child.write(writer)
            writer.close(self.step, deltas)
        else:
            writer.leaf(self.step, deltas)
