"""Names the parts of a program's files after the model's weights, and finds wasted space."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

from passviz.analysis.pass_runs import owning_step
from passviz.tools.size.nodes import (
    NodeIndex,
    NodePlace,
    element_count,
    weight_bytes,
    weight_identity,
)
from passviz.tools.size.result import PartKind, ProgramLayout, StoredPart, TensorForm
from passviz.trace import Node, Step, Value

LEAST_WASTE = 256  # in bytes; smaller waste is ignored, since alignment alone costs as much
_HASH = re.compile(r"[0-9a-f]{32,}")  # most backends key their named data by its hash


@dataclass(frozen=True)
class FilePart:
    """A range of bytes in a file, with what the trace knows about it."""

    kind: PartKind
    bytes: int
    file: str  # a .ptd; empty for the .pte
    names: tuple[str, ...]  # several if equal weights share it
    graphs: tuple[int, ...]  # the methods or partitions that it belongs to
    weights: tuple[Node, ...]
    place: NodePlace
    unread: bool = False  # no op reads it
    form: TensorForm | None = None
    places: tuple[str, ...] = ()  # where the file says it belongs, for a part without `graphs`
    is_named: bool = True  # if not, its name only describes it
    position: int = -1  # in the layout, which tells apart parts that look alike

    @property
    def value(self) -> Value | None:
        """Its dtype as stored. The shape is that of its node, since a delegate may permute it."""
        own = self.weights[0].val if self.weights else None
        if self.form is None:
            return own
        is_whole = own and element_count(self.weights[0]) == prod(self.form.shape)
        return Value(self.form.dtype, own.shape if own and is_whole else self.form.shape)


@dataclass(frozen=True)
class WeightCopy:
    """One place that a weight is stored in."""

    part: FilePart
    step: Step | None  # the step that made this copy, or None if the exported model had it
    # It is presumed to be inside a delegate's blob, which passviz cannot read.
    in_blob: bool = False


@dataclass(frozen=True)
class Duplicate:
    """A weight that the files hold more than once."""

    copies: tuple[WeightCopy, ...]
    identical: bool  # if not, some copies are transposed, quantized or otherwise derived

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for copy in self.copies for name in copy.part.names))

    @property
    def bytes(self) -> int:
        """The size of the largest copy."""
        return max(copy.part.bytes for copy in self.copies)

    @property
    def wasted(self) -> int:
        return sum(copy.part.bytes for copy in self.copies) - self.bytes

    @property
    def is_measured(self) -> bool:
        return not any(copy.in_blob for copy in self.copies)


@dataclass(frozen=True)
class WidenedWeight:
    """A weight that takes more space in the file than in the model."""

    part: FilePart
    original: Node
    step: Step | None  # None if a delegate widened it during serialization

    @property
    def wasted(self) -> int:
        return self.part.bytes - weight_bytes(self.original)


def named_parts(index: NodeIndex, layout: ProgramLayout) -> list[FilePart]:
    """Return the layout's parts in order, with their names."""
    parts = [_named(index, part, position) for position, part in enumerate(layout.parts)]
    for position, (stored, part) in enumerate(zip(layout.parts, parts, strict=True)):
        if stored.form and stored.form.role and (owners := [parts[i] for i in stored.belongs_to]):
            names = dict.fromkeys(f"{stored.form.role} of {each.names[0]}" for each in owners)
            parts[position] = replace(part, names=tuple(names), is_named=owners[0].is_named)
    return parts


def duplicates(index: NodeIndex, layout: ProgramLayout, parts: list[FilePart]) -> list[Duplicate]:
    """Return the weights that are stored more than once, the most wasteful first."""
    groups: dict[object, list[tuple[FilePart, int | None]]] = defaultdict(list)
    keys: dict[int, object] = {}  # keyed by the first part with the same values
    for position, (stored, part) in enumerate(zip(layout.parts, parts, strict=True)):
        content = position if stored.same_as is None else stored.same_as
        values = content if stored.resembles is None else stored.resembles
        key = keys.setdefault(values, _whole_original(index, parts[values]) or values)
        groups[key].append((part, content))
    for part in _inside_blobs(index, parts):
        groups[_whole_original(index, part) or weight_identity(part.weights[0])].append(
            (part, None)
        )
    found = []
    for group in (group for group in groups.values() if len(group) > 1):
        own, contents = [part for part, _ in group], {content for _, content in group}
        identical = len(contents) == 1 and None not in contents
        # If the copies come from different weights of the model, then no step made them.
        is_traceable = identical or _have_one_original(index, own)
        steps = _copying_steps(index, own) if is_traceable else [None] * len(own)
        copies = (WeightCopy(p, s, c is None) for (p, c), s in zip(group, steps, strict=True))
        found.append(Duplicate(tuple(copies), identical))
    return sorted((d for d in found if d.wasted >= LEAST_WASTE), key=lambda d: -d.wasted)


def widened_weights(index: NodeIndex, parts: Sequence[FilePart]) -> list[WidenedWeight]:
    """Return the weights that grew during lowering, the most wasteful first."""
    found = []
    for part in (part for part in parts if part.weights):
        original = index.original(part.weights[0])
        before = weight_bytes(original) if original else 0
        if original and before and part.bytes - before >= LEAST_WASTE:
            step = _widening_step(index, part.weights[0], before)
            found.append(WidenedWeight(part, original, step))
    return sorted(found, key=lambda each: -each.wasted)


def _widening_step(index: NodeIndex, weight: Node, before: int) -> Step | None:
    """Return the first step that made the weight larger than `before`.

    The search goes backwards, because a pass may add a weight's node before it stores the value,
    and the size is then only known from a later event.
    """
    step, sizes = None, {each.id: weight_bytes(each) for each in index.lineage(weight)}
    for event in reversed([*index.history(weight)]):
        sizes[event.node.id] = weight_bytes(event.node) or sizes[event.node.id]
        if sizes[event.node.id] > before:
            step = owning_step(index.trace, event.step)
    return step


def _named(index: NodeIndex, part: StoredPart, position: int) -> FilePart:
    def known(ids: Sequence[int]) -> list[Node]:
        return [index.nodes[i] for i in ids if i in index.nodes]

    partitions = [node.subgraph for node in known(part.delegates) if node.subgraph]
    # Named-data keys persist across programs, so they may also name nodes of a script's earlier
    # program.
    weights, served = (
        [node for node in known(ids) if _is_within(index, node, partitions)] or known(ids)
        for ids in (part.weights, part.serves)
    )
    # A backend may store what it computed for an op.
    weights, served = [n for n in weights if n.is_weight], [*weights, *served]
    nodes = weights or served or known(part.delegates)
    label = "" if _HASH.fullmatch(part.label) else part.label
    graphs = [index.graphs[node.id] for node in weights or served] or partitions
    if weights:
        names = [index.model_name(node) for node in weights]
    elif served:
        names = [f"data for {index.model_name(node)}" for node in served]
    elif part.kind == "delegate":
        names = [f"{part.label} blob"]
    else:
        names = [label or _description(part)]
    return FilePart(
        part.kind,
        part.bytes,
        part.file,
        tuple(dict.fromkeys(names)),
        tuple(dict.fromkeys(graphs)),
        tuple(weights),
        index.place(nodes[0].id if nodes else None),
        unread=part.kind == "constant" and bool(weights) and not any(map(index.users, weights)),
        form=part.form,
        places=part.places,
        is_named=part.kind != "delegate" and bool(served or label),
        position=position,
    )


def _description(part: StoredPart) -> str:
    """Describe a part that has no name, by the op that reads it."""
    if (form := part.form) is None:
        return f"delegate data {part.label[:8]}" if part.label else part.kind
    if part.kind == "initial_state":
        return "initial value of a buffer"
    if not form.reader:
        return f"a constant of {part.places[0]}"
    return f"{form.reader} {form.role or ('weight' if len(form.shape) > 1 else 'constant')}"


def _is_within(index: NodeIndex, node: Node, partitions: Sequence[int]) -> bool:
    graph = index.graphs[node.id]
    return index.trace.graphs[graph].kind != "partition" or graph in partitions


def _whole_original(index: NodeIndex, part: FilePart) -> tuple[str, int] | None:
    """Return the identity of the model's weight that a part holds in full, not just a slice of."""
    original = index.original(part.weights[0]) if part.weights else None
    if original and element_count(original) == element_count(part.weights[0]):
        return weight_identity(original)
    return None


def _have_one_original(index: NodeIndex, parts: Sequence[FilePart]) -> bool:
    originals = (index.original(part.weights[0]) if part.weights else None for part in parts)
    identities = {weight_identity(each) if each else None for each in originals}
    return len(identities) == 1 and None not in identities


def _inside_blobs(index: NodeIndex, parts: Sequence[FilePart]) -> Iterator[FilePart]:
    """Yield the weights of delegates that store no named data, and so keep them in their blobs."""
    beside = {graph for part in parts if part.kind != "delegate" for graph in part.graphs}
    for blob in (part for part in parts if part.kind == "delegate"):
        for graph in set(blob.graphs[:1]) - beside:
            used = (n for n in index.trace.final(graph) if n.is_weight and index.users(n))
            for node in {weight_identity(node): node for node in used}.values():
                size, names = min(weight_bytes(node), blob.bytes), (index.model_name(node),)
                place = index.place(node.id)
                yield FilePart("delegate", size, blob.file, names, (graph,), (node,), place)


def _copying_steps(index: NodeIndex, copies: Sequence[FilePart]) -> Iterator[Step | None]:
    """Yield for each copy the first step that created it, or else the step that delegated it."""
    lines = [index.lineage(copy.weights[0]) if copy.weights else [] for copy in copies]
    shared = set.intersection(*({node.id for node in line} for line in lines))
    for copy in copies:
        history = index.history(copy.weights[0]) if copy.weights else ()
        made = (e.step for e in history if e.event == "made" and e.node.id not in shared)
        partitions = copy.graphs if copy.kind in ("delegate", "delegate_constant") else ()
        step = next(made, None) or next(map(index.partitioning, partitions), None)
        yield step and owning_step(index.trace, step)
