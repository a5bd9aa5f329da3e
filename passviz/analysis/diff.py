"""What a step did. The TUI, the text commands and the exports all show this one diff."""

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

Mark = Literal["added", "removed", "changed", "matched"]


class Changed(NamedTuple):
    """A node that a step kept and altered, on both sides of it."""

    before: Node
    after: Node
    fields: tuple[str, ...]


class Counts(NamedTuple):
    """How many nodes a step added, removed and changed."""

    added: int = 0
    removed: int = 0
    changed: int = 0


@dataclass(frozen=True)
class Diff:
    """The net effect of a step on one graph."""

    added: tuple[Node, ...]
    removed: tuple[Node, ...]
    changed: tuple[Changed, ...]
    matched: tuple[int, ...]  # ids; a container's may include nodes that lived only inside it

    @property
    def counts(self) -> Counts:
        return Counts(len(self.added), len(self.removed), len(self.changed))

    @cached_property
    def marks(self) -> Mapping[int, Mark]:
        """One mark a node. What happened to it outranks that it matched."""
        marks: dict[int, Mark] = dict.fromkeys(self.matched, "matched")
        marks.update((change.after.id, "changed") for change in self.changed)
        marks.update((node.id, "removed") for node in self.removed)
        marks.update((node.id, "added") for node in self.added)
        return marks


def diff(trace: Trace, step: Step, graph: int | None = None) -> Diff:
    """The step's net effect on its own graph, or on another. Costs the size of the change."""
    chosen = step.graph if graph is None else graph
    if chosen is None:
        return Diff((), (), (), ())
    matched = dict.fromkeys(n for m in matches(trace, step) if m.graph == chosen for n in m.nodes)
    return Diff(*_effect(trace.histories[chosen], step.span), tuple(matched))


@lru_cache(maxsize=32)  # the panes of a viewer each ask for the same step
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
    """Each as the step found it or, if it was made inside the step, as it was made."""
    ids = diff(trace, step, graph).matched
    known = dict(trace.before(step, graph).nodes) if ids else {}
    if not known.keys() >= set(ids):
        for inner in (step, *trace.descendants(step)):
            for node_id, edit in trace.edits(inner, graph or step.graph).items():
                if edit.after:
                    known.setdefault(node_id, edit.after)
    return [known[node_id] for node_id in ids if node_id in known]


def total_counts(trace: Trace, step: Step) -> Counts:
    """Summed over every graph that the step touched."""
    each = [diff(trace, step, graph).counts for graph in trace.touched_graphs(step)]
    return Counts(*map(sum, zip(*each, strict=True)))


def changed_graphs(trace: Trace, step: Step) -> list[int]:
    return [
        graph
        for graph in trace.touched_graphs(step)
        if any(edit.is_real for edit in trace.edits(step, graph).values())
    ]


def meta_only(trace: Trace, step: Step) -> bool:
    """Whether the step changed tags, specs or other meta, and nothing else.

    A new shape, dtype or dim order in meta["val"] is more than that.
    """
    if step.status != "changed":
        return False
    if step.kind not in ("pass", "iteration"):
        # These count as changed even where the changes inside them cancel out.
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
    # Comparing the meta is the slow part, and is seldom needed.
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
    """For nodes that have no meta["val"] after the step, the one that their pass goes on to give.

    That is usually its retrace. A node that is edited to do something else first gets none.
    """
    chosen = step.graph if graph is None else graph
    owner = outermost_pass(trace, step)
    if chosen is None or owner is None or (owner.id == step.id and not before):
        return {}
    history = trace.histories[chosen]
    now = history.version(step.span[0 if before else 1])
    found = _values_given(history, owner.span)
    return {node: value for node, versions, value in found if now in versions}


@lru_cache(maxsize=4)
def _values_given(history: History, span: tuple[int, int]) -> list[tuple[int, range, Value]]:
    """Each value that a node got within the span, and the versions of the graph that await it."""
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
    """The rewrites of a pass or of a part of one. A stage has none of its own."""
    if trace.pass_of(step) is None:
        return []
    return [s for s in (step, *trace.descendants(step)) if s.kind == "rewrite"]


def matches(trace: Trace, step: Step) -> list[Match]:
    """Each rewrite's match, then those that a matcher found and the pass left alone."""
    applied = [rewrite.match for rewrite in rewrites(trace, step) if rewrite.match]
    return applied + [match for match in step.matches if not match.applied]


def own_edits(trace: Trace, step: Step) -> Iterator[tuple[int, Edit]]:
    """With their graphs. Every change belongs to one leaf, so other steps have none."""
    if step.span[0] < step.span[1] and not trace.children(step):
        for graph in trace.touched_graphs(step):
            yield from ((graph, edit) for edit in trace.edits(step, graph).values())
