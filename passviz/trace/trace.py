"""A recorded lowering: a tree of steps over the histories of its graphs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import msgspec

from passviz.errors import InputError, did_you_mean
from passviz.trace.change import Edit
from passviz.trace.coverage import Check, Coverage
from passviz.trace.finding import Finding
from passviz.trace.graph import Graph, GraphInfo
from passviz.trace.history import History
from passviz.trace.lookup import step_named
from passviz.trace.recipe import Outcome, Recipe
from passviz.trace.records import Result
from passviz.trace.step import Source, Step
from passviz.trace.tool_result import ToolResult

_Result = TypeVar("_Result", bound=ToolResult)


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """A recorded lowering, as far as it had been read at one moment."""

    recipe: Recipe
    steps: Sequence[Step]  # parents first; ids count from 1
    histories: Mapping[int, History]
    delta_graphs: Sequence[int]  # for each delta in the trace, the graph that it applies to
    sources: Mapping[str, Source]
    findings: Sequence[Finding]  # those made while recording
    notes: Sequence[str]  # what the recorder had to tell the user
    outcome: Outcome | None  # None while it is being written, or where it was cut short
    coverage: Sequence[Coverage] = ()
    stored_results: Sequence[Result] = ()
    focus: str | None = None  # the method that --method names

    def __repr__(self) -> str:
        return f"<Trace of {self.recipe.title}: {len(self.steps)} steps>"

    @cached_property
    def graphs(self) -> Mapping[int, GraphInfo]:
        return {graph_id: history.first.info for graph_id, history in self.histories.items()}

    def ran(self, check: Check) -> bool:
        """Return whether this check ran during the recording. It may still have left parts out."""
        return any(each.check == check and each.state == "ran" for each in self.coverage)

    def results(self, kind: type[_Result]) -> list[_Result]:
        """Return what a tool stored during the recording."""
        own = (result.data for result in self.stored_results if result.tool == kind.tool)
        try:
            return [msgspec.json.decode(data, type=kind) for data in own]
        except (msgspec.MsgspecError, RecursionError) as error:
            raise InputError(
                f"The trace is damaged in what {kind.tool} stored: {error}. Record it again."
            ) from error

    def step(self, step_id: int | str) -> Step:
        """Return a step by its id, or by any text that `--step` takes.

        Raises InputError if the text names no step.
        """
        if isinstance(step_id, str):
            return step_named(self.steps, self.focused_steps, step_id)
        return self.steps[step_id - 1]

    def method_of_graph(self, graph: int) -> GraphInfo:
        """Return the method that a graph belongs to. A method belongs to itself."""
        info = self.graphs[graph]
        while info.parent:
            info = self.graphs[info.parent]
        return info

    def method_of(self, thing: Step | Finding) -> str | None:
        """Return the name of its method, or None if that is unknown or it spans several."""
        if isinstance(thing, Finding):
            if thing.step:
                return self.method_of(self.step(thing.step))
            return self.method_of_graph(thing.graph).name if thing.graph else None
        spanned = (thing, *self.descendants(thing)) if thing.kind == "stage" else (thing,)
        names = {self.method_of_graph(step.graph).name for step in spanned if step.graph}
        return names.pop() if len(names) == 1 else None

    def focused_on(self, method: str | None) -> Trace:
        """Return the same trace, with look-ups and findings limited to one method."""
        if method == self.focus:
            return self
        names = [info.name for info in self.graphs.values() if info.kind == "method"]
        if method is not None and method not in names:
            raise InputError(
                f"There is no method {method!r}.{did_you_mean(method, names)} "
                f"This lowering has: {', '.join(names) or 'none'}."
            )
        return replace(self, focus=method)

    def in_focus(self, thing: Step | Finding | GraphInfo) -> bool:
        if self.focus is None:
            return True
        if isinstance(thing, GraphInfo):
            return self.method_of_graph(thing.id).name == self.focus
        return self.method_of(thing) in (None, self.focus)

    @cached_property
    def focused_steps(self) -> Sequence[Step]:
        return list(filter(self.in_focus, self.steps)) if self.focus else self.steps

    def children(self, step: Step | None) -> Sequence[Step]:
        """Return the steps directly inside a step, or the top-level steps for None."""
        return self._children.get(step.id if step else None, ())

    def ancestors(self, step: Step) -> Iterator[Step]:
        """Yield the steps around a step, starting with its parent."""
        while step.parent is not None:
            step = self.step(step.parent)
            yield step

    def descendants(self, step: Step) -> Sequence[Step]:
        last = step
        while inner := self.children(last):
            last = inner[-1]
        return self.steps[step.id : last.id]

    def pass_of(self, step: Step) -> Step | None:
        """Return the step itself if it is a pass, or else the nearest pass around it."""
        return next((s for s in (step, *self.ancestors(step)) if s.kind == "pass"), None)

    def before(self, step: Step, graph: int | None = None) -> Graph:
        """Return the step's own graph, or another graph, as it was before the step."""
        return self._history(step, graph).state(step.span[0])

    def after(self, step: Step, graph: int | None = None) -> Graph:
        return self._history(step, graph).state(step.span[1])

    def final(self, graph: int) -> Graph:
        return self.histories[graph].state(len(self.delta_graphs))

    def sizes(self, step: Step, graph: int | None = None) -> tuple[int, int]:
        """Return the node counts before and after a step, without building either graph."""
        history = self._history(step, graph)
        return history.size(step.span[0]), history.size(step.span[1])

    def edits(self, step: Step, graph: int | None = None) -> Mapping[int, Edit]:
        """Return the step's net effect by node id, including nodes that were only renamed."""
        return self._history(step, graph).net(step.span)

    def touched_graphs(self, step: Step) -> list[int]:
        """Return the graphs that have a delta within the step, outermost first."""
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
