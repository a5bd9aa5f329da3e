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
from passviz.tools.accuracy.live.evidence import can_dequantize, dequantized, is_low_bit
from passviz.tools.accuracy.live.fixes.settings import specs_of
from passviz.tools.accuracy.live.pairing import (
    Dataflow,
    is_dequantize,
    is_quantize,
    module_calls,
    module_of,
    op_kind,
    paired,
    source_of,
)

_CAT_OPS = ("cat", "concat", "concatenate")
_TRANSPOSES = ("t", "permute", "transpose")
_CLAMPS = ("relu", "relu6", "hardtanh", "clamp")


@dataclass(eq=False)
class QuantizedLayer:
    """An op of the quantized graph, with its fused activation and the rounding attributed to it."""

    head: Op
    tail: Op  # the activation, the last op of a quantized module, or the head itself
    result: Op  # the dequantize after the tail, or the tail itself
    weights: list[Op]  # for each quantized constant that it reads, its dequantize or else itself
    rounds_result: bool = False  # the rounding of its output is attributed to it
    rounded_inputs: list[Op] = field(default_factory=list)  # the input dequantizes attributed to it

    @property
    def is_cat(self) -> bool:
        return op_kind(self.head) in _CAT_OPS

    @property
    def scale(self) -> float | None:
        rounded = [self.result, *self.rounded_inputs]
        return next(filter(None, map(static_scale, rounded)), None)

    @property
    def range(self) -> tuple[float, float] | None:
        """The lowest and the highest value that its output can have, if that is fixed."""
        if not (scale := static_scale(self.result)):
            return None
        zero, low, high = self.result.args[2:5]
        return (low - zero) * scale, (high - zero) * scale


def static_scale(op: Op) -> float | None:
    is_per_tensor = op_kind(op) == "dequantize_per_tensor"
    return op.args[1] if is_per_tensor and isinstance(op.args[1], float) else None


class LayerMap:
    """The layers of a quantized graph, each with its counterpart in the float graph."""

    def __init__(self, quantized: Replay, reference: Replay) -> None:
        self.flow = Dataflow(quantized)
        self.pairs = paired(quantized, reference)
        self.constants = {
            op: v for op, v in quantized.values.items() if op not in self.flow.varying
        }
        self.is_annotated = any(specs_of(op.meta) for op in reference.plan.ops)
        weights = self._quantized_weights(reference)
        ends = {} if self.is_annotated else self._pair_modules(weights, quantized, reference)
        found = list(self._find(weights, ends))
        # The quantize ops that are attributed to their producers.
        self.attributed = self._attribute_rounding(found)
        self.layers = [
            layer
            for layer in found
            if layer.tail in self.pairs and quantized.values[layer.tail].is_floating_point()
        ]
        self.unpaired = sum(layer.tail not in self.pairs for layer in found)
        self._by_head = {layer.head: layer for layer in self.layers}

    def prepared_name(self, op: Op) -> str:
        """Return the name that an op had when the quantizer saw it."""
        return self.pairs.get(op, op).name if self.is_annotated else op.name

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

    def _quantized_weights(self, reference: Replay) -> dict[Op, list[Op]]:
        """Map each op that reads quantized weights to those weights."""
        held = (op.held for op in reference.plan.ops if is_low_bit(op.held))
        in_both = {(each.dtype, each.shape) for each in held}  # such as a mask or a table
        sources: dict[Op, Op] = {}  # what each constant is computed from
        for op in self.constants:
            is_weight = is_low_bit(op.held) and (op.held.dtype, op.held.shape) not in in_both
            inherited = next(filter(None, map(sources.get, op.inputs)), None)
            if source := op if is_weight or is_dequantize(op) else inherited:
                sources[op] = source
        read = ((op, [sources[i] for i in op.inputs if i in sources]) for op in self.flow.computing)
        return {op: found for op, found in read if found and not op_kind(op).startswith("assert")}

    def _pair_modules(self, heads: Collection[Op], ours: Replay, theirs: Replay) -> dict[Op, Op]:
        """Pair the outputs of a quantized module and its float version, if their ops differ.

        Return the last op of each such module, by the op that reads its weight.
        """
        ends, float_calls = dict[Op, Op](), module_calls(Dataflow(theirs))
        for key, ops in module_calls(self.flow).items():
            own, floats = [op for op in ops if op in heads], float_calls.get(key)
            if not (floats and own and all(module_of(op) == key[0] for op in own)):
                continue
            if list(map(op_kind, ops)) == list(map(op_kind, floats)):
                continue
            shapes = [
                getattr(v, "shape", None) for v in (ours.values[ops[-1]], theirs.values[floats[-1]])
            ]
            # A module with several float weights has several layers, which must stay apart.
            if shapes[0] is not None and shapes[0] == shapes[1] and _weight_count(floats) == 1:
                for op in ops:
                    self.pairs.pop(op, None)
                self.pairs[ops[-1]] = floats[-1]
                ends |= dict.fromkeys(own, ops[-1])
        return ends

    def _find(
        self, quantized_weights: Mapping[Op, list[Op]], module_ends: Mapping[Op, Op]
    ) -> Iterator[QuantizedLayer]:
        flow, fused = self.flow, set()
        for head in flow.computing:
            weights, end = quantized_weights.get(head, []), module_ends.get(head, head)
            if end in fused:
                continue
            reads_rounded = any(map(is_dequantize, head.inputs))
            tail = end
            if not self._dequantize_after(end) and len(users := flow.users[end]) == 1:
                is_activation = [op for op in users[0].inputs if op in flow.varying] == [end]
                tail = users[0] if is_activation and self._dequantize_after(users[0]) else end
            result = self._dequantize_after(tail)
            if self.is_annotated and head in self.pairs:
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


def _weight_count(ops: Collection[Op]) -> int:
    """Count the weights of two or more dimensions that some ops read, directly or transposed."""
    near = {op for each in ops for op in each.inputs if op not in ops}
    near |= {op for each in near if op_kind(each) in _TRANSPOSES for op in each.inputs}
    return sum(getattr(op.held, "ndim", 0) > 1 for op in near)


class LocalRun:
    """Evaluates one quantized layer with all of its inputs taken from the float graph."""

    def __init__(
        self,
        layers: LayerMap,
        layer: QuantizedLayer,
        floats: Mapping[Op, Any],  # the values of the float graph's ops
        rounds_inputs: bool = True,
    ) -> None:
        self._map, self.layer, self._floats = layers, layer, floats
        self._rounds_inputs = rounds_inputs
        self._values: dict[Op, Any] = {}
        self.reads: set[Op] = set()  # the float ops that it has taken values from

    @property
    def expected(self) -> torch.Tensor:
        return self._floats[self._map.pairs[self.layer.tail]]

    @property
    def result(self) -> torch.Tensor:
        return self.value(self.layer.result if self.layer.rounds_result else self.layer.tail)

    @property
    def reads_constant(self) -> bool:
        return any(map(self.is_constant, self.layer.head.inputs))

    def is_constant(self, op: Op) -> bool:
        return op not in self._map.flow.varying

    def with_weights_alone(self) -> torch.Tensor:
        """Return the layer's output with only its weights quantized."""
        run = LocalRun(self._map, self.layer, self._floats, rounds_inputs=False)
        return run.value(self.layer.tail)

    def value(self, op: Op) -> Any:
        if op not in self._values:
            self._values[op] = self._evaluated(op)
        return self._values[op]

    def _evaluated(self, op: Op) -> Any:
        layer, pairs = self.layer, self._map.pairs
        if op not in self._map.flow.varying:
            value = self._map.constants[op]
            # A weight of a tensor subclass may quantize the input of the op that it is given to.
            return (
                dequantized(value) if not self._rounds_inputs and can_dequantize(value) else value
            )
        if op not in (layer.head, layer.tail, layer.result):
            if op in pairs:
                self.reads.add(pairs[op])
                return self._floats[pairs[op]]
            if op in self._map.flow.state:  # it has no counterpart in the float graph
                return op.held
            if is_dequantize(op) and (
                op.inputs[0] in self._map.attributed or not self._rounds_inputs
            ):
                source = self.value(source_of(op))
                if source.is_floating_point():  # or else it was quantized by other ops
                    return source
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
