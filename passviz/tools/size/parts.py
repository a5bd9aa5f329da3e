"""The parts of a program's files under the model's names, and the weights that waste room."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from passviz.analysis.pass_runs import owning_step
from passviz.tools.size.nodes import (
    NodeIndex,
    NodePlace,
    element_count,
    weight_bytes,
    weight_identity,
)
from passviz.tools.size.result import PartKind, ProgramLayout, StoredPart
from passviz.trace import Node, Step

LEAST_WASTE = 256  # bytes; alignment costs as much


@dataclass(frozen=True)
class FilePart:
    """A run of bytes in a file, with all that the trace knows of it."""

    kind: PartKind
    bytes: int
    file: str  # a .ptd; empty for the .pte
    names: tuple[str, ...]  # several where equal weights share it
    graphs: tuple[int, ...]  # the methods or partitions that it belongs to
    weights: tuple[Node, ...]
    place: NodePlace
    unread: bool = False  # no op reads it


@dataclass(frozen=True)
class WeightCopy:
    """One place that a weight is stored in."""

    part: FilePart
    step: Step | None  # that made this copy; None for the model's own
    in_blob: bool = False  # the delegate was given it, and its blob cannot be read


@dataclass(frozen=True)
class Duplicate:
    """A weight that the files hold more than once."""

    copies: tuple[WeightCopy, ...]
    identical: bool  # else some are transposed, quantized or otherwise made from it

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for copy in self.copies for name in copy.part.names))

    @property
    def bytes(self) -> int:
        """Of the largest copy."""
        return max(copy.part.bytes for copy in self.copies)

    @property
    def wasted(self) -> int:
        return sum(copy.part.bytes for copy in self.copies) - self.bytes

    @property
    def is_measured(self) -> bool:
        return not any(copy.in_blob for copy in self.copies)


@dataclass(frozen=True)
class WidenedWeight:
    """A weight that takes more room in the file than in the model."""

    part: FilePart
    original: Node
    step: Step | None  # None where a delegate did it as it stored the weight

    @property
    def wasted(self) -> int:
        return self.part.bytes - weight_bytes(self.original)


def named_parts(index: NodeIndex, layout: ProgramLayout) -> list[FilePart]:
    """In the order of the layout."""
    return [_named(index, part) for part in layout.parts]


def duplicates(index: NodeIndex, layout: ProgramLayout, parts: list[FilePart]) -> list[Duplicate]:
    """The most wasteful first."""
    groups: dict[object, list[tuple[FilePart, int | None]]] = defaultdict(list)
    keys: dict[int, object] = {}  # by the first part that has the same bytes
    for position, (stored, part) in enumerate(zip(layout.parts, parts, strict=True)):
        content = position if stored.same_as is None else stored.same_as
        key = keys.setdefault(content, _whole_original(index, part) or content)
        groups[key].append((part, content))
    for part in _inside_blobs(index, parts):
        groups[_whole_original(index, part) or weight_identity(part.weights[0])].append(
            (part, None)
        )
    found = []
    for group in (group for group in groups.values() if len(group) > 1):
        steps = _copying_steps(index, [part for part, _ in group])
        copies = (WeightCopy(p, s, c is None) for (p, c), s in zip(group, steps, strict=True))
        contents = {content for _, content in group}
        found.append(Duplicate(tuple(copies), len(contents) == 1 and None not in contents))
    return sorted((d for d in found if d.wasted >= LEAST_WASTE), key=lambda d: -d.wasted)


def widened_weights(index: NodeIndex, parts: Sequence[FilePart]) -> list[WidenedWeight]:
    """The most wasteful first."""
    found = []
    for part in (part for part in parts if part.weights):
        original = index.original(part.weights[0])
        before = weight_bytes(original) if original else 0
        if original and before and part.bytes - before >= LEAST_WASTE:
            step = _widening_step(index, part.weights[0], before)
            found.append(WidenedWeight(part, original, step))
    return sorted(found, key=lambda each: -each.wasted)


def _widening_step(index: NodeIndex, weight: Node, before: int) -> Step | None:
    """A pass may add a weight before it stores the value, whose size then shows only later."""
    step, sizes = None, {each.id: weight_bytes(each) for each in index.descent(weight)}
    for event in reversed([*index.history(weight)]):
        sizes[event.node.id] = weight_bytes(event.node) or sizes[event.node.id]
        if sizes[event.node.id] > before:
            step = owning_step(index.trace, event.step)
    return step


def _named(index: NodeIndex, part: StoredPart) -> FilePart:
    def known(ids: Sequence[int]) -> list[Node]:
        return [index.nodes[i] for i in ids if i in index.nodes]

    partitions = [node.subgraph for node in known(part.delegates) if node.subgraph]
    # A key outlives a program, so it may also name nodes of one that a script made earlier.
    weights, served = (
        [node for node in known(ids) if _is_within(index, node, partitions)] or known(ids)
        for ids in (part.weights, part.serves)
    )
    # A backend may store what it computed for an op.
    weights, served = [n for n in weights if n.is_weight], [*weights, *served]
    nodes = weights or served or known(part.delegates)
    graphs = [index.graphs[node.id] for node in weights or served] or partitions
    if weights:
        names = [index.model_name(node) for node in weights]
    elif served:
        names = [f"data for {index.model_name(node)}" for node in served]
    elif part.kind == "delegate":
        names = [f"{part.label} blob"]
    else:
        names = [part.label or part.kind]
    return FilePart(
        part.kind,
        part.bytes,
        part.file,
        tuple(dict.fromkeys(names)),
        tuple(dict.fromkeys(graphs)),
        tuple(weights),
        index.place(nodes[0].id if nodes else None),
        unread=part.kind == "constant" and bool(weights) and not any(map(index.readers, weights)),
    )


def _is_within(index: NodeIndex, node: Node, partitions: Sequence[int]) -> bool:
    graph = index.graphs[node.id]
    return index.trace.graphs[graph].kind != "partition" or graph in partitions


def _whole_original(index: NodeIndex, part: FilePart) -> tuple[str, int] | None:
    """Tells the model's weight that a part holds all of. Slices of one are no copies of it."""
    original = index.original(part.weights[0]) if part.weights else None
    if original and element_count(original) == element_count(part.weights[0]):
        return weight_identity(original)
    return None


def _inside_blobs(index: NodeIndex, parts: Sequence[FilePart]) -> Iterator[FilePart]:
    """The weights given to delegates that stored none beside their blob, and so hold them in it."""
    beside = {graph for part in parts if part.kind != "delegate" for graph in part.graphs}
    for blob in (part for part in parts if part.kind == "delegate"):
        for graph in set(blob.graphs[:1]) - beside:
            used = (n for n in index.trace.final(graph) if n.is_weight and index.readers(n))
            for node in {weight_identity(node): node for node in used}.values():
                size, names = min(weight_bytes(node), blob.bytes), (index.model_name(node),)
                place = index.place(node.id)
                yield FilePart("delegate", size, blob.file, names, (graph,), (node,), place)


def _copying_steps(index: NodeIndex, copies: Sequence[FilePart]) -> Iterator[Step | None]:
    """For each, the first step that made a weight of it alone, else what gave it to a delegate."""
    lines = [index.descent(copy.weights[0]) if copy.weights else [] for copy in copies]
    shared = set.intersection(*({node.id for node in line} for line in lines))
    for copy in copies:
        history = index.history(copy.weights[0]) if copy.weights else ()
        made = (e.step for e in history if e.event == "made" and e.node.id not in shared)
        partitions = copy.graphs if copy.kind in ("delegate", "delegate_constant") else ()
        step = next(made, None) or next(map(index.partitioning, partitions), None)
        yield step and owning_step(index.trace, step)
