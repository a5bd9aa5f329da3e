"""Small pieces of the messages that the live checks write."""

from __future__ import annotations

import re
from collections.abc import Iterable

import torch

from passviz.capture.observer import LiveStep

_LONGEST_ERROR = 300
_PRINTED_TENSOR = re.compile(r"\b(tensor|array)\(\s*[-\d\[ni].*")


def tensor_text(dtype: torch.dtype, shape: Iterable[object]) -> str:
    sizes = ",".join("?" if size is None else str(size) for size in shape)
    return f"{str(dtype).removeprefix('torch.')}[{sizes}]"


def value_text(value: object) -> str:
    """Return a tensor's dtype and shape, or any other value's repr."""
    return tensor_text(value.dtype, value.shape) if isinstance(value, torch.Tensor) else repr(value)


def error_text(error: BaseException) -> str:
    """Return an error's first line, cut at the first printed tensor, which may be a weight."""
    message = str(error).strip().partition("\n")[0]
    message = _PRINTED_TENSOR.sub(r"\1(...)", message)[:_LONGEST_ERROR]
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def step_text(step: LiveStep) -> str:
    return step.name if step.kind == "pass" else f'The step "{step.name}"'
