"""Recognizes the steps that change the results on purpose, and measures quantization's loss."""

from __future__ import annotations

import math
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

import torch

from passviz.capture.observer import LiveStep
from passviz.interpret.closeness import Tolerance, gap
from passviz.interpret.comparison import Mismatch, find_mismatch, results
from passviz.interpret.frozen import FrozenGraph
from passviz.interpret.kernels import training_flag
from passviz.interpret.replay import Replay
from passviz.interpret.semantics.base import NotComparable
from passviz.interpret.tensors import is_plain
from passviz.trace import Finding

_QUANTIZERS = ("torchao.", "torch.ao.")
_LARGE_LOSS_SQNR = 20.0  # in decibels: the noise is a tenth of the signal
_DEAD_NOISE = 0.5  # of a slice's own power
_LEAST_DEAD = 4  # values; fewer can round to zero by chance
_ADVICE = "`passviz accuracy` finds the layers that lose it, and tries a fix."


class Modes(NamedTuple):
    """How many of a graph's batch norms and dropouts are in each mode."""

    training: int
    evaluating: int


def modes(plan: FrozenGraph) -> Modes:
    flags = [training_flag(op) for op in plan.walk()]
    return Modes(flags.count(True), flags.count(False))


def switches_mode(step: LiveStep, before: Modes, plan: FrozenGraph) -> bool:
    """Return whether a step moves ops between training and evaluation mode.

    A step that removes ops in training mode counts only if it is a quantizer's, which folds batch
    norm at the end of quantization-aware training. In any other pass, that is a bug.
    """
    after = modes(plan)
    if plan.backend or after.training == before.training:
        return False
    module = getattr(step.subject, "__module__", None) or ""
    return sum(after) == sum(before) or step.stage == "quantize" or module.startswith(_QUANTIZERS)


def only_assigns_weights(step: LiveStep, before: FrozenGraph, after: FrozenGraph) -> bool:
    """Return whether the script, outside any pass, gave the same graph other weights."""
    if step.kind != "between" or step.stage:
        return False
    old, new = (
        [(op.id, op.target, repr(op.arguments(lambda each: each.id))) for op in plan.walk()]
        for plan in (before, after)
    )
    return old == new


def is_quantized(plan: FrozenGraph) -> bool:
    """Return whether a graph has quantize ops, in PT2E's form or in that of `torch.ao`."""
    return any(
        op.quantizes
        or op.dequantizes
        or op.function == "quantize_per_tensor"
        or ".quantized" in type(op.held).__module__
        for op in plan.walk()
        if op.kind.startswith("call_")
    )


def quantizes(step: LiveStep, before: FrozenGraph, after: FrozenGraph) -> bool:
    if before.backend or not is_quantized(after):
        return False
    if not is_quantized(before):
        return True
    # An observer is run as the identity, and observers may be converted in several steps.
    observers = [sum(op.kind == "call_module" for op in plan.walk()) for plan in (before, after)]
    return step.stage == "quantize" and observers[1] < observers[0]


def note_loss(
    step: LiveStep, floats: Replay, quantized: Replay, remarks: list[Finding]
) -> Mismatch | None:
    """Return the loss of a quantizing step, if it has any, and add a finding about it."""
    with suppress(NotComparable):
        if loss := find_mismatch(floats, quantized, Tolerance()):
            remarks.append(_loss_finding(floats, quantized, loss, step.id))
            return loss
    return None


def _loss_finding(floats: Replay, quantized: Replay, loss: Mismatch, step: int) -> Finding:
    """`loss` is that of the first result that differs, which need not be the worst."""
    after = results(quantized)
    for name, (_, was) in results(floats).items():
        now = after[name].value if name in after else None
        if not (is_plain(was) and is_plain(now) and was.is_floating_point()):
            continue
        found = gap(was, now, Tolerance())
        if found and found.sqnr < _LARGE_LOSS_SQNR:
            trouble = f"Quantization loses much of {name}: {found}."
        elif found and found.is_finite and (dead := _dead_slice(was, now)):
            whole = f"although the whole output keeps {found.sqnr:.1f} dB"
            trouble = f"Quantization wipes out {dead} of {name}, {whole}."
        else:
            continue
        message = f"{trouble}\nNo pass is at fault. {_ADVICE}"
        return Finding("numerics", "warning", message, step, symptom="large-loss")
    message = f"Quantization's own loss, which is no pass's fault: {loss.difference}."
    return Finding("numerics", "note", message, step)


def _dead_slice(was: torch.Tensor, now: torch.Tensor) -> str:
    """Return the largest slice along one axis whose noise is about as strong as its signal."""
    was, now = (values.double().nan_to_num(0.0, 0.0, 0.0) for values in (was, now))
    best, most = "", _LEAST_DEAD - 1
    for axis, length in enumerate(was.shape):
        signal, noise = (t.movedim(axis, 0).reshape(length, -1) for t in (was, now - was))
        # A slice that is zero but for a value or two, as after relu, has nothing to lose.
        dead = (signal != 0).double().mean(1) > 0.5
        dead &= noise.square().sum(1) >= _DEAD_NOISE * signal.square().sum(1)
        start = 0
        for is_dead, run in groupby(dead.tolist()):
            end = start + len(list(run))
            size = (end - start) * math.prod(signal.shape[1:])
            if is_dead and size > most:
                best, most = f"[{':, ' * axis}{start}:{end}]", size
            start = end
    return best
