"""Explains an arena's size by the tensors that are live at its peak, and their dynamic bounds."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from passviz.tools.size.nodes import NodeIndex, NodePlace
from passviz.tools.size.result import PlannedArena, PlannedTensor
from passviz.trace import Node, Value
from passviz.trace.node import Origin


@dataclass(frozen=True)
class LiveTensor:
    """A planned tensor, with details from the node that produces it."""

    planned: PlannedTensor
    name: str
    module: str
    source: str  # its line in the model
    symbols: tuple[str, ...]  # the dynamic sizes in its shape
    place: NodePlace


@dataclass(frozen=True)
class DynamicBound:
    """A dynamic size that a tensor at the peak grows with."""

    symbol: str
    of: str  # the input that has this size, or the op whose data determines it
    dimension: int | None  # None if the symbol is not by itself a dimension of that tensor
    # None if it is unbounded, in which case memory is planned for the example's size.
    upper: int | None
    exported_upper: int | None  # the bound at export, which guards added in lowering can reduce
    bytes: int  # the total size of the tensors at the peak that depend on it
    place: NodePlace


@dataclass(frozen=True)
class ArenaUse:
    """An arena, and why it is as large as it is."""

    method: str
    memory_id: int
    bytes: int
    tensors: tuple[LiveTensor, ...]
    peak_time: int
    peak: tuple[LiveTensor, ...]  # the largest first
    lower_bound: int  # no plan can use less, given this order of ops
    bounds: tuple[DynamicBound, ...]
    is_dynamic: bool

    @property
    def duration(self) -> int:
        return max((tensor.planned.last for tensor in self.tensors), default=0) + 1


def arena_use(index: NodeIndex, arena: PlannedArena, method: int | None) -> ArenaUse:
    tensors = tuple(_live_tensor(index, each) for each in arena.tensors if each.bytes > 0)
    time = _peak_time([tensor.planned for tensor in tensors])
    alive = (tensor for tensor in tensors if tensor.planned.first <= time <= tensor.planned.last)
    peak = tuple(sorted(alive, key=lambda tensor: -tensor.planned.bytes))
    least = _covered_bytes([tensor.planned for tensor in peak])
    bounds = sorted(_bounds(index, peak, method), key=lambda b: (-b.bytes, b.of, b.dimension or 0))
    facts = tensors, time, peak, least, tuple(bounds), arena.is_dynamic or bool(bounds)
    return ArenaUse(arena.method, arena.memory_id, arena.bytes, *facts)


def _peak_time(tensors: Sequence[PlannedTensor]) -> int:
    changes: Counter[int] = Counter()
    for tensor in tensors:
        changes[tensor.first] += tensor.bytes
        changes[tensor.last + 1] -= tensor.bytes
    times = sorted(changes)
    totals = dict(zip(times, accumulate(changes[time] for time in times), strict=True))
    return max(times, key=totals.__getitem__, default=0)


def _covered_bytes(tensors: Sequence[PlannedTensor]) -> int:
    """Return the bytes that the tensors occupy, counting any overlap once."""
    total = reached = 0
    for start, end in sorted((tensor.offset, tensor.offset + tensor.bytes) for tensor in tensors):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total


def _live_tensor(index: NodeIndex, planned: PlannedTensor) -> LiveTensor:
    node = index.nodes.get(planned.node or 0)
    if node is None:
        return LiveTensor(planned, planned.name, "", "", (), NodePlace())
    name = node.binding.key if node.binding and node.binding.key else planned.name
    origin = node.origin
    callee = index.nodes.get(node.inputs[0]) if node.inputs else None
    called = index.trace.graphs.get(callee.subgraph or 0) if callee else None
    if called and called.kind == "partition":
        name, origin = f"output of {called.name}", _result_origin(index, called.id)
    symbols = tuple(dict(_ranges(node.val, planned)))
    return LiveTensor(planned, name, origin.module, origin.source, symbols, index.place(node.id))


def _result_origin(index: NodeIndex, partition: int) -> Origin:
    """Return the origin of the op that produces a partition's output, if there is just one."""
    graph = index.trace.histories[partition].first
    results = (i for node in graph if node.op == "output" for i in node.inputs if i in graph.nodes)
    origins = {graph.nodes[result].origin for result in results}
    return origins.pop() if len(origins) == 1 else Origin()


def _ranges(value: Value | None, planned: PlannedTensor | None = None) -> Iterator[tuple[str, str]]:
    """Yield each symbol with its range.

    For an op with several outputs, yield only from those whose shape is compatible with `planned`.
    """
    if value is None:
        return
    for item in value.items or ():
        yield from _ranges(item, planned)
    if planned is None or _may_be(value, planned):
        yield from value.ranges


def _may_be(value: Value, planned: PlannedTensor) -> bool:
    shape = value.shape or ()
    return len(shape) == len(planned.shape) and all(
        isinstance(size, str) or size == bound
        for size, bound in zip(shape, planned.shape, strict=True)
    )


def _bounds(
    index: NodeIndex, peak: Sequence[LiveTensor], method: int | None
) -> Iterator[DynamicBound]:
    graph = list(index.trace.final(method)) if method and method in index.trace.graphs else []
    nodes = [*graph, *(index.nodes[t.place.node] for t in peak if t.place.node)]
    for symbol in {symbol for tensor in peak for symbol in tensor.symbols}:
        with_symbol = [node for node in nodes if symbol in dict(_ranges(node.val))]
        # Name the symbol after a model input if possible, and after an `alloc` only as a last
        # resort.
        first = min(
            with_symbol,
            key=lambda n: (n.op != "placeholder", not n.inputs, _dimension(n, symbol) is None),
        )
        exported = index.trace.histories[index.graphs[first.id]].first.nodes.get(first.id, first)
        yield DynamicBound(
            symbol,
            first.name,
            _dimension(first, symbol),
            _upper_bound(first, symbol),
            _upper_bound(exported, symbol) if symbol in dict(_ranges(exported.val)) else None,
            sum(tensor.planned.bytes for tensor in peak if symbol in tensor.symbols),
            index.place(first.id),
        )


def _upper_bound(node: Node, symbol: str) -> int | None:
    upper = re.fullmatch(r".*\.\.(\d{1,19})", dict(_ranges(node.val))[symbol])
    return int(upper[1]) if upper else None


def _dimension(node: Node, symbol: str) -> int | None:
    shape = (node.val.shape if node.val else None) or ()
    return shape.index(symbol) if symbol in shape else None
