"""What `accuracy` asks of a worker, and what it stores in the trace. Ratios are in decibels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import ClassVar, Literal

from passviz.protocol.request import Task
from passviz.trace import GraphInfo, Trace
from passviz.trace.node import Data, Origin
from passviz.trace.tool_result import ToolResult

EXACT = 150.0  # stands for no noise at all, and its negative for no signal, since JSON has no inf

CauseKind = Literal[
    "mask", "shared-scale", "outlier-channel", "clipping", "weight-outlier", "weight-rounding"
]
# `no-reference` is a method that was quantized before the recording saw it.
MethodState = Literal["measured", "float", "no-reference", "unconverted", "failed"]
SampleSource = Literal["file", "calibration", "example", "random"]
NoFixReason = Literal[
    "not-asked", "quantized-elsewhere", "trained", "unrepeatable", "trial-failed", "no-gain"
]


class AccuracyTask(Task, frozen=True):
    """Measure each quantized method against its float self."""

    tool: ClassVar[str] = "accuracy"
    against: str | None = None  # the float model, for one that was quantized elsewhere
    inputs: str | None = None  # samples to measure on, in place of those of the calibration
    trials: int | None = None  # how many settings to try at most; None leaves it to their cost


class LossCause(Data, frozen=True):
    """A reason for a layer's loss that its values show."""

    kind: CauseKind
    tensor: str  # the name of the node that gives the tensor; empty for the layer's own result
    sqnr: float  # of the values that suffer
    extreme: float | None = None  # sets the range, or is farthest outside it; None for -inf
    usual: float | None = None  # the largest of the values that suffer, or the end of the range
    scale: float | None = None
    needed_scale: float | None = None  # what the values that suffer would get by themselves
    channel: int | None = None
    dim: int | None = None
    share: float | None = None  # of the values that are clipped, or of the noise that weights make


class LayerAccuracy(Data, frozen=True):
    """One quantized operator, with the activation that is fused into it."""

    node: int | None
    name: str
    target: str
    sqnr: float  # of its result against float, with the loss of all layers before it
    local_sqnr: float  # its own loss, on float inputs
    output_sqnr: float | None = None  # of the outputs' worst part, were only this layer quantized
    scale: float | None = None  # of its result, or else of its input; None where that is dynamic
    causes: tuple[LossCause, ...] = ()
    gain: float | None = None  # of the outputs' worst part, with `gain_layers` left in float
    gain_layers: tuple[str, ...] = ()


class LostSlice(Data, frozen=True):
    """A part of an output that keeps far less than the whole does."""

    output: int
    dim: int
    start: int
    stop: int
    sqnr: float


class TriedFix(Data, frozen=True):
    """A quantizer setting, and what quantizing again with it gave."""

    layers: tuple[str, ...]  # those that it leaves in float
    setting: str  # the very code that was run on `quantizer`
    quantizer: str  # its class
    gain: float  # of the outputs' worst part
    sqnr: float  # of the worst whole output
    worst_sqnr: float  # of the worst output or lost slice
    calibrated_on: int  # how many samples


class MethodAccuracy(Data, frozen=True):
    """What quantization does to one method."""

    graph: int
    state: MethodState
    step: int | None = None  # after which the graph has the layers' nodes
    error: str = ""  # why it could not be measured, or quantized again
    outputs: tuple[float, ...] = ()
    measured_at: tuple[str, ...] = ()  # where no output is a float: the last nodes that are
    lost_slices: tuple[LostSlice, ...] = ()
    layers: tuple[LayerAccuracy, ...] = ()  # the worst first
    unpaired: int = 0  # layers that have no counterpart in the float model
    samples: int = 0  # measured on
    samples_given: int = 0
    samples_from: SampleSource = "example"
    calibrations: int = 0  # how many samples it was calibrated on
    trials: int = 0
    trials_ran_out: bool = False
    fix: TriedFix | None = None
    no_fix: NoFixReason | None = None

    @property
    def sqnr(self) -> float | None:
        return min(self.outputs, default=None)

    @property
    def worst_sqnr(self) -> float:
        return min([*self.outputs, *(each.sqnr for each in self.lost_slices)], default=EXACT)


class Accuracy(ToolResult, frozen=True):
    """The methods of one lowering."""

    tool: ClassVar[str] = "accuracy"
    methods: tuple[MethodAccuracy, ...] = ()


def is_method(graph: GraphInfo) -> bool:
    """The graphs of torch.compile are stages of a function, and come after any quantizing."""
    return graph.kind == "method" and not graph.role


def methods_of(trace: Trace) -> list[MethodAccuracy] | None:
    """Those in focus, the worst first. None where only recording again can tell."""
    stored = trace.results(Accuracy)
    if not stored and (_shows_quantization(trace) or not _is_done(trace)):
        return None
    known = [info for info in trace.graphs.values() if is_method(info)]
    methods = stored[-1].methods if stored else [MethodAccuracy(i.id, "float") for i in known]
    shown = {info.id for info in known if trace.in_focus(info)}
    return sorted((each for each in methods if each.graph in shown), key=lambda m: m.worst_sqnr)


def _is_done(trace: Trace) -> bool:
    return trace.outcome is not None and trace.outcome.status == "done"


def _shows_quantization(trace: Trace) -> bool:
    if any(step.kind == "stage" and step.name == "quantize" for step in trace.steps):
        return True
    graphs = (history.first for history in trace.histories.values())
    return any("quantize" in node.target for graph in graphs for node in graph if node.is_call)


def origins_of(trace: Trace, method: MethodAccuracy) -> Mapping[int | None, Origin]:
    """Each layer's module and line in the model, by its node."""
    graph = trace.histories[method.graph].first
    if method.step and 0 < method.step <= len(trace.steps):
        graph = trace.after(trace.step(method.step), method.graph)
    return defaultdict(Origin, {node.id: node.origin for node in graph})
