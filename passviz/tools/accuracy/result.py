"""The task that `accuracy` gives to the worker, and the results that the worker stores.

Every SQNR (signal-to-quantization-noise ratio) is in decibels. No result holds a weight's value.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import ClassVar, Literal

from passviz.protocol.request import Task
from passviz.trace import GraphInfo, Trace
from passviz.trace.node import Data, Origin
from passviz.trace.tool_result import ToolResult

# JSON has no infinity, so this SQNR means no noise at all, and its negative means no signal.
EXACT = 150.0

CauseKind = Literal[
    "mask", "shared-scale", "outlier-channel", "clipping", "weight-outlier", "weight-rounding"
]
# `no-reference` means that the method was already quantized when the recording first saw it.
MethodState = Literal["measured", "float", "no-reference", "unconverted", "failed"]
SampleSource = Literal["file", "calibration", "example", "random"]
NoFixReason = Literal[
    "not-asked", "quantized-elsewhere", "trained", "unrepeatable", "trial-failed", "no-gain"
]


class AccuracyTask(Task, frozen=True):
    """Asks the worker to compare each quantized method with its float version."""

    tool: ClassVar[str] = "accuracy"
    against: str | None = None  # the float model, for a model that is already quantized
    inputs: str | None = None  # samples to measure on, instead of the calibration samples
    # The most settings to try, or None for the default count and time limit.
    trials: int | None = None


class LossCause(Data, frozen=True):
    """A cause of a layer's loss, as found in its values."""

    kind: CauseKind
    tensor: str  # the node that produces the tensor, or empty for the layer's own output
    sqnr: float  # of the affected values
    # The value that sets the range, or the one farthest outside it. It is None for -inf, and where
    # it would be a weight's value.
    extreme: float | None = None
    usual: float | None = None  # the largest affected value, or the end of the range
    scale: float | None = None
    needed_scale: float | None = None  # the scale that the affected values would have on their own
    channel: int | None = None
    dim: int | None = None
    # The fraction of values clipped, or of the noise that comes from weights.
    share: float | None = None
    ratio: float | None = None  # `extreme` over `usual`, stored instead of them for weights


class LayerAccuracy(Data, frozen=True):
    """One quantized operator, with the activation that is fused into it."""

    node: int | None
    name: str
    target: str
    sqnr: float  # of its output against float, including the error of all earlier layers
    local_sqnr: float  # of its output when its inputs come from the float model
    # The model's worst output SQNR if only this layer is quantized.
    output_sqnr: float | None = None
    scale: float | None = None  # of its output, or else of its input; None if it is dynamic
    causes: tuple[LossCause, ...] = ()
    gain: float | None = None  # in the worst output SQNR, with `gain_layers` left in float
    gain_layers: tuple[str, ...] = ()


class LostSlice(Data, frozen=True):
    """A slice of an output whose SQNR is far below that of the whole output."""

    output: int
    dim: int
    start: int
    stop: int
    sqnr: float


class TriedFix(Data, frozen=True):
    """A quantizer setting, and the result of quantizing again with it."""

    layers: tuple[str, ...]  # the layers that it leaves in float
    setting: str  # the exact code that was run on `quantizer`
    quantizer: str  # the quantizer's class name
    gain: float  # the improvement in `worst_sqnr`
    sqnr: float  # of the worst whole output
    worst_sqnr: float  # of the worst output or lost slice
    calibrated_on: int  # the number of samples


class MethodAccuracy(Data, frozen=True):
    """The effect of quantization on one method."""

    graph: int
    state: MethodState
    step: int | None = None  # the step after which the graph contains the layers' nodes
    error: str = ""  # why it could not be measured, or quantized again
    outputs: tuple[float, ...] = ()
    # If no output is a float, the last float nodes before the outputs.
    measured_at: tuple[str, ...] = ()
    lost_slices: tuple[LostSlice, ...] = ()
    layers: tuple[LayerAccuracy, ...] = ()  # the worst first
    unpaired: int = 0  # layers that have no counterpart in the float model
    samples: int = 0  # how many samples were measured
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
    """The results for all the methods of one lowering."""

    tool: ClassVar[str] = "accuracy"
    methods: tuple[MethodAccuracy, ...] = ()


def is_method(graph: GraphInfo) -> bool:
    """Return whether the graph is a model's method, and not a stage of torch.compile."""
    return graph.kind == "method" and not graph.role


def methods_of(trace: Trace) -> list[MethodAccuracy] | None:
    """Return the results for the methods in focus, worst first, or None if a re-run is needed."""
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
    """Map each layer's node id to its module and its line in the model."""
    graph = trace.histories[method.graph].first
    if method.step and 0 < method.step <= len(trace.steps):
        graph = trace.after(trace.step(method.step), method.graph)
    return defaultdict(Origin, {node.id: node.origin for node in graph})
