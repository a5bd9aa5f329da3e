"""Caches two slow parts of quantization that give the same result in every trial.

XNNPACK's quantizer exports a dozen patterns each time, and `convert_pt2e` exports many more if a
batch norm remains. A histogram observer's range search depends only on its histogram, which is the
same in every trial because calibration runs in float.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from types import BuiltinFunctionType, FunctionType
from typing import Any

import torch
from torch import fx
from torchao.quantization.pt2e.export_utils import WrapperModule
from torchao.quantization.pt2e.observer import HistogramObserver
from torchao.quantization.pt2e.utils import _get_aten_graph_module_for_pattern

from passviz.capture.patches import Patches

_patterns: dict[Hashable, fx.GraphModule] = {}


@contextmanager
def cached_quantization() -> Iterator[None]:
    patches = Patches()
    patches.intercept(HistogramObserver._non_linear_param_search, partial(_cached_range, {}))
    patches.intercept(_get_aten_graph_module_for_pattern, _cached_pattern)
    try:
        yield
    finally:
        patches.remove()


def _cached_range(known: dict[Any, Any], search: Any, observer: Any) -> Any:
    seen = torch.cat([observer.histogram, observer.min_val[None], observer.max_val[None]])
    key = type(observer), observer.dst_nbins, seen.numpy().tobytes()
    if key not in known:
        known[key] = search(observer)
    return known[key]


def _cached_pattern(export: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        key = _key_of((args, tuple(kwargs.items())))
    except (TypeError, ValueError, RecursionError):
        return export(*args, **kwargs)
    if key not in _patterns:
        _patterns[key] = export(*args, **kwargs)
    return deepcopy(_patterns[key])  # matchers mutate the pattern


def _key_of(value: Any) -> Hashable:
    """Return a cache key. A pattern is a new closure each time, so use its code and its cells."""
    if isinstance(value, tuple):
        return tuple(map(_key_of, value))
    if isinstance(value, WrapperModule):
        return _key_of(value.fn)
    if isinstance(value, FunctionType):
        held = tuple(cell.cell_contents for cell in value.__closure__ or ())
        return value.__code__, _key_of(held)
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape
    if value is None or isinstance(value, int | float | str | torch.dtype | BuiltinFunctionType):
        return value
    raise TypeError(type(value))
