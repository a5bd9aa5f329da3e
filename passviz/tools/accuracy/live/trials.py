"""Quantizes a model again with some layers left in float, and measures the result."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass

from torch import fx
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from passviz.diagnostics import log
from passviz.interpret.frozen import FrozenGraph
from passviz.interpret.text import error_text
from passviz.tools.accuracy.live.layers import QuantizedLayer
from passviz.tools.accuracy.live.measure import Measurement
from passviz.tools.accuracy.live.pairing import source_of
from passviz.tools.accuracy.live.quantization import ModuleCopier, Quantization, cloned, frozen
from passviz.tools.accuracy.live.settings import settings, specs_of


@dataclass(frozen=True)
class Requantized:
    """The result of quantizing with one setting."""

    setting: str
    in_float: tuple[QuantizedLayer, ...]  # may include more layers than were asked for
    sqnr: float  # of the worst whole output
    worst: float  # of the worst output or lost slice


class Requantizer:
    """Runs the user's own quantizer and calibration again, on a copy of the float model."""

    def __init__(
        self, quantization: Quantization, measured: Measurement, prepared: FrozenGraph
    ) -> None:
        self._source, self._measured, self._prepared = quantization, measured, prepared
        self.error = ""  # of the last setting that raised

    def unchanged(self) -> Requantized | None:
        return self._attempt("", ())

    def without(self, layers: Collection[QuantizedLayer]) -> Requantized | None:
        """Quantize with the first setting that succeeds in leaving these layers in float."""
        ordered = [layer for layer in self._measured.map.layers if layer in layers]
        pairs = self._measured.map.pairs
        heads = [pairs.get(layer.head, layer.head).name for layer in ordered]
        members = list(dict.fromkeys(name for layer in ordered for name in self._members(layer)))
        for setting in settings(self._source.quantizer, heads, members, self._prepared):
            if result := self._attempt(setting, ordered):
                return result
        return None

    def _members(self, layer: QuantizedLayer) -> Iterator[str]:
        """Yield the annotated nodes that would keep the layer's inputs or output quantized."""
        layers, pass_through = self._measured.map, self._measured.pass_through
        after = [each for each in layers.user_layers(layer, pass_through) if each in pass_through]
        own = [op for each in (layer, *after) for op in (each.head, each.tail)]
        ops = [layers.pairs[op] for op in own if op in layers.pairs]
        before = [source_of(op) for op in ops[0].inputs] if ops else []
        end = self._prepared.ops[-1]
        ends = [end] if any(source_of(op) in ops for op in end.inputs) else []
        inputs = [op for op in before if op.kind == "placeholder"]
        return (op.name for op in (*inputs, *ops, *ends) if specs_of(op.meta))

    def _attempt(self, setting: str, wanted: Sequence[QuantizedLayer]) -> Requantized | None:
        try:
            return self._quantize(setting, wanted)
        except Exception as error:  # the quantizer is the user's, and may raise anything
            log.exception("quantizing again failed with %r", setting)
            self.error = error_text(error)
            return None

    def _quantize(self, setting: str, wanted: Sequence[QuantizedLayer]) -> Requantized | None:
        source = self._source
        assert source.original is not None and source.prepared is not None
        quantizer = deepcopy(source.quantizer)
        exec(setting, {"quantizer": quantizer})
        prepared = prepare_pt2e(ModuleCopier().copy(source.original), quantizer)
        in_float = self._left_in_float(prepared)
        if not set(wanted) <= set(in_float):
            return None
        for args, kwargs in map(cloned, source.calls):
            prepared(*args, **kwargs)
        # Restore the model's mutable buffers to the values that they had when it was measured.
        own, state = dict(source.original.named_buffers()), dict(source.prepared.named_buffers())
        for name, buffer in prepared.named_buffers():
            if name in own and name in state:
                buffer.copy_(state[name])
        args, kwargs = source.convert_options
        converted = convert_pt2e(prepared, *args, **kwargs)
        return Requantized(setting, in_float, *self._measured.score(frozen(converted)))

    def _left_in_float(self, prepared: fx.GraphModule) -> tuple[QuantizedLayer, ...]:
        plain = {node.name for node in prepared.graph.nodes if not specs_of(node.meta)}
        pairs = self._measured.map.pairs
        layers = (loss.layer for loss in self._measured.losses)
        return tuple(each for each in layers if pairs.get(each.head, each.head).name in plain)
