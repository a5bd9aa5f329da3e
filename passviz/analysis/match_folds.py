"""Large matches, each summed up as one box beside what replaced it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from passviz.analysis.diff import diff, rewrites
from passviz.analysis.subgraphs import delegation
from passviz.trace import GraphInfo, Node, Step, Trace

LARGE_MATCH = 6  # ops; fewer are easier to read unfolded

FoldKind = Literal["matched", "removed", "delegated"]


@dataclass(frozen=True)
class MatchFold:
    """The nodes that one rewrite removed, or that one delegate took.

    Every id is of a node in the graph before the step, but for those in `replaced_by`. An input or
    a user may be a member of another fold. No node is a member of two.
    """

    kind: FoldKind
    members: tuple[int, ...]  # in program order, with the weights that went with them
    ops: tuple[tuple[str, int], ...]  # short names and their counts, commonest first
    inputs: tuple[int, ...]  # what the members read from outside, weights included
    outputs: tuple[int, ...]  # the members that were read from outside
    users: tuple[int, ...]  # those that read them
    replaced_by: tuple[int, ...]  # the new nodes, as far as they outlast the step
    partition: GraphInfo | None = None  # where delegated nodes went

    @property
    def title(self) -> str:
        """`35 matched`."""
        return f"{sum(count for _, count in self.ops):,} {self.kind}"

    def ops_text(self, width: int = 30) -> str:
        """`8 index, 6 mul…`: as many ops as fit, and always the first."""
        parts = [f"{count} {name}" for name, count in self.ops]
        for kept in range(len(parts), 0, -1):
            text = ", ".join(parts[:kept]) + ("…" if kept < len(parts) else "")
            if len(text) <= width:
                break
        return text

    def label(self, width: int = 42) -> str:
        """`35 matched: 8 index, 6 mul…`. Op names are the user's text, so escape it."""
        return f"{self.title}: {self.ops_text(width - len(self.title) - 2)}"


def match_folds(trace: Trace, step: Step, graph: int | None = None) -> list[MatchFold]:
    """The folds of a step in its own graph, or in another, in program order.

    Only nodes that the step removed are folded, so each member is a ghost in the graph after it.
    """
    graph = step.graph if graph is None else graph
    return [] if graph is None else list(_match_folds(trace, step, graph))


@lru_cache(maxsize=4)  # the panes of a viewer each ask for the same step
def _match_folds(trace: Trace, step: Step, graph: int) -> list[MatchFold]:
    change = diff(trace, step, graph)
    if len(change.removed) < 2:
        return []
    removed = {node.id: node for node in change.removed}
    added = {node.id: node for node in change.added}
    groups = [*_delegated(trace, step, removed, added), *_rewritten(trace, step, graph, removed)]
    if not groups:
        return []
    in_order = filter(removed.__contains__, trace.before(step, graph).nodes)
    position = {node_id: index for index, node_id in enumerate(in_order)}
    # Whatever read a removed node is removed or changed itself, so the rest need not be read.
    users: dict[int, list[int]] = defaultdict(list)
    for node in (*map(removed.__getitem__, position), *(each.before for each in change.changed)):
        for source in dict.fromkeys(node.inputs):
            users[source].append(node.id)
    taken: set[int] = set()
    folds = []
    for kind, ids, made, partition in groups:
        inside = set(ids) - taken
        if not any(removed[i].is_call for i in inside):
            continue
        read = {source for i in inside for source in removed[i].inputs} - taken
        inside |= {
            source
            for source in read & removed.keys()
            if removed[source].is_weight and inside.issuperset(users[source])
        }
        if len(inside) < 2:
            continue
        taken |= inside
        members = [removed[i] for i in sorted(inside, key=position.__getitem__)]
        outside = {n.id: [u for u in users[n.id] if u not in inside] for n in members}
        ops = Counter(short_op(node) for node in members if node.is_call)
        fold = MatchFold(
            kind,
            members=tuple(node.id for node in members),
            ops=tuple(ops.most_common()),
            inputs=_unique(s for node in members for s in node.inputs if s not in inside),
            outputs=tuple(member for member, readers in outside.items() if readers),
            users=_unique(user for readers in outside.values() for user in readers),
            replaced_by=tuple(i for i in made if i in added),
            partition=partition,
        )
        folds.append(fold)
    return sorted(folds, key=lambda fold: position[fold.members[-1]])


def short_op(node: Node) -> str:
    """`add` for `aten.add.Tensor`."""
    parts = node.target.split(".")
    return parts[1] if node.op == "call_function" and len(parts) == 3 else node.target


_Group = tuple[FoldKind, Collection[int], Collection[int], GraphInfo | None]


def _delegated(
    trace: Trace, step: Step, removed: Mapping[int, Node], added: Mapping[int, Node]
) -> Iterator[_Group]:
    taken: dict[int, list[int]] = defaultdict(list)
    for node_id, partition in delegation(trace, step).items():
        if node_id in removed:
            taken[partition.id].append(node_id)
    calls: dict[int | None, list[int]] = defaultdict(list)
    for node in added.values() if taken else ():
        # A submodule's call holds its graph. A delegate's reads it from an attribute.
        holder = added.get(node.inputs[0]) if node.inputs else None
        if node.is_call:
            by_attribute = holder.subgraph if holder and not holder.is_call else None
            calls[node.subgraph or by_attribute].append(node.id)
    for graph, ids in taken.items():
        yield "delegated", ids, calls[graph], trace.graphs[graph]


def _rewritten(
    trace: Trace, step: Step, graph: int, removed: Mapping[int, Node]
) -> Iterator[_Group]:
    for rewrite in rewrites(trace, step) if len(removed) >= LARGE_MATCH else ():
        edits = trace.edits(rewrite, graph)
        gone = [i for i, edit in edits.items() if edit.after is None and i in removed]
        ops = [i for i in gone if removed[i].is_call]
        matched = set(rewrite.match.nodes if rewrite.match else ())
        if len(ops) >= LARGE_MATCH:
            made = [i for i, edit in edits.items() if edit.before is None]
            yield "matched" if matched.issuperset(ops) else "removed", gone, made, None


def _unique(ids: Iterable[int]) -> tuple[int, ...]:
    return tuple(dict.fromkeys(ids))
