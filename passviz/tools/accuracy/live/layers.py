"""Divides a quantized graph into layers, and runs one of them by itself on float inputs.

Each quantized tensor is charged to one layer: to the one that gives it, or else to its readers.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils import _pytree as pytree

from passviz.interpret.frozen import Op
from passviz.interpret.kernels import call_op
from passviz.interpret.replay import Replay
from passviz.tools.accuracy.live.pairing import (
    Dataflow,
    is_dequantize,
    is_quantize,
    kind_of,
    paired,
    source_of,
)
from passviz.tools.accuracy.live.settings import specs_of

_JOINS = ("cat", "concat", "concatenate")
_CLAMPS = ("relu", "relu6", "hardtanh", "clamp")


@dataclass(eq=False)
class QuantizedLayer:
    """An op of the quantized graph, with the activation fused into it and its share of the loss."""

    head: Op
    tail: Op  # the activation, or the head itself
    result: Op  # the dequantize after the tail, or the tail itself
    weights: list[Op]  # the dequantize of each constant that it reads
    rounds_result: bool = False  # the rounding of its result is charged to it
    rounded_inputs: list[Op] = field(default_factory=list)  # the dequantizes charged to it

    @property
    def is_join(self) -> bool:
        return kind_of(self.head) in _JOINS

    @property
    def scale(self) -> float | None:
        rounded = [self.result, *self.rounded_inputs]
        return next(filter(None, map(static_scale, rounded)), None)


def static_scale(op: Op) -> float | None:
    is_per_tensor = kind_of(op) == "dequantize_per_tensor"
    return op.args[1] if is_per_tensor and isinstance(op.args[1], float) else None


class LayerMap:
    """The layers of a quantized graph, each with its counterpart in the float graph."""

    def __init__(self, quantized: Replay, reference: Replay) -> None:
        self.flow = Dataflow(quantized.plan)
        self.pairs = paired(quantized, reference)
        self._is_annotated = any(specs_of(op.meta) for op in reference.plan.ops)
        found = list(self._find())
        self.charged = self._charge(found)  # the quantize ops whose loss their readers do not bear
        self.layers = [
            layer
            for layer in found
            if layer.tail in self.pairs and quantized.values[layer.tail].is_floating_point()
        ]
        self.unpaired = sum(layer.tail not in self.pairs for layer in found)
        self._by_head = {layer.head: layer for layer in self.layers}

    def readers(
        self, layer: QuantizedLayer, through: Collection[QuantizedLayer]
    ) -> list[QuantizedLayer]:
        """The layers that read its result, also by way of the layers in `through`."""
        found: dict[QuantizedLayer, None] = {}
        waiting = [layer]
        while waiting:
            for user in self._consumers(waiting.pop().tail):
                if (reader := self._by_head.get(user)) and reader not in found:
                    found[reader] = None
                    waiting += [reader] * (reader in through)
        return list(found)

    def _consumers(self, op: Op) -> Iterator[Op]:
        for user in self.flow.users[op]:
            yield from self._consumers(user) if source_of(user) is not user else [user]

    def _find(self) -> Iterator[QuantizedLayer]:
        flow, fused = self.flow, set()
        constants: dict[Op, Op] = {}  # the dequantize that each constant stems from
        for op in flow.plan.ops:
            stem = (
                op if is_dequantize(op) else next(filter(None, map(constants.get, op.inputs)), None)
            )
            if stem and op not in flow.varying:
                constants[op] = stem
        for head in flow.computing:
            if head in fused:
                continue
            weights = [constants[op] for op in head.inputs if op in constants]
            reads_rounded = any(map(is_dequantize, head.inputs))
            tail = head
            if not self._rounding(head) and len(users := flow.users[head]) == 1:
                is_activation = [op for op in users[0].inputs if op in flow.varying] == [head]
                tail = users[0] if is_activation and self._rounding(users[0]) else head
            result = self._rounding(tail)
            if self._is_annotated and head in self.pairs:
                is_layer = bool(specs_of(self.pairs[head].meta) and (reads_rounded or result))
            else:  # a float op between two quantized ones looks just the same
                is_fused = tail is head or kind_of(tail) in _CLAMPS
                is_layer = bool(reads_rounded and result and is_fused)
            if weights or is_layer:
                fused.add(tail)
                yield QuantizedLayer(head, tail, result or tail, weights)

    def _rounding(self, op: Op) -> Op | None:
        """The dequantize, where all readers get the op's result rounded by a fixed scale."""
        users = self.flow.users[op]
        if is_quantize(op) or not users or not all(map(is_quantize, users)):
            return None
        if not self.flow.varying.isdisjoint(users[0].inputs[1:]):
            return None
        return next(filter(is_dequantize, self.flow.users[users[0]]), None)

    def _charge(self, layers: list[QuantizedLayer]) -> set[Op]:
        charged: set[Op] = set()
        joined: set[Any] = set()  # a join forces its scale on the layers before it
        for layer in reversed(layers):
            if layer.result is not layer.tail:
                charged.update(self.flow.users[layer.tail])
                grid = static_scale(layer.result) and layer.result.args[1:]
                layer.rounds_result = layer.is_join or grid not in joined
                if layer.is_join and grid:
                    joined.add(grid)
        for layer in layers:
            layer.rounded_inputs = [
                op
                for op in dict.fromkeys(layer.head.inputs)
                if is_dequantize(op) and op in self.flow.varying and op.inputs[0] not in charged
            ]
        return charged


class LocalRun:
    """The values in one layer when all that it reads comes from the float graph."""

    def __init__(
        self,
        layers: LayerMap,
        layer: QuantizedLayer,
        quantized: Replay,
        reference: Replay,
        rounds_inputs: bool = True,
    ) -> None:
        self._map, self.layer, self._runs = layers, layer, (quantized, reference)
        self._rounds_inputs = rounds_inputs
        self._values: dict[Op, Any] = {}

    @property
    def expected(self) -> torch.Tensor:
        return self._runs[1].values[self._map.pairs[self.layer.tail]]

    @property
    def result(self) -> torch.Tensor:
        return self.value(self.layer.result if self.layer.rounds_result else self.layer.tail)

    def with_weights_alone(self) -> torch.Tensor:
        """The result if nothing but its weights were quantized."""
        run = LocalRun(self._map, self.layer, *self._runs, rounds_inputs=False)
        return run.value(self.layer.tail)

    def value(self, op: Op) -> Any:
        if op not in self._values:
            self._values[op] = self._evaluated(op)
        return self._values[op]

    def _evaluated(self, op: Op) -> Any:
        layer, pairs = self.layer, self._map.pairs
        if op not in self._map.flow.varying:
            return self._runs[0].values[op]
        if op not in (layer.head, layer.tail, layer.result):
            if op in pairs:
                return self._runs[1].values[pairs[op]]
            if is_dequantize(op) and (op.inputs[0] in self._map.charged or not self._rounds_inputs):
                return self.value(source_of(op))
        operands = op.arguments(self.value)
        if op.overload and op.overload._schema.is_mutable:
            operands = pytree.tree_map_only(torch.Tensor, torch.clone, operands)
        return call_op(op, *operands)


def join_seams(op: Op, values: Mapping[Op, Any]) -> tuple[int, list[int]] | None:
    """For a `cat`, its dimension and its operands' sizes there."""
    if kind_of(op) not in _JOINS:
        return None
    rank = values[op].ndim
    dim = (op.args[1] if len(op.args) > 1 else op.kwargs.get("dim", 0)) % rank
    return dim, [values[each].shape[dim] if values[each].ndim == rank else 0 for each in op.args[0]]
