"""Divides a quantized graph into layers, and runs a single layer on float inputs.

The rounding error of each quantized tensor is attributed to the layer that produces it. If there is
no such layer, as for a model input, it is attributed to the layers that use it.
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
    op_kind,
    paired,
    source_of,
)
from passviz.tools.accuracy.live.settings import specs_of

_CAT_OPS = ("cat", "concat", "concatenate")
_CLAMPS = ("relu", "relu6", "hardtanh", "clamp")


@dataclass(eq=False)
class QuantizedLayer:
    """An op of the quantized graph, with its fused activation and the rounding attributed to it."""

    head: Op
    tail: Op  # the activation, or the head itself
    result: Op  # the dequantize after the tail, or the tail itself
    weights: list[Op]  # the dequantize of each constant that it reads
    rounds_result: bool = False  # the rounding of its output is attributed to it
    rounded_inputs: list[Op] = field(default_factory=list)  # the input dequantizes attributed to it

    @property
    def is_cat(self) -> bool:
        return op_kind(self.head) in _CAT_OPS

    @property
    def scale(self) -> float | None:
        rounded = [self.result, *self.rounded_inputs]
        return next(filter(None, map(static_scale, rounded)), None)


def static_scale(op: Op) -> float | None:
    is_per_tensor = op_kind(op) == "dequantize_per_tensor"
    return op.args[1] if is_per_tensor and isinstance(op.args[1], float) else None


class LayerMap:
    """The layers of a quantized graph, each with its counterpart in the float graph."""

    def __init__(self, quantized: Replay, reference: Replay) -> None:
        self.flow = Dataflow(quantized.plan)
        self.pairs = paired(quantized, reference)
        self._is_annotated = any(specs_of(op.meta) for op in reference.plan.ops)
        found = list(self._find())
        # The quantize ops that are attributed to their producers.
        self.attributed = self._attribute_rounding(found)
        self.layers = [
            layer
            for layer in found
            if layer.tail in self.pairs and quantized.values[layer.tail].is_floating_point()
        ]
        self.unpaired = sum(layer.tail not in self.pairs for layer in found)
        self._by_head = {layer.head: layer for layer in self.layers}

    def user_layers(
        self, layer: QuantizedLayer, through: Collection[QuantizedLayer]
    ) -> list[QuantizedLayer]:
        """Return the layers that use this one's output, directly or via the layers in `through`."""
        found: dict[QuantizedLayer, None] = {}
        waiting = [layer]
        while waiting:
            for user in self._consumers(waiting.pop().tail):
                if (user_layer := self._by_head.get(user)) and user_layer not in found:
                    found[user_layer] = None
                    waiting += [user_layer] * (user_layer in through)
        return list(found)

    def _consumers(self, op: Op) -> Iterator[Op]:
        for user in self.flow.users[op]:
            yield from self._consumers(user) if source_of(user) is not user else [user]

    def _find(self) -> Iterator[QuantizedLayer]:
        flow, fused = self.flow, set()
        constants: dict[Op, Op] = {}  # the dequantize that each constant is computed from
        for op in flow.plan.ops:
            source = (
                op if is_dequantize(op) else next(filter(None, map(constants.get, op.inputs)), None)
            )
            if source and op not in flow.varying:
                constants[op] = source
        for head in flow.computing:
            if head in fused:
                continue
            weights = [constants[op] for op in head.inputs if op in constants]
            reads_rounded = any(map(is_dequantize, head.inputs))
            tail = head
            if not self._dequantize_after(head) and len(users := flow.users[head]) == 1:
                is_activation = [op for op in users[0].inputs if op in flow.varying] == [head]
                tail = users[0] if is_activation and self._dequantize_after(users[0]) else head
            result = self._dequantize_after(tail)
            if self._is_annotated and head in self.pairs:
                is_layer = bool(specs_of(self.pairs[head].meta) and (reads_rounded or result))
            else:  # without annotations, a float op between two quantized ones looks quantized too
                is_fused = tail is head or op_kind(tail) in _CLAMPS
                is_layer = bool(reads_rounded and result and is_fused)
            if weights or is_layer:
                fused.add(tail)
                yield QuantizedLayer(head, tail, result or tail, weights)

    def _dequantize_after(self, op: Op) -> Op | None:
        """Return the next dequantize, if all users get the op's output statically quantized."""
        users = self.flow.users[op]
        if is_quantize(op) or not users or not all(map(is_quantize, users)):
            return None
        if not self.flow.varying.isdisjoint(users[0].inputs[1:]):
            return None
        return next(filter(is_dequantize, self.flow.users[users[0]]), None)

    def _attribute_rounding(self, layers: list[QuantizedLayer]) -> set[Op]:
        attributed: set[Op] = set()
        cat_qparams: set[Any] = set()  # a `cat` imposes its scale on the layers before it
        for layer in reversed(layers):
            if layer.result is not layer.tail:
                attributed.update(self.flow.users[layer.tail])
                qparams = static_scale(layer.result) and layer.result.args[1:]
                layer.rounds_result = layer.is_cat or qparams not in cat_qparams
                if layer.is_cat and qparams:
                    cat_qparams.add(qparams)
        for layer in layers:
            layer.rounded_inputs = [
                op
                for op in dict.fromkeys(layer.head.inputs)
                if is_dequantize(op) and op in self.flow.varying and op.inputs[0] not in attributed
            ]
        return attributed


class LocalRun:
    """Evaluates one quantized layer with all of its inputs taken from the float graph."""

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

    @property
    def reads_constant(self) -> bool:
        return any(op not in self._map.flow.varying for op in self.layer.head.inputs)

    def with_weights_alone(self) -> torch.Tensor:
        """Return the layer's output with only its weights quantized."""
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
            if is_dequantize(op) and (
                op.inputs[0] in self._map.attributed or not self._rounds_inputs
            ):
                return self.value(source_of(op))
        operands = op.arguments(self.value)
        if op.overload and op.overload._schema.is_mutable:
            operands = pytree.tree_map_only(torch.Tensor, torch.clone, operands)
        return call_op(op, *operands)


def cat_segments(op: Op, values: Mapping[Op, Any]) -> tuple[int, list[int]] | None:
    """Return a `cat`'s dimension and its inputs' sizes along it, or None for another op."""
    if op_kind(op) not in _CAT_OPS:
        return None
    rank = values[op].ndim
    dim = (op.args[1] if len(op.args) > 1 else op.kwargs.get("dim", 0)) % rank
    return dim, [values[each].shape[dim] if values[each].ndim == rank else 0 for each in op.args[0]]
