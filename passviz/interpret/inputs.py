"""Finds the values that graphs are run on: a user's file, the model's examples, or random ones."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from torch.utils import _pytree as pytree

from passviz.errors import InputError
from passviz.interpret import samples_file
from passviz.interpret.frozen import FrozenGraph, Op, freeze_program
from passviz.interpret.replay import OpFailed, replay
from passviz.interpret.samples_file import Sample, SamplesFile
from passviz.interpret.semantics.base import NotComparable
from passviz.interpret.sizes import concrete, size_range, trial_sizes


def model_inputs(program: Any, path: str | None) -> Sample:
    """Return one call's inputs, in the order of the placeholders. Of a file, it is the first."""
    plan = freeze_program(program)
    if path is not None:
        return file_samples(path, "forward", plan, program)[0]
    if program.example_inputs is None:
        return inputs_for(plan, {})
    args, kwargs = program.example_inputs
    ordered = [kwargs[name] for name in program.call_spec.in_spec.child(1).context]
    return _copied(pytree.tree_leaves((args, ordered)))


def file_samples(path: str, method: str, plan: FrozenGraph, program: Any) -> list[Sample]:
    """Return the samples in a user's file. Raises InputError unless the graph takes them.

    `program` is None for a graph that belongs to no exported program.
    """
    file, wanted = SamplesFile(path), {op.name: op.meta.get("val") for op in plan.inputs}
    samples = file.samples_for(method, program) if program else file.samples(method, wanted)
    try:
        with suppress(NotComparable):
            replay(plan, samples[0])
    except OpFailed as failure:
        raise InputError(
            f"The model itself fails on the inputs in {path}: {failure}. Save inputs that it takes."
        ) from failure
    return [_copied(sample) for sample in samples]


def inputs_for(plan: FrozenGraph, known: Mapping[str, Any]) -> list[Any]:
    """Return the known values, by placeholder name, if they all fit, and else random ones."""
    if (given := named_inputs(plan, known)) is not None:
        return given
    sizes = trial_sizes(plan)[0]
    generator = torch.Generator().manual_seed(0)
    return [_random_value(op.meta.get("val"), sizes, generator) for op in plan.inputs]


def named_inputs(plan: FrozenGraph, known: Mapping[str, Any]) -> list[Any] | None:
    """Return the known values, by placeholder name, if they all fit."""
    given = [known.get(op.name) for op in plan.inputs]
    fitting = all(v is not None and fits(v, op) for v, op in zip(given, plan.inputs, strict=True))
    return given if fitting else None


def is_in_range(value: Any, placeholder: Op) -> bool:
    """Return whether each dynamic size of a value that `fits` is still in its allowed range."""
    val = placeholder.meta.get("val")
    is_tensor = isinstance(val, torch.Tensor)
    pairs = zip(val.shape, value.shape, strict=True) if is_tensor else [(val, value)]  # type: ignore[union-attr]
    ranges = ((size_range(size), n) for size, n in pairs if isinstance(size, torch.SymInt))
    return all(low <= n <= high or (n == 1 and low == 2 < high) for (low, high), n in ranges)


def fits(value: Any, placeholder: Op) -> bool:
    return samples_file.fits(value, placeholder.meta.get("val"))


def _copied(inputs: Sample) -> Sample:
    """Copy inputs, since calibration runs the model on its examples and it may write to them."""
    return [v.detach().clone() if isinstance(v, torch.Tensor) else v for v in inputs]


def _random_value(val: Any, sizes: Any, generator: torch.Generator) -> Any:
    if not isinstance(val, torch.Tensor):
        return concrete(val, sizes)
    shape = [2 if size is None else size for size in (concrete(s, sizes) for s in val.shape)]
    if val.is_floating_point() or val.is_complex():
        return torch.randn(shape, generator=generator).to(val.dtype)
    # Bytes are quantized data. Wider integers may be indices, so they stay small.
    is_byte = val.dtype in (torch.int8, torch.uint8)
    return torch.randint(256 if is_byte else 2, shape, generator=generator).to(val.dtype)
