"""Computes what a step changed. The TUI, the text commands and the exports all use this diff."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary

from passviz.analysis.pass_runs import outermost_pass
from passviz.trace import Match, Node, Step, Trace, Value
from passviz.trace.change import Edit
from passviz.trace.history import History
from passviz.trace.run_shapes import RunShapes

Mark = Literal["added", "removed", "changed", "matched"]


class Changed(NamedTuple):
    """A node before and after a step that modified it, with the names of the fields that differ."""

    before: Node
    after: Node
    fields: tuple[str, ...]


class Counts(NamedTuple):
    """The numbers of nodes that a step added, removed and changed."""

    added: int = 0
    removed: int = 0
    changed: int = 0


@dataclass(frozen=True)
class Diff:
    """The net effect of a step on one graph."""

    added: tuple[Node, ...]
    removed: tuple[Node, ...]
    changed: tuple[Changed, ...]
    matched: tuple[int, ...]  # node ids, which may include nodes that existed only during the step

    @property
    def counts(self) -> Counts:
        return Counts(len(self.added), len(self.removed), len(self.changed))

    @cached_property
    def marks(self) -> Mapping[int, Mark]:
        """The mark of each affected node. An edit takes precedence over a match."""
        marks: dict[int, Mark] = dict.fromkeys(self.matched, "matched")
        marks.update((change.after.id, "changed") for change in self.changed)
        marks.update((node.id, "removed") for node in self.removed)
        marks.update((node.id, "added") for node in self.added)
        return marks


def diff(trace: Trace, step: Step, graph: int | None = None) -> Diff:
    """Return a step's net effect on `graph`, which defaults to the step's own graph.

    The cost depends on the size of the change, not on the size of the graph.
    """
    chosen = step.graph if graph is None else graph
    if chosen is None:
        return Diff((), (), (), ())
    if creates(trace, step, chosen):
        return Diff(tuple(trace.after(step, chosen)), (), (), ())
    matched = dict.fromkeys(n for m in matches(trace, step) if m.graph == chosen for n in m.nodes)
    return Diff(*_effect(trace.histories[chosen], step.span), tuple(matched))


def creates(trace: Trace, step: Step, graph: int) -> bool:
    """Return whether a graph is a partition that this step cut out of its own graph."""
    info, is_next = trace.graphs[graph], trace.histories[graph].born == step.id - 1
    return is_next and (info.kind, info.parent, step.kind) == ("partition", step.graph, "between")


@lru_cache(maxsize=32)  # several TUI panes ask for the same step
def _effect(
    history: History, span: tuple[int, int]
) -> tuple[tuple[Node, ...], tuple[Node, ...], tuple[Changed, ...]]:
    added, removed, changed = [], [], []
    for edit in history.net(span).values():
        if edit.before and edit.after:
            if fields := edit.fields:
                changed.append(Changed(edit.before, edit.after, fields))
        elif edit.after:
            added.append(edit.after)
        elif edit.before:
            removed.append(edit.before)
    return tuple(added), tuple(removed), tuple(changed)


def matched_nodes(trace: Trace, step: Step, graph: int | None = None) -> list[Node]:
    """Return the matched nodes as they were before the step, or as first created during it."""
    ids = diff(trace, step, graph).matched
    known = dict(trace.before(step, graph).nodes) if ids else {}
    if not known.keys() >= set(ids):
        for inner in (step, *trace.descendants(step)):
            for node_id, edit in trace.edits(inner, graph or step.graph).items():
                if edit.after:
                    known.setdefault(node_id, edit.after)
    return [known[node_id] for node_id in ids if node_id in known]


def total_counts(trace: Trace, step: Step) -> Counts:
    """Return a step's counts, summed over every graph that it touched."""
    each = [diff(trace, step, graph).counts for graph in trace.touched_graphs(step)]
    return Counts(*map(sum, zip(*each, strict=True)))


def changed_graphs(trace: Trace, step: Step) -> list[int]:
    return [
        graph
        for graph in trace.touched_graphs(step)
        if any(edit.is_real for edit in trace.edits(step, graph).values())
    ]


def meta_only(trace: Trace, step: Step) -> bool:
    """Return whether a step changed only `node.meta`, such as tags or specs.

    A new shape, dtype or dim order in meta["val"] counts as a real change.
    """
    if step.status != "changed":
        return False
    if step.kind not in ("pass", "iteration"):
        # These kinds of step count as changed even if the changes inside them cancel out.
        inner = (child for child in trace.children(step) if child.status == "changed")
        if not all(meta_only(trace, child) for child in inner):
            return False
    return all(_meta_only(trace.histories[g], step.span) for g in trace.touched_graphs(step))


_known_meta_only: WeakKeyDictionary[History, dict[tuple[int, int], bool]] = WeakKeyDictionary()


def _meta_only(history: History, span: tuple[int, int]) -> bool:
    known = _known_meta_only.setdefault(history, {})
    if span not in known:
        same_size = history.size(span[0]) == history.size(span[1])
        known[span] = same_size and all(map(_is_meta_at_most, history.net(span).values()))
    return known[span]


def _is_meta_at_most(edit: Edit) -> bool:
    was, now = edit.before, edit.after
    if was is None or now is None:
        return was is now
    # Comparing meta is slow, so first try the cheap test that everything else is equal.
    same = (was.call, was.inputs, was.val, was.binding) == (
        now.call,
        now.inputs,
        now.val,
        now.binding,
    )
    return (same and not edit.moved) or edit.fields in ((), ("meta",))


def later_values(
    trace: Trace, step: Step, graph: int | None = None, before: bool = False
) -> dict[int, Value]:
    """Return the values that the enclosing pass later gives to nodes that lack meta["val"].

    This covers the nodes without a value after the step, or before it if `before` is set. The value
    usually comes from the retrace at the end of the pass. A node whose op or constant arguments
    change first is left out, because the value would belong to a different computation.

    A graph that never has meta["val"] gets the values that a numerics check saw as it ran it.
    """
    chosen = step.graph if graph is None else graph
    owner = outermost_pass(trace, step)
    seen = _seen_in_runs(trace).get(chosen or 0, {})
    if chosen is None or owner is None or (owner.id == step.id and not before):
        return seen
    history = trace.histories[chosen]
    now = history.version(step.span[0 if before else 1])
    found = _values_given(history, owner.span)
    return seen | {node: value for node, versions, value in found if now in versions}


@lru_cache(maxsize=2)
def _seen_in_runs(trace: Trace) -> dict[int, dict[int, Value]]:
    return {each.graph: each.values for each in trace.results(RunShapes)}


@lru_cache(maxsize=4)
def _values_given(history: History, span: tuple[int, int]) -> list[tuple[int, range, Value]]:
    """Return each value that a node gained within `span`, with the versions that lacked it."""
    first, last = map(history.version, span)
    since: dict[int, int] = {}
    given = []
    for version in range(first, last):
        for node_id, edit in history.edits[version].items():
            was, now = edit.before, edit.after
            if now is None:
                continue
            if now.val is None:
                if was is None or was.val is not None or was.call != now.call:
                    since[node_id] = version + 1
            elif was is not None and was.val is None:
                given.append((node_id, range(since.get(node_id, first), version + 1), now.val))
    return given


def rewrites(trace: Trace, step: Step) -> list[Step]:
    """Return the rewrites within a pass or part of a pass. A step outside every pass has none."""
    if trace.pass_of(step) is None:
        return []
    return [s for s in (step, *trace.descendants(step)) if s.kind == "rewrite"]


def matches(trace: Trace, step: Step) -> list[Match]:
    """Return the match of each rewrite, followed by the matches that the pass did not apply."""
    applied = [rewrite.match for rewrite in rewrites(trace, step) if rewrite.match]
    return applied + [match for match in step.matches if not match.applied]


def own_edits(trace: Trace, step: Step) -> Iterator[tuple[int, Edit]]:
    """Yield the `(graph, edit)` pairs of a leaf step. Other steps have no edits of their own."""
    if step.span[0] < step.span[1] and not trace.children(step):
        for graph in trace.touched_graphs(step):
            yield from ((graph, edit) for edit in trace.edits(step, graph).values())
