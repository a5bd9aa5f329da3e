"""Turns the events of a pass into steps.

A turn of a loop over nodes or matches that edits the graph is a rewrite. A turn of a repeating
loop that holds a whole search of the graph is an iteration, and so is a turn of a loop that
retries an edit or refills a worklist. Other loops leave no step.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from msgspec.structs import replace

from passviz.capture.loops.events import Event, Loop, NestedStep, Turn, changes_in, is_eventful
from passviz.capture.loops.loop_sites import LoopSite
from passviz.capture.loops.matching import Matches
from passviz.capture.observer import LivePart
from passviz.capture.snapshots.recorded_graph import Change, unknown_origins
from passviz.capture.sources import Sources
from passviz.trace import Step
from passviz.trace.change import net_edits
from passviz.trace.step import LoopEnd
from passviz.trace.writer import TraceWriter


class StepBuilder:
    """Turns the events of one pass into steps. `names` are the graphs' names by id."""

    def __init__(self, run: NestedStep, sources: Sources, names: Mapping[int, str]) -> None:
        self._run = run
        self._sources = sources
        self._names = names
        self._matches = Matches(run.found)
        self._home = run.step.graph or 0
        self._loop_names: dict[LoopSite, str] = {}

    def draft(self) -> PendingStep:
        children = self._steps(self._run.events)
        step = replace(self._run.step, matches=self._matches.all())
        if self._run.code and (step.error or is_eventful(self._run.events)):
            self._sources.name(self._run.code.at)
        return self._container(step, children)

    def _container(self, step: Step, children: list[PendingStep]) -> PendingStep:
        steps = [child.step for child in children if child.step]
        plain = all(s.kind == "between" and s.graph == step.graph for s in steps)
        if plain and len(steps) < 2:
            notes = step.notes + tuple(note for s in steps for note in s.notes)
            return PendingStep(replace(step, notes=notes), [c for d in children for c in d.changes])
        if step.kind != "graph" and step.finished:  # an unfinished step must stay last
            children = self._by_graph(children, step.graph)
        return PendingStep(step, children=children)

    def _by_graph(self, drafts: list[PendingStep], home: int | None) -> list[PendingStep]:
        """Group the work on each branch under a step of its own, after the work on the main
        graph."""
        ordered: list[PendingStep] = []
        waiting: dict[int, list[PendingStep]] = {}

        def release() -> None:
            for graph, group in sorted(waiting.items()):
                if any(draft.step for draft in group):
                    group = [self._container(Step("graph", self._names[graph], graph), group)]
                ordered.extend(group)
            waiting.clear()

        for draft in drafts:
            inner = list(draft.walk())
            graphs = {change.delta.graph for each in inner for change in each.changes}
            graph = draft.step.graph if draft.step else min(graphs)
            # Runs of a pass are numbered in the order that they happened.
            has_pass = any(each.step and each.step.kind == "pass" for each in inner)
            if has_pass or (graphs - {graph}) & waiting.keys() or len(graphs) > 1:
                release()
            if graph is None or graph == home:
                ordered.append(draft)
            else:
                waiting.setdefault(graph, []).append(draft)
                if has_pass or len(graphs) > 1:
                    release()
        release()
        return ordered

    def _steps(self, events: Sequence[Event], current_node: int | None = None) -> list[PendingStep]:
        """Build the steps for events. `current_node` is that of the turn in which they happened."""
        drafts: list[PendingStep] = []
        relevant = (e for e in events if not isinstance(e, Loop) or _yields_steps(e))
        for loose, run in groupby(relevant, _graph_of_loose_edit):
            group = list(run)
            if loose is not None:
                drafts.append(self._rewrite([e for e in group if isinstance(e, Change)]))
                continue
            for event in group:
                drafts += self._event(event, current_node)
        return drafts

    def _event(self, event: Event, current_node: int | None) -> list[PendingStep]:
        if isinstance(event, Loop):
            drafts = (
                self._iterations(event, current_node) if is_fixpoint(event) else self._turns(event)
            )
            if event.overflow is not None:
                name = f"{event.kept - len(event.turns):,} more turns"
                changes = [change for change in event.overflow if isinstance(change, Change)]
                end: LoopEnd | None = "converged" if ending_of(event) == "converged" else None
                drafts.append(PendingStep(Step("between", name, self._home, loop_end=end), changes))
            return drafts
        if isinstance(event, NestedStep):
            if event.step.kind == "pass":
                return [StepBuilder(event, self._sources, self._names).draft()]
            if event.step.kind == "rewrite":
                return [PendingStep(event.step, changes_in(event))]
            return [self._container(event.step, self._steps(event.events))]
        if event.kind == "rewrite":
            return [self._rewrite([event])]
        notes = unknown_origins([event])
        step = Step("between", event.name, event.delta.graph, notes=notes)
        return [PendingStep(step if event.edits else None, [event])]

    def _turns(self, loop: Loop) -> list[PendingStep]:
        return [draft for turn in loop.turns for draft in self._turn(turn)]

    def _turn(self, turn: Turn) -> list[PendingStep]:
        changes = changes_in(turn)
        graphs = {change.delta.graph for change in changes if change.edits}
        if turn.node_id and changes and graphs <= {turn.node_graph} and not _has_parts(turn):
            return [self._rewrite(changes, turn)]
        return self._steps(turn.events, turn.node_id)

    def _iterations(self, loop: Loop, current_node: int | None) -> list[PendingStep]:
        site = loop.site
        at = self._sources.name((site.path, site.line))
        graphs = [change.delta.graph for turn in loop.turns for change in changes_in(turn)]
        end = ending_of(loop)
        if end == "converged" and loop.overflow is not None:
            end = None  # a later turn ended it
        drafts = []
        for number, turn in enumerate(loop.turns, 1):
            is_last = turn is loop.turns[-1]
            finished = not (is_last and loop.running)
            step = Step(
                "iteration",
                f"iteration {number}",
                min(graphs, default=self._home),
                finished=finished,
                seconds=turn.seconds if finished else None,
                at=at,
                current_node=turn.node_id or current_node,
                tick=turn.tick,
                loop=self._name_of(site),
                turn=number,
                turns=0 if loop.running else loop.kept,
                loop_end=end if is_last else None,
            )
            drafts.append(self._container(step, self._turn(turn)))
        return drafts

    def _name_of(self, site: LoopSite) -> str:
        """Name a loop after its function, and add its line if that function has several loops."""
        if not self._loop_names:
            sites = {loop.site for loop in _loops_in(self._run.events) if is_fixpoint(loop)}
            uses = Counter(each.function for each in sites)
            for each in sites:
                line = f":{each.line}" if uses[each.function] > 1 else ""
                self._loop_names[each] = each.function + line
        return self._loop_names[site]

    def _rewrite(self, changes: list[Change], turn: Turn | None = None) -> PendingStep:
        real = [change for change in changes if change.edits]
        if not real:
            return PendingStep(None, changes)
        first = real[0]
        graph = first.delta.graph
        edits = net_edits(change.edits for change in real)
        current_node = turn.node_id if turn else first.current_node
        match, name = self._matches.of(turn.item if turn else None, current_node, edits, graph)
        step = Step(
            "rewrite",
            name,
            graph,
            seconds=turn.seconds if turn else None,
            at=self._sources.name(next((change.at for change in real if change.at), None)),
            match=match,
            current_node=current_node,
            tick=turn.tick if turn else first.tick,
        )
        return PendingStep(step, changes)


def _graph_of_loose_edit(event: Event) -> int | None:
    return event.delta.graph if isinstance(event, Change) and event.kind == "edit" else None


def _loops_in(events: Sequence[Event]) -> Iterator[Loop]:
    """Yield all the loops of one pass, including nested ones."""
    for event in events:
        if isinstance(event, Loop):
            yield event
            for turn in event.turns:
                yield from _loops_in(turn.events)
        elif isinstance(event, NestedStep) and event.step.kind != "pass":
            yield from _loops_in(event.events)


def _yields_steps(loop: Loop) -> bool:
    """Return whether a loop yields any step. One that only searched must not split the edit around
    it into two rewrites."""
    inner = (event for turn in loop.turns for event in turn.events)
    return (
        loop.overflow is not None
        or is_fixpoint(loop)
        or any(not isinstance(event, Loop) or _yields_steps(event) for event in inner)
    )


def _has_parts(turn: Turn) -> bool:
    """Return whether another pass or a fixpoint loop ran in a turn, which one rewrite would
    hide."""
    return any(
        isinstance(event, NestedStep) or is_fixpoint(event) or any(map(_has_parts, event.turns))
        for event in turn.events
        if not isinstance(event, Change)
    )


@dataclass
class PendingStep:
    """A step that is ready to write, with either changes or children. If `step` is None, its
    changes only relabel nodes."""

    step: Step | None
    changes: list[Change] = field(default_factory=list)
    children: list[PendingStep] = field(default_factory=list)

    def walk(self) -> Iterator[PendingStep]:
        yield self
        for child in self.children:
            yield from child.walk()

    def write(self, writer: TraceWriter, opened_as: int | None = None) -> list[LivePart]:
        """Write the step and its children, and return all their deltas in the order written.

        `opened_as` is the step's id if it has been opened in the trace already.
        """
        step, deltas = self.step, [change.delta for change in self.changes]
        assert step
        if step.finished and not self.children and opened_as is None:
            return [LivePart(writer.leaf(step, deltas), step, deltas)]
        step_id = opened_as
        if step_id is None:
            step_id = writer.open(Step(step.kind, step.name, step.graph) if step.finished else step)
        parts = []
        for child in self.children:
            if child.step:
                parts += child.write(writer)
            else:
                relabelled = [change.delta for change in child.changes]
                writer.relabel(relabelled)
                parts.append(LivePart(step_id, step, relabelled))
        if step.finished:
            writer.close(step, deltas)
        else:
            writer.relabel(deltas)
        return [*parts, LivePart(step_id, step, deltas)] if deltas else parts


def is_fixpoint(loop: Loop) -> bool:
    site = loop.site
    if not site.repeats:
        return False
    worked = any(is_eventful(turn.events) for turn in loop.turns)
    if site.takes is not None:
        return worked and not loop.grew_idle
    searches = sum(turn.searched for turn in loop.turns)
    if worked:
        return searches > 0 or site.retries
    # A loop that changed nothing is still shown if it did not end by itself.
    unended = loop.aborted or loop.running
    return searches > 1 and site.ignores_index and (unended or (site.limited and loop.exhausted))


def ending_of(loop: Loop) -> LoopEnd | None:
    site = loop.site
    if loop.running:
        return None
    if loop.aborted:
        return "stopped"
    # A final retrace may refresh shapes in a turn that rewrote nothing.
    idle = not any(c.edits and c.kind != "between" for c in changes_in(loop.turns[-1]))
    if not loop.exhausted or (site.counts and idle) or (site.takes is not None and not site.counts):
        # A loop that did its work and exited in its first turn has not converged.
        return "converged" if idle or loop.kept > 1 else None
    return "limit" if site.limited else "converged" if idle else None
