"""The metrics of --metric. Each compares one call's results with those of the float model."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from passviz.errors import InputError
from passviz.interpret.tensors import cloned
from passviz.tools.accuracy.live.runs import Result
from passviz.tools.accuracy.result import split_metric
from passviz.worker.user_code import describe_failure, import_user_code

# It returns one or more values. A metric's figure is the mean of these over all the samples.
Metric = Callable[[Result, Result], Tensor]


def _cosine(expected: Tensor, actual: Tensor) -> Tensor:
    same = (expected == actual).all(-1)  # this includes two vectors of zeros
    return torch.cosine_similarity(expected, actual, -1).masked_fill(same, 1)


def _top1(expected: Tensor, actual: Tensor) -> Tensor:
    return (expected.argmax(-1) == actual.argmax(-1)).double()


def _kl(expected: Tensor, actual: Tensor) -> Tensor:
    """Return the divergence in nats. Outputs are logits, unless they are probabilities already."""
    ones = torch.ones(expected.shape[:-1], dtype=expected.dtype)
    if (expected >= 0).all() and torch.allclose(expected.sum(-1), ones, atol=1e-3):
        # Rounding makes small probabilities zero, which would make the divergence infinite.
        expected, actual = expected.log(), actual.clamp(min=1e-9).log()
    p, q = expected.log_softmax(-1), actual.log_softmax(-1)
    return (p.exp() * (p - q)).where(p > -math.inf, 0).sum(-1)


_BUILT_IN = {"cosine": _cosine, "top1": _top1, "kl": _kl}


def load_metrics(names: Sequence[str], directory: str | None) -> dict[str, Metric]:
    """Return each metric by the name that the output shows. Raises InputError."""
    metrics: dict[str, Metric] = {}
    for name in names:
        if name in _BUILT_IN:
            metrics[name] = partial(_along_classes, _BUILT_IN[name])
        else:
            place, function = split_metric(name)
            metrics[function] = partial(_users, function, _function(place, function, directory))
    return metrics


def _along_classes(compare: Any, expected: Result, actual: Result) -> Tensor:
    """Compare the first float output along its last dimension, or along an image's channels."""
    pair = [torch.atleast_1d(each.floats[0]).double() for each in (expected, actual)]
    if pair[0].shape != pair[1].shape or not pair[0].numel():
        return torch.empty(0)
    return compare(*(each.movedim(1, -1) if each.ndim > 3 else each for each in pair))


def _function(place: str, name: str, directory: str | None) -> Any:
    # Importing the script that has just run would run it again.
    script = sys.modules["__main__"]
    is_script = Path(getattr(script, "__file__", "")).resolve() == Path(place).resolve()
    function = getattr(script if is_script else import_user_code(place, directory), name, None)
    if not callable(function):
        raise InputError(f"{place} has no function {name}, which --metric names.")
    return function


def _users(name: str, function: Any, expected: Result, actual: Result) -> Tensor:
    given = (cloned(tuple(each.returned)) for each in (expected, actual))
    try:
        value = function(*(each[0] if len(each) == 1 else each for each in given))
    except Exception as error:
        raise InputError(
            f"The metric {name} failed{describe_failure(error)}. It is called as "
            f"{name}(float_output, quantized_output), with tuples if there are several outputs."
        ) from error
    try:
        return torch.as_tensor(value, dtype=torch.float64)
    except (TypeError, ValueError, RuntimeError):
        kind = type(value).__name__
        raise InputError(f"The metric {name} returned a {kind}. Return a number.") from None
