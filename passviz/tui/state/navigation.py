"""Tracks the current step, graph and side (before or after), and the history for going back."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from passviz.analysis.diff import changed_graphs
from passviz.analysis.select import failure, first_stop
from passviz.trace import Step, Trace
from passviz.tui.state import walk
from passviz.tui.state.tree import Handle, Item, StepLevels, TreeRows, first_step, handle

Walk = Callable[[StepLevels, Item], Item | None]

_HISTORY_LENGTH = 1000


class Place(NamedTuple):
    """A target to jump to: a step, and optionally a graph and a node."""

    step: int
    graph: int | None = None  # None chooses the graph from the step and node
    node: int | None = None
    before: bool = False


class Navigator:
    """The user's position in a trace, and the ways to move from it.

    The trace must have at least one step. `follow` and `back` return False if they cannot move.
    """

    def __init__(self, trace: Trace) -> None:
        self.levels = StepLevels(trace)
        self.cursor: Item = first_stop(trace) or trace.steps[0]
        self.before = False
        self.moved = False  # until the user moves, the cursor may jump as new steps arrive
        self._graph: int | None = None
        self._unfolded: dict[Handle, bool] = {}  # rows that the user opened or closed
        self._passed_through: set[Handle] = set()  # rows kept open until the next jump
        self._history: deque[tuple[Handle, int | None]] = deque(maxlen=_HISTORY_LENGTH)
        self._rows: TreeRows | None = None
        self._set_cursor(self.cursor)

    @property
    def trace(self) -> Trace:
        return self.levels.trace

    @property
    def step(self) -> Step:
        return first_step(self.cursor)

    @property
    def graph(self) -> int | None:
        return self._graph

    @property
    def place(self) -> Place:
        return Place(self.step.id, self._graph, before=self.before)

    @property
    def subject(self) -> object:
        """A value that changes whenever the panes for the current step need to be redrawn."""
        growth = 0 if self.step.finished else len(self.trace.steps)
        several = len(self.trace.graphs) > 1
        # What tools store about a step can arrive long after the step itself.
        stored = len(self.trace.stored_results), len(self.trace.findings)
        return id(self.trace.recipe), self.step, growth, self._graph, self.before, several, stored

    @property
    def rows(self) -> TreeRows:
        by_user = self._unfolded
        opened = self.levels.open_at_first | by_user.keys() | self._passed_through
        opened = frozenset(h for h in opened if by_user.get(h, True)).union(self._path())
        rows = self._rows
        if rows is None or rows.levels is not self.levels or rows.opened != opened:
            rows = self._rows = TreeRows(self.levels, opened)
        return rows

    def follow(self, walk_to: Walk) -> bool:
        target = walk_to(self.levels, self.cursor)
        if target is not None:
            self._jump(target)
        return target is not None

    def peek(self, walk_to: Walk) -> Place | None:
        """Return where `follow` would move to, without moving."""
        target = walk_to(self.levels, self.cursor)
        if target is None:
            return None
        step = first_step(target)
        return Place(step.id, self._graph_at(step), before=self.before)

    def back(self) -> bool:
        """Undo the latest move or, if there is none left to undo, move to the preceding step."""
        if self._history:
            was, graph = self._history.pop()
            self._jump(self.levels.item(was), graph, remember=False)
        elif (target := walk.back(self.levels, self.cursor)) is not None:
            self._jump(target, remember=False)
        else:
            return False
        return True

    def go_to(self, place: Place) -> None:
        step = self.trace.step(place.step)
        graph = place.graph if place.graph in self.trace.graphs else None
        if graph is None and place.node is not None:
            graph = self._graph_holding(step, place.node)
        self._jump(step, graph, remember=step.id != self.step.id)
        self.before = place.before

    def go_to_row(self, row: int) -> None:
        """Move to a row of the tree without collapsing any, so that rows stay under the mouse
        pointer.
        """
        rows = self.rows
        self._passed_through.update(self._path())
        self._history.clear()
        self.moved = True
        self._set_cursor(rows[max(0, min(row, len(rows) - 1))].item)

    def toggle_open(self) -> bool:
        at = handle(self.cursor)
        self._unfolded[at] = at not in self.rows.opened
        self.moved = True
        return self.levels.has_inside(self.cursor)

    def view_side(self, before: bool) -> None:
        self.before, self.moved = before, True

    def view_graph(self, graph: int) -> None:
        self._graph, self.moved = graph, True

    def grow(self, trace: Trace) -> None:
        """Switch to a longer trace of the same run."""
        self.levels = StepLevels(trace)
        self.cursor = self.levels.item(handle(self.cursor))
        if self._graph is None:
            self._set_cursor(self.cursor)

    def switch_to(self, trace: Trace) -> None:
        """Switch to another run of the same model, finding the current step again by its key."""
        old, self.levels = self.trace, StepLevels(trace)
        ids = self.levels.ids_by_key
        outwards = (self.step, *old.ancestors(self.step))
        same = next((trace.step(ids[step.key]) for step in outwards if step.key in ids), None)
        failed = failure(trace) if self.step.key not in ids else None
        self._unfolded = {
            ids[key] if was > 0 else -ids[key]: is_open
            for was, is_open in self._unfolded.items()
            if (key := old.step(abs(was)).key) in ids
        }
        graph = old.graphs.get(self._graph or 0)
        self._graph = graph.id if graph and trace.graphs.get(graph.id) == graph else None
        self._passed_through.clear()
        self._history.clear()
        self._set_cursor(failed or same or first_stop(trace) or trace.steps[0], stay=True)

    def _jump(self, target: Item, graph: int | None = None, remember: bool = True) -> None:
        if remember:
            self._history.append((handle(self.cursor), self._graph))
        self._passed_through.clear()
        self.moved = True
        self._set_cursor(target)
        self._graph = graph or self._graph

    def _set_cursor(self, target: Item, stay: bool = False) -> None:
        self._graph, self.cursor = self._graph_at(first_step(target), stay), target

    def _graph_at(self, step: Step, stay: bool = False) -> int | None:
        """Return the graph to show at a step: the current one, unless the step concerns another."""
        changed = changed_graphs(self.trace, step)
        stay = (stay or step.graph == self.step.graph) and self._graph is not None
        if not stay or (changed and self._graph not in changed):
            return changed[0] if changed and step.graph not in changed else step.graph
        return self._graph

    def _path(self) -> list[Handle]:
        return [handle(item) for item in self.levels.ancestors(self.cursor)]

    def _graph_holding(self, step: Step, node: int) -> int | None:
        trace = self.trace
        touched = trace.touched_graphs(step)
        for graph in touched:
            if node in trace.edits(step, graph):
                return graph
        candidates = filter(None, (step.graph, *trace.graphs))
        return next((g for g in candidates if node in trace.after(step, g).nodes), None)
