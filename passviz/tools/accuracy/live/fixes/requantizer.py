"""Quantizes a model again through PT2E with another setting, and measures the result."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass

from torch import fx
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from passviz.diagnostics import log
from passviz.errors import InputError
from passviz.interpret.text import error_text
from passviz.tools.accuracy.live.copying import ModuleCopier, cloned_call, frozen
from passviz.tools.accuracy.live.fixes.lowering import PipelineChanges
from passviz.tools.accuracy.live.fixes.settings import float_settings, specs_of
from passviz.tools.accuracy.live.layers import QuantizedLayer
from passviz.tools.accuracy.live.meter import Score
from passviz.tools.accuracy.live.method import MeasuredMethod
from passviz.tools.accuracy.live.pairing import source_of
from passviz.tools.accuracy.live.watching.pt2e import Quantization


@dataclass(frozen=True)
class Requantized:
    """The result of quantizing with one setting."""

    setting: str
    in_float: tuple[QuantizedLayer, ...]  # may include more layers than were asked for
    score: Score

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(layer.head.name for layer in self.in_float)


class Requantizer:
    """Runs the user's own quantizer and calibration again, on a copy of the float model."""

    def __init__(
        self, quantization: Quantization, measured: MeasuredMethod, changes: PipelineChanges
    ) -> None:
        assert quantization.prepared
        self._source, self._measured, self._map = quantization, measured, measured.layers.map
        self._changes = changes
        self.prepared = frozen(quantization.prepared)
        self._ops = {op.name: op for op in self.prepared.ops}
        self.error = ""  # of the last setting that raised

    def skipping(self, name: str) -> Requantizer:
        """Return a requantizer that also switches a pass off."""
        return Requantizer(self._source, self._measured, self._changes.skipping(name))

    def without(self, layers: Collection[QuantizedLayer]) -> Requantized | None:
        """Quantize with the first setting that succeeds in leaving these layers in float."""
        ordered = [layer for layer in self._map.layers if layer in layers]
        heads = [self._map.prepared_name(layer.head) for layer in ordered]
        quantizer = self._source.quantizer
        for setting in float_settings(quantizer, heads, self.members(ordered), self.prepared):
            if result := self.attempt(setting, ordered):
                return result
        return None

    def members(self, layers: Sequence[QuantizedLayer]) -> list[str]:
        """Return the annotated nodes that would keep the layers' inputs or outputs quantized."""
        return list(dict.fromkeys(name for layer in layers for name in self._members(layer)))

    def _members(self, layer: QuantizedLayer) -> Iterator[str]:
        pass_through = self._measured.layers.pass_through
        users = self._map.user_layers(layer, pass_through)
        after = [each for each in users if each in pass_through]
        own = (
            self._map.prepared_name(op) for each in (layer, *after) for op in (each.head, each.tail)
        )
        ops = [self._ops[name] for name in own if name in self._ops]
        before = [source_of(op) for op in ops[0].inputs] if ops else []
        end = self.prepared.ops[-1]
        ends = [end] if any(source_of(op) in ops for op in end.inputs) else []
        inputs = [op for op in before if op.kind == "placeholder"]
        return (op.name for op in (*inputs, *ops, *ends) if specs_of(op.meta))

    def attempt(self, setting: str, wanted: Sequence[QuantizedLayer] = ()) -> Requantized | None:
        """Return None if the setting raises, or leaves one of the `wanted` layers quantized."""
        try:
            prepared = self._prepared(setting)
            in_float = self._left_in_float(prepared)
            if not set(wanted) <= set(in_float):
                return None
            score = self._measured.score_of(frozen(self._convert(prepared)))
        except InputError:
            raise
        except Exception as error:  # the quantizer is the user's, and may raise anything
            log.exception("quantizing again failed with %r", setting)
            self.error = error_text(error)
            return None
        return Requantized(setting, in_float, score)

    def converted(self, setting: str) -> fx.GraphModule:
        return self._convert(self._prepared(setting))

    def _prepared(self, setting: str) -> fx.GraphModule:
        assert self._source.original
        quantizer = deepcopy(self._source.quantizer)
        exec(setting, {"quantizer": quantizer})
        with self._changes.applied():
            return prepare_pt2e(ModuleCopier().copy(self._source.original), quantizer)

    def _convert(self, prepared: fx.GraphModule) -> fx.GraphModule:
        for args, kwargs in map(cloned_call, self._source.calls):
            prepared(*args, **kwargs)
        args, kwargs = self._source.convert_options
        with self._changes.applied():
            return convert_pt2e(prepared, *args, **kwargs)

    def _left_in_float(self, prepared: fx.GraphModule) -> tuple[QuantizedLayer, ...]:
        annotated = {op.name for op in self.prepared.ops if specs_of(op.meta)}
        plain = {node.name for node in prepared.graph.nodes if not specs_of(node.meta)} & annotated
        layers = (loss.layer for loss in self._measured.layers.losses)
        return tuple(each for each in layers if self._map.prepared_name(each.head) in plain)
