"""The task that `accuracy` gives to the worker, and the results that the worker stores.

Every SQNR (signal-to-quantization-noise ratio) is in decibels. No result holds a weight's value.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import ClassVar, Literal

from msgspec import field

from passviz.protocol.request import Task
from passviz.trace import GraphInfo, Trace
from passviz.trace.node import Data, Node, Origin
from passviz.trace.timings import Slowdown
from passviz.trace.tool_result import ToolResult

# JSON has no infinity, so this SQNR means no noise at all, and its negative means no signal.
EXACT = 150.0
NEARLY_EXACT = 149.0  # the highest SQNR of values that have any error, as those beside a mask do

CauseKind = Literal[
    "mask",
    "shared-scale",
    "outlier-channel",
    "clipping",
    "weight-outlier",
    "weight-rounding",
    "input-rounding",
]
# `no-reference` means that the method was already quantized when the recording first saw it, and
# `wraps` that it was exported from a module around another method, which is measured.
MethodState = Literal["measured", "wraps", "float", "no-reference", "unconverted", "failed"]
SampleSource = Literal["file", "calibration", "example", "random"]
NoFixReason = Literal[
    "not-asked",
    "quantized-elsewhere",
    "own-code",
    "nothing-to-try",
    "trained",
    "unrepeatable",
    "trial-failed",
    "no-gain",
    "unsupported",
]
StageKind = Literal["preparing", "source-transformations", "reference-representation"]
FixKind = Literal[
    "float",
    "per-channel",
    "dynamic",
    "16-bit",
    "smaller-groups",
    "8-bit",
    "float-activations",
    "skip-pass",
]
# Where a fix's code goes: before `prepare_pt2e`, around it, in place of the config of `quantize_`,
# around the statement that quantizes modules, or into the config of export_llm.
Placement = Literal["quantizer", "prepare", "config", "config-entry", "around", "option"]
# A `surplus` fix is beaten by none, but adds little to those that are offered.
Rejection = Literal["small-gain", "beaten", "surplus", "unsupported", "out-of-time"]

_UNQUANTIZED_DTYPES = ("float16", "bfloat16", "float32", "float64", "int64", "bool", None)

BUILT_IN_METRICS = ("cosine", "top1", "kl")
LEAST_GAIN = 1.0  # a smaller gain, in decibels, does not count as a fix


class AccuracyTask(Task, frozen=True):
    """Asks the worker to compare each quantized method with its float version."""

    tool: ClassVar[str] = "accuracy"
    against: str | None = None  # the float model, for a model that is already quantized
    inputs: str | None = None  # samples to measure on, instead of the calibration samples
    # The most settings to try, or None for the default count and time limit.
    trials: int | None = None
    metrics: tuple[str, ...] = ()  # built-in names, or FILE.py:FUNCTION with an absolute path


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
    noise_share: float | None = None  # the fraction of the layer's noise that it accounts for


class LayerAccuracy(Data, frozen=True):
    """One quantized operator, with the activation that is fused into it."""

    node: int | None
    name: str
    target: str
    sqnr: float | None  # of its output against float, including the error of all earlier layers
    local_sqnr: float | None  # of its output when its inputs come from the float model
    # The model's worst output SQNR if only this layer is quantized.
    output_sqnr: float | None = None
    scale: float | None = None  # of its output, or else of its input; None if it is dynamic
    causes: tuple[LossCause, ...] = ()
    gain: float | None = None  # in the worst output SQNR, with `gain_layers` left in float
    gain_layers: tuple[str, ...] = ()
    module: str = ""  # set if the layer was quantized as a whole module
    exercised: bool = True  # false if the outputs did not depend on its rounding
    metrics: dict[str, float] = field(
        default_factory=dict
    )  # of the model, if only this layer is quantized


class StageLoss(Data, frozen=True):
    """A change in the outputs that comes from a step around quantization, and from no layer."""

    kind: StageKind
    name: str  # the function that made it
    step: int | None
    output_sqnr: float  # of the model's worst output, from this change alone
    metrics: dict[str, float] = field(default_factory=dict)


class LostSlice(Data, frozen=True):
    """A slice of an output whose SQNR is far below that of the whole output."""

    output: int
    dim: int
    start: int
    stop: int
    sqnr: float


class Price(Data, frozen=True):
    """The file size, memory, CPU ops and speed of a lowered program."""

    file_bytes: int
    memory_bytes: int  # planned arenas, and the SRAM of an NPU
    cpu_ops: dict[str, int]  # the number of kernel calls outside the delegates, by op
    delegate_calls: int
    slowdown: Slowdown | None = None  # against the unchanged program, if both ran here


class TriedFix(Data, frozen=True):
    """Another way to quantize, and the result of quantizing again in that way."""

    layers: tuple[str, ...]  # the layers that it changes (none if all), or the pass that it skips
    setting: str  # the exact code that was run, or export_llm's options
    quantizer: str  # the class name of the PT2E quantizer, if there is one
    gain: float  # the improvement in `worst_sqnr`
    sqnr: float  # of the worst whole output
    worst_sqnr: float  # of the worst output or lost slice
    calibrated_on: int  # the number of samples
    kind: FixKind = "float"
    placement: Placement = "quantizer"
    at: str = ""  # the file and line of the statement that it applies to
    metrics: dict[str, float] = field(default_factory=dict)
    price: Price | None = None
    rejection: Rejection | None = None  # why it is not offered
    error: str = ""  # why it is unsupported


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
    fix: TriedFix | None = None  # the first one that is offered
    no_fix: NoFixReason | None = None
    other_fixes: tuple[TriedFix, ...] = ()  # the rest of those tried, offered ones first
    price: Price | None = None  # of the unchanged program, lowered again as the fixes were
    unpriced: str = ""  # why the fixes could not be lowered
    untimed: str = ""  # why the fixes' programs could not be timed
    real_file_bytes: int | None = None  # of the program that the recording itself made
    stages: tuple[StageLoss, ...] = ()
    metrics: dict[str, float] = field(default_factory=dict)
    layer_samples: int | None = None  # how many samples are behind each layer's `output_sqnr`
    state_buffers: tuple[str, ...] = ()  # those that were carried from one sample to the next
    state_inputs: tuple[str, ...] = ()  # those that were given a result of the sample before
    were_rounded_before: bool = False  # the float weights lose nothing by being quantized
    has_new_weights: bool = False  # they changed after prepare_pt2e, other than by training

    @property
    def tried_fixes(self) -> tuple[TriedFix, ...]:
        return (self.fix, *self.other_fixes) if self.fix else self.other_fixes

    @property
    def offered_fixes(self) -> list[TriedFix]:
        return [each for each in self.tried_fixes if each.rejection is None]

    @property
    def summed_noise(self) -> float:
        """The sum of each layer's and stage's noise at the output, as a fraction of the signal."""
        parts = [e.output_sqnr for e in self.layers] + [e.output_sqnr for e in self.stages]
        return sum(10 ** (-sqnr / 10) for sqnr in parts if sqnr is not None)

    def share_of(self, part: LayerAccuracy | StageLoss) -> float | None:
        if part.output_sqnr is None:
            return None
        return 10 ** (-part.output_sqnr / 10) / self.summed_noise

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
    unexported: bool = False  # a model's modules were quantized, but it was never exported


def split_metric(metric: str) -> tuple[str, str]:
    """Return the file or module of one of the user's metrics, and the name of its function."""
    place, _, function = metric.rpartition(":")
    return place, function


def is_method(graph: GraphInfo) -> bool:
    """Return whether the graph is a model's method, and not a stage of torch.compile."""
    return graph.kind == "method" and not graph.role


def methods_of(trace: Trace) -> list[MethodAccuracy] | None:
    """Return the results for the methods in focus, worst first, or None if a re-run is needed."""
    stored = trace.results(Accuracy)
    if not stored and not _is_plainly_float(trace):
        return None
    known = [info for info in trace.graphs.values() if is_method(info)]
    methods = stored[-1].methods if stored else [MethodAccuracy(i.id, "float") for i in known]
    shown = {info.id for info in known if trace.in_focus(info)}
    return sorted((each for each in methods if each.graph in shown), key=lambda m: m.worst_sqnr)


def _is_plainly_float(trace: Trace) -> bool:
    """Return whether a trace alone establishes that nothing in it is quantized."""
    if not (trace.outcome and trace.outcome.status == "done"):
        return False
    if any(step.kind == "stage" and step.name == "quantize" for step in trace.steps):
        return False
    firsts = (history.first for history in trace.histories.values())
    return not any(_may_be_quantized(node) for graph in firsts for node in graph)


def _may_be_quantized(node: Node) -> bool:
    if node.is_call:
        return "quantize" in node.target or "fake_quant" in node.origin.module
    if node.binding is None or node.binding.role in ("input", "graph") or not node.val:
        return False
    # A weight has no checksum if it is of a tensor subclass, as torchao's quantized ones are.
    return node.binding.constant is None or node.val.dtype not in _UNQUANTIZED_DTYPES


def origins_of(trace: Trace, method: MethodAccuracy) -> Mapping[int | None, Origin]:
    """Map each layer's node id to its module and its line in the model."""
    graph = trace.histories[method.graph].first
    if method.step and 0 < method.step <= len(trace.steps):
        graph = trace.after(trace.step(method.step), method.graph)
    return defaultdict(Origin, {node.id: node.origin for node in graph})
