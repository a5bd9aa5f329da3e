"""Describes values for the shape check, as tensor types, numbers, tuples of those, or Unknown."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from passviz.capture.snapshots.values import SYMBOLIC
from passviz.interpret.sizes import Sizes, concrete
from passviz.interpret.text import tensor_text


@dataclass(frozen=True)
class TensorType:
    """A tensor's dtype and concrete shape."""

    dtype: torch.dtype
    shape: tuple[int | None, ...]  # None where a size depends on data

    def __str__(self) -> str:
        return tensor_text(self.dtype, self.shape)


class Unknown:
    """A value that only running the model would tell."""


def described(value: Any, sizes: Sizes) -> Any:
    if isinstance(value, torch.Tensor):
        return TensorType(value.dtype, tuple(concrete(size, sizes) for size in value.shape))
    if isinstance(value, list | tuple):
        return tuple(described(item, sizes) for item in value)
    if isinstance(value, SYMBOLIC):
        number = concrete(value, sizes)
        return Unknown if number is None else number
    return value if value is None or isinstance(value, int | float) else Unknown


def is_known(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(is_known, value))
    return None not in value.shape if isinstance(value, TensorType) else value is not Unknown


def has_tensor(value: Any) -> bool:
    return (
        any(map(has_tensor, value)) if isinstance(value, tuple) else isinstance(value, TensorType)
    )


def differ(stated: Any, real: Any) -> bool:
    if not (has_tensor(stated) and has_tensor(real)):
        return False
    if isinstance(stated, tuple) and isinstance(real, tuple):
        return len(stated) != len(real) or any(map(differ, stated, real))
    if not (isinstance(stated, TensorType) and isinstance(real, TensorType)):
        return True
    if stated.dtype != real.dtype or len(stated.shape) != len(real.shape):
        return True
    return any(a != b and None not in (a, b) for a, b in zip(stated.shape, real.shape, strict=True))


def changed_outputs(before: list[Any], after: list[Any]) -> str | None:
    """Return how the graph's results differ in dtype or shape, if they do."""
    if len(before) != len(after):
        return None
    for index, (was, now) in enumerate(zip(before, after, strict=True)):
        if differ(was, now):
            return f"output {index} was {type_text(was)} and is now {type_text(now)}"
    return None


def type_text(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(type_text, value))})"
    return "?" if value is Unknown else str(value)
