"""Derives more accurate configs from one of torchao's, and writes them as code."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from enum import Enum
from typing import Any

import torch
from torchao import quantization
from torchao.quantization import (
    Int8DynamicActivationIntxWeightConfig,
    IntxWeightOnlyConfig,
    PerAxis,
    PerGroup,
    PerRow,
    PerTensor,
)

from passviz.tools.accuracy.result import FixKind

_SUB_BYTE = tuple(getattr(torch, f"int{bits}") for bits in range(1, 8))
_ALWAYS_SHOWN = (torch.dtype, PerAxis, PerGroup)
_USUAL_GROUP, _SMALLEST_GROUP = 32, 16

EIGHT_BIT_WEIGHTS = IntxWeightOnlyConfig(weight_dtype=torch.int8, granularity=PerAxis(0))


def smaller_group(size: int) -> int | None:
    return (
        _USUAL_GROUP if size > _USUAL_GROUP else _SMALLEST_GROUP if size > _SMALLEST_GROUP else None
    )


def better_configs(config: Any) -> Iterator[tuple[FixKind, Any]]:
    """Yield the configs that differ in one respect. Their fields go by many names, so the rules go
    by the fields' values."""
    fields = {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
    narrow = [name for name, value in fields.items() if any(value is each for each in _SUB_BYTE)]
    groups = [name for name, value in fields.items() if isinstance(value, PerGroup)]
    changes: list[tuple[FixKind, dict[str, Any]]] = []
    if narrow:
        # Kernels for 8 bits take one scale for each channel, and no groups.
        changes += [
            ("8-bit", dict.fromkeys(narrow, torch.int8) | dict.fromkeys(groups, PerAxis(0)))
        ]
    for name, value in fields.items():
        if isinstance(value, PerGroup) and (size := smaller_group(value.group_size)):
            changes += [("smaller-groups", {name: PerGroup(size)})]
        elif name == "group_size" and value and (size := smaller_group(value)):
            changes += [("smaller-groups", {name: size})]
        elif isinstance(value, PerAxis):
            changes += [("smaller-groups", {name: PerGroup(_USUAL_GROUP)})]
        elif isinstance(value, PerTensor):
            changes += [("per-channel", {name: PerRow()})]
    for kind, change in changes:
        yield kind, dataclasses.replace(config, **change)
    if isinstance(config, Int8DynamicActivationIntxWeightConfig):
        yield (
            "float-activations",
            IntxWeightOnlyConfig(
                config.weight_dtype,
                config.weight_granularity,
                config.weight_mapping_type,
                intx_choose_qparams_algorithm=config.intx_choose_qparams_algorithm,
            ),
        )


class ConfigCode:
    """The source of a config, and the imports that it needs."""

    def __init__(self, config: Any, *also: Any) -> None:
        self._names: dict[str, set[str]] = {}
        self.expression = self._source(config, "\n    ")
        for each in also:
            self._name(each)

    @property
    def imports(self) -> list[str]:
        return [
            f"from {module} import {', '.join(sorted(names))}"
            for module, names in sorted(self._names.items())
        ]

    def _name(self, thing: Any) -> str:
        is_public = getattr(quantization, thing.__name__, None) is thing
        module = quantization.__name__ if is_public else thing.__module__
        self._names.setdefault(module, set()).add(thing.__name__)
        return str(thing.__name__)

    def _source(self, value: Any, gap: str = "") -> str:
        if isinstance(value, Enum):
            return f"{self._name(type(value))}.{value.name}"
        if isinstance(value, PerGroup | PerAxis):
            return f"{self._name(type(value))}({dataclasses.astuple(value)[0]})"
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self._source, value))}]"
        if not dataclasses.is_dataclass(value):
            return repr(value)
        own = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
        # These are written even if they are the defaults, because a reader looks for them.
        given = [(f.name, v) for f, v in own if v != f.default or isinstance(v, _ALWAYS_SHOWN)]
        arguments = "".join(f"{gap}{name}={self._source(each)}," for name, each in given)
        return f"{self._name(type(value))}({arguments}{gap[:1] if given else ''})"
