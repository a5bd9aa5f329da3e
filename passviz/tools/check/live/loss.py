"""What quantization itself costs the outputs, and whether that is too much to pass over."""

from __future__ import annotations

import math
from itertools import groupby

import torch

from passviz.interpret.closeness import Difference, Tolerance, gap
from passviz.interpret.replay import Replay
from passviz.trace import Finding

_LARGE_LOSS_SQNR = 20.0  # in decibels: the noise is a tenth of the signal
_DEAD_NOISE = 0.5  # of a slice's own power
_LEAST_DEAD = 4  # values; fewer can round to zero by chance
_ADVICE = "`passviz accuracy` finds the layers that lose it, and tries a fix."


def loss_finding(floats: Replay, quantized: Replay, loss: Difference, step: int) -> Finding:
    """`loss` is that of the first result that differs, which need not be the worst."""
    count = min(len(run.outputs) - len(run.plan.updates or ()) for run in (floats, quantized))
    pairs = zip(floats.outputs[::-1][:count], quantized.outputs[::-1], strict=False)
    for index, (was, now) in enumerate(reversed(list(pairs))):
        if not (isinstance(was, torch.Tensor) and was.is_floating_point()):
            continue
        found = gap(was, now, Tolerance())
        if found and found.sqnr < _LARGE_LOSS_SQNR:
            trouble = f"Quantization loses much of output {index}: {found}."
        elif found and (dead := _dead_slice(was, now)):
            whole = f"though the whole keeps {found.sqnr:.1f} dB"
            trouble = f"Quantization wipes out {dead} of output {index}, {whole}."
        else:
            continue
        message = f"{trouble}\nNo pass is at fault. {_ADVICE}"
        return Finding("numerics", "warning", message, step, symptom="large-loss")
    message = f"Quantization's own loss, which is no pass's fault: {loss}."
    return Finding("numerics", "note", message, step)


def _dead_slice(was: torch.Tensor, now: torch.Tensor) -> str:
    """The largest run along one axis in which the noise is about as strong as the signal."""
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
