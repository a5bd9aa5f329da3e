"""Builds a method's float graph, its quantized graph, and any graphs in between to compare."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import fx

from passviz.interpret.frozen import FrozenGraph, Op
from passviz.tools.accuracy.live.copying import frozen, frozen_program
from passviz.tools.accuracy.live.pairing import module_of
from passviz.tools.accuracy.live.watching.exports import ModuleExport
from passviz.tools.accuracy.live.watching.pt2e import PreparingStep, Quantization


@dataclass
class NodeIds:
    """The ids that a graph's nodes have in the trace."""

    by_name: dict[tuple[str, str], int | None] = field(default_factory=dict)  # with their modules
    by_module: dict[str, int | None] = field(default_factory=dict)  # of each module's last node

    @classmethod
    def of(cls, module: fx.GraphModule, id_of: Any) -> NodeIds:
        ids = cls()
        for node in module.graph.nodes:
            ids.by_name[node.name, module_of(node)] = id_of(node)
            if node.op == "call_function":
                ids.by_module[module_of(node)] = id_of(node)
        return ids

    def find(self, op: Op) -> int | None:
        """Return an op's id. A graph may have been decomposed before it was first recorded."""
        return self.by_name.get((op.name, module_of(op)), self.by_module.get(module_of(op)))


@dataclass(frozen=True)
class QuantizedMethod:
    """What the recording has kept of a quantized method."""

    graph: int
    step: int | None
    plan: FrozenGraph  # the quantized graph
    ids: NodeIds
    example: list[Any] | None = None
    export: ModuleExport | None = None  # set if modules were quantized before it was exported
    quantization: Quantization | None = None  # set if it went through PT2E
    against: FrozenGraph | None = None  # the float model that the user gave

    @property
    def has_reference(self) -> bool:
        return bool(self.against or self.export or self.quantization)


class Versions(NamedTuple):
    """A method's graphs, in the order in which they came about. Neighbours may be the same graph.

    The layers are measured between the two in the middle, whose ops correspond.
    """

    original: FrozenGraph
    unquantized: FrozenGraph
    quantized: FrozenGraph
    final: FrozenGraph
    steps: Sequence[PreparingStep] = ()  # those between the first two, if they are known


def versions_of(method: QuantizedMethod) -> Versions:
    source, export = method.quantization, method.export
    final = quantized = method.plan
    if source:
        assert source.prepared and source.converted
        if source.is_trained:
            _copy_trained_weights(source)
        if source.is_trained or source.was_moved_to_eval:
            _move_to_eval(source)
            final = frozen(source.converted)
        quantized = frozen(source.before_rewriting) if source.before_rewriting else final
    if method.against:
        return Versions(method.against, method.against, quantized, final)
    if export and (export.swaps or not source):
        unquantized = frozen_program(export.exported(export.float_model()))
    else:
        assert source and source.prepared
        unquantized = frozen(source.prepared)
    if export and export.llm:
        original = frozen_program(export.exported(export.loaded_model()))
    elif source and source.original and not (export or source.has_new_weights):
        return Versions(frozen(source.original), unquantized, quantized, final, source.steps)
    else:
        original = unquantized
    return Versions(original, unquantized, quantized, final)


def _copy_trained_weights(source: Quantization) -> None:
    assert source.prepared
    if source.original:
        trained: Mapping[str, Any] = source.prepared.state_dict()
        own = {name: trained.get(name, v) for name, v in source.original.state_dict().items()}
        source.original.load_state_dict(own, assign=True)


def _move_to_eval(source: Quantization) -> None:
    from torchao.quantization.pt2e import move_exported_model_to_eval

    for module in (source.original, source.prepared, source.before_rewriting, source.converted):
        if module:
            move_exported_model_to_eval(module)
    source.steps = []  # their graphs are still in training mode, and would look like the cause
