"""Finds the large groups of removed nodes that views draw as one box beside their replacement."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from passviz.analysis.diff import diff, rewrites
from passviz.analysis.subgraphs import delegation
from passviz.trace import GraphInfo, Node, Step, Trace

LARGE_MATCH = 6  # the fewest ops to fold; smaller matches are easier to read unfolded

FoldKind = Literal["matched", "removed", "delegated"]


@dataclass(frozen=True)
class MatchFold:
    """The nodes that one rewrite removed, or that moved into one partition.

    All ids refer to the graph before the step, except those in `replaced_by`. An input or a user
    may be a member of another fold, but no node is a member of two.
    """

    kind: FoldKind
    members: tuple[int, ...]  # in program order, including weights that were removed with them
    ops: tuple[tuple[str, int], ...]  # short op names and counts, most common first
    inputs: tuple[int, ...]  # the outside nodes that the members read, including weights
    outputs: tuple[int, ...]  # the members that outside nodes read
    users: tuple[int, ...]  # the outside nodes that read them
    replaced_by: tuple[int, ...]  # the new nodes that still exist after the step
    partition: GraphInfo | None = None  # the partition that delegated nodes moved to

    @property
    def title(self) -> str:
        """The fold's op count and kind, such as `35 matched`."""
        return f"{sum(count for _, count in self.ops):,} {self.kind}"

    def ops_text(self, width: int = 30) -> str:
        """List as many ops as fit in `width`, but at least one, as in `8 index, 6 mul…`."""
        parts = [f"{count} {name}" for name, count in self.ops]
        for kept in range(len(parts), 0, -1):
            text = ", ".join(parts[:kept]) + ("…" if kept < len(parts) else "")
            if len(text) <= width:
                break
        return text

    def label(self, width: int = 42) -> str:
        """Return the title and the ops, as in `35 matched: 8 index, 6 mul…`, without escaping."""
        return f"{self.title}: {self.ops_text(width - len(self.title) - 2)}"


def match_folds(trace: Trace, step: Step, graph: int | None = None) -> list[MatchFold]:
    """Return a step's folds in program order. `graph` defaults to the step's own graph.

    Only nodes that the step removed are folded.
    """
    graph = step.graph if graph is None else graph
    return [] if graph is None else list(_match_folds(trace, step, graph))


@lru_cache(maxsize=4)  # several TUI panes ask for the same step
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
    # Every user of a removed node was itself removed or changed, so only those need scanning.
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
    """Return an op's short name, such as `add` for `aten.add.Tensor`."""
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
        # A call_module node refers to its graph directly. A delegate call reads it from a get_attr
        # node.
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
