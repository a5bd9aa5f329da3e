"""A recorded lowering: a tree of steps over the histories of its graphs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from passviz.trace.change import Edit
from passviz.trace.finding import Finding
from passviz.trace.graph import Graph, GraphInfo
from passviz.trace.history import History
from passviz.trace.recipe import Outcome, Recipe
from passviz.trace.step import Source, Step


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    recipe: Recipe
    steps: Sequence[Step]  # parents first; ids count from 1
    histories: Mapping[int, History]
    delta_graphs: Sequence[int]  # for each delta in the trace, the graph that it applies to
    sources: Mapping[str, Source]
    findings: Sequence[Finding]  # those made while recording
    notes: Sequence[str]
    outcome: Outcome | None  # None while it is being written, or where it was cut short

    def __repr__(self) -> str:
        return f"<Trace of {self.recipe.title}: {len(self.steps)} steps>"

    @cached_property
    def graphs(self) -> Mapping[int, GraphInfo]:
        return {graph_id: history.first.info for graph_id, history in self.histories.items()}

    def step(self, step_id: int) -> Step:
        return self.steps[step_id - 1]

    def children(self, step: Step | None) -> Sequence[Step]:
        """The steps directly inside one; for None, the top level."""
        return self._children.get(step.id if step else None, ())

    def ancestors(self, step: Step) -> Iterator[Step]:
        """From the parent outwards."""
        while step.parent is not None:
            step = self.step(step.parent)
            yield step

    def descendants(self, step: Step) -> Sequence[Step]:
        last = step
        while inner := self.children(last):
            last = inner[-1]
        return self.steps[step.id : last.id]

    def pass_of(self, step: Step) -> Step | None:
        """The step itself if it is a pass, else the nearest pass around it."""
        return next((s for s in (step, *self.ancestors(step)) if s.kind == "pass"), None)

    def before(self, step: Step, graph: int | None = None) -> Graph:
        """The step's own graph, or another, as the step found it."""
        return self._history(step, graph).state(step.span[0])

    def after(self, step: Step, graph: int | None = None) -> Graph:
        return self._history(step, graph).state(step.span[1])

    def final(self, graph: int) -> Graph:
        return self.histories[graph].state(len(self.delta_graphs))

    def sizes(self, step: Step, graph: int | None = None) -> tuple[int, int]:
        """Node counts before and after, without building either graph."""
        history = self._history(step, graph)
        return history.size(step.span[0]), history.size(step.span[1])

    def edits(self, step: Step, graph: int | None = None) -> Mapping[int, Edit]:
        """The step's net effect by node id, mere relabelling included."""
        return self._history(step, graph).net(step.span)

    def touched_graphs(self, step: Step) -> list[int]:
        """The graphs that have a delta within the step, outermost first."""
        return sorted(set(self.delta_graphs[step.span[0] : step.span[1]]))

    def _history(self, step: Step, graph: int | None) -> History:
        chosen = step.graph if graph is None else graph
        return _NO_GRAPH if chosen is None else self.histories[chosen]

    @cached_property
    def _children(self) -> dict[int | None, list[Step]]:
        children: dict[int | None, list[Step]] = {}
        for step in self.steps:
            children.setdefault(step.parent, []).append(step)
        return children


# A lowering can fail before it has shown any graph.
_NO_GRAPH = History(Graph(GraphInfo(0, "no graph"), {}), born=0)
