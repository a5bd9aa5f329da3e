"""Small pieces of the messages that the live checks write."""

from __future__ import annotations

from collections.abc import Iterable

import torch

from passviz.capture.observer import LiveStep

_LONGEST_ERROR = 300


def tensor_text(dtype: torch.dtype, shape: Iterable[object]) -> str:
    sizes = ",".join("?" if size is None else str(size) for size in shape)
    return f"{str(dtype).removeprefix('torch.')}[{sizes}]"


def error_text(error: BaseException) -> str:
    message = str(error).strip().partition("\n")[0][:_LONGEST_ERROR]
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def step_text(step: LiveStep) -> str:
    return step.name if step.kind == "pass" else f"The step between passes ({step.name})"
