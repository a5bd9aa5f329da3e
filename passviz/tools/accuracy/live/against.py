"""Loads the float model that --against names, and matches it with the quantized methods."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import torch

from passviz.errors import InputError
from passviz.interpret.frozen import FrozenGraph
from passviz.interpret.text import tensor_text
from passviz.tools.accuracy.live.copying import frozen
from passviz.tools.accuracy.live.evidence import is_quantized
from passviz.tools.accuracy.live.versions import QuantizedMethod
from passviz.worker.model import load_file


def with_references(
    methods: Mapping[int, QuantizedMethod], names: Mapping[int, str], path: str
) -> dict[int, QuantizedMethod]:
    """Return the methods, with the file's model for each that it fits. At least one must."""
    programs, found, mismatches = load_file(path), dict(methods), []
    only = next(iter(programs.values())) if len(programs) == 1 else None
    for number, method in methods.items():
        program = programs.get(names[number], only)
        plan = frozen(program.module(check_guards=False)) if program else None
        if mismatch := _why_no_reference(plan, method.plan):
            mismatches.append(f"{path} cannot be the float model of {names[number]}: {mismatch}.")
        else:
            found[number] = replace(method, against=plan)
    if mismatches and len(mismatches) == len(methods):
        raise InputError(f"{mismatches[0]} Save the model from just before it is quantized.")
    return found


def _why_no_reference(theirs: FrozenGraph | None, ours: FrozenGraph) -> str:
    if theirs is None:
        return "it has no method of that name"
    if is_quantized(theirs):
        return "it is also quantized"
    if len(ours.inputs) != len(theirs.inputs) or len(ours.outputs) != len(theirs.outputs):
        return "it has a different number of inputs or outputs"
    ends = zip((*ours.inputs, *ours.outputs), (*theirs.inputs, *theirs.outputs), strict=True)
    for mine, other in ends:
        a, b = (getattr(op, "meta", {}).get("val") for op in (mine, other))
        if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor) and not _alike(a, b):
            has, wanted = tensor_text(b.dtype, b.shape), tensor_text(a.dtype, a.shape)
            return f"it has {has} where the quantized model has {wanted}"
    return ""


def _alike(a: torch.Tensor, b: torch.Tensor) -> bool:
    sizes = [
        pair for pair in zip(a.shape, b.shape, strict=False) if all(type(n) is int for n in pair)
    ]
    return (a.dtype, a.ndim) == (b.dtype, b.ndim) and all(m == n for m, n in sizes)
