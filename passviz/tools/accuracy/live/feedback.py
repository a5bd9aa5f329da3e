"""Finds the inputs that hold state, such as a recurrent layer's hidden state in a streaming model.

Nothing in a graph says that an output is to be the next call's input, but the samples show it.
Such an input is replaced by a marker, so that each version of the model gets its own result back,
and its errors build up as they will in use.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from passviz.interpret.replay import Replay
from passviz.interpret.samples_file import Sample
from passviz.tools.accuracy.live.noise import Noise

_SAME = 70.0  # decibels; this allows for float rounding, and not for quantization
_PATIENCE = 4  # samples, since a script may make a few calls before its sequence begins


@dataclass(frozen=True)
class FedBack:
    """A marker in a sample, which says that this input is a result of the previous call."""

    index: int  # in the values of `handed_back`


def handed_back(run: Replay) -> list[Any]:
    """Return what a caller has after a run: the outputs, and then the inputs."""
    holders = map(run.plan.holders.__getitem__, run.plan.inputs)
    return [*run.returned, *(run.written.get(key, run.starts[key]) for key in holders)]


def filled(sample: Sample, before: Sequence[Any]) -> Sample:
    """Replace a sample's markers by what the call before has handed back."""
    return [before[each.index] if isinstance(each, FedBack) else each for each in sample]


def may_continue(run: Replay, sample: Sample) -> bool:
    """Return whether any input of a sample has the type and shape of a result of a run."""
    return any(_are_alike(a, b) for _, a in _results(run) for b in sample)


def marked(samples: Sequence[Sample], runs: Iterator[Replay]) -> Sequence[Sample]:
    """Return the samples with markers, or as they are if none of the first continues another.

    `runs` has a run for each sample. A later sample that starts afresh keeps its own state.
    """
    found = [samples[0]]
    for before, sample, run in zip(samples, samples[1:], runs, strict=False):
        found.append([_marker(run, index, before, sample) or v for index, v in enumerate(sample)])
        if len(found) == _PATIENCE and not fed_back(found):
            return samples
    return found


def fed_back(samples: Sequence[Sample]) -> list[int]:
    """Return the positions of the inputs that have a marker in any sample."""
    return sorted({i for each in samples for i, v in enumerate(each) if isinstance(v, FedBack)})


def _marker(run: Replay, index: int, before: Sample, sample: Sample) -> FedBack | None:
    value, results = sample[index], dict(_results(run))
    if _are_alike(value, before[index]) and torch.equal(value, before[index]):
        # Samples that share one cache were saved together, so the file has it in only one state.
        own = len(run.returned) + index
        is_shared = value.data_ptr() == before[index].data_ptr()
        return FedBack(own) if is_shared and own in results else None
    alike = {
        i: Noise.of(value, each).sqnr for i, each in results.items() if _are_alike(value, each)
    }
    # A result of zeros, like a fresh state, is no evidence.
    if max(alike.values(), default=0) < _SAME or not value.any():
        return None
    return FedBack(max(alike, key=alike.__getitem__))


def _results(run: Replay) -> Iterator[tuple[int, Any]]:
    """Yield the outputs and the inputs that the run wrote to, with their indices."""
    yield from enumerate(run.returned)
    for index, op in enumerate(run.plan.inputs, len(run.returned)):
        if (key := run.plan.holders[op]) in run.written:
            yield index, run.written[key]


def _are_alike(a: Any, b: Any) -> bool:
    """Return whether both are float tensors of one dtype and shape. Tokens are never fed back,
    since one other choice would leave two sequences with nothing to compare."""
    are_floats = all(torch.is_tensor(each) and each.is_floating_point() for each in (a, b))
    return are_floats and (a.dtype, a.shape) == (b.dtype, b.shape)
