"""The values that graphs are run on: a user's file, the model's examples, or seeded ones."""

from __future__ import annotations

import pickle
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch.utils import _pytree as pytree

from passviz.errors import InputError
from passviz.interpret.frozen import FrozenGraph, Op, freeze_program
from passviz.interpret.replay import OpFailed, replay
from passviz.interpret.semantics.base import NotComparable
from passviz.interpret.sizes import concrete, size_range, trial_sizes
from passviz.interpret.text import error_text, tensor_text

_HOW = "Save them with torch.save((x, y), FILE), in the order that the model takes them."


def model_inputs(program: Any, path: str | None) -> list[Any]:
    """Flat, in the order of the graph's placeholders."""
    plan = freeze_program(program)
    if path is not None:
        inputs = _flattened(load_tensors(path, _HOW), program, plan)
        _check_fit(inputs, plan, program, path)
        _check_runs(inputs, plan, path)
    elif program.example_inputs is not None:
        inputs = _flattened(program.example_inputs, program, plan)
    else:
        inputs = inputs_for(plan, {})
    # Calibration runs the model on its examples, and it may write to them.
    return [v.detach().clone() if isinstance(v, torch.Tensor) else v for v in inputs]


def file_inputs(path: str, plan: FrozenGraph) -> list[Any]:
    """For a graph that belongs to no exported program."""
    inputs = _flattened(load_tensors(path, _HOW), None, plan)
    _check_fit(inputs, plan, None, path)
    _check_runs(inputs, plan, path)
    return inputs


def inputs_for(plan: FrozenGraph, known: Mapping[str, Any]) -> list[Any]:
    """Values by placeholder name where they all fit, else seeded random ones."""
    if (given := named_inputs(plan, known)) is not None:
        return given
    sizes = trial_sizes(plan)[0]
    generator = torch.Generator().manual_seed(0)
    return [_drawn(op.meta.get("val"), sizes, generator) for op in plan.inputs]


def named_inputs(plan: FrozenGraph, known: Mapping[str, Any]) -> list[Any] | None:
    """Values by placeholder name, if they all fit."""
    given = [known.get(op.name) for op in plan.inputs]
    fitting = all(v is not None and fits(v, op) for v, op in zip(given, plan.inputs, strict=True))
    return given if fitting else None


def is_in_range(value: Any, placeholder: Op) -> bool:
    """Whether each dynamic size of a value that `fits` lies in the range that is left of it."""
    val = placeholder.meta.get("val")
    is_tensor = isinstance(val, torch.Tensor)
    pairs = zip(val.shape, value.shape, strict=True) if is_tensor else [(val, value)]  # type: ignore[union-attr]
    ranges = ((size_range(size), n) for size, n in pairs if isinstance(size, torch.SymInt))
    return all(low <= n <= high or (n == 1 and low == 2 < high) for (low, high), n in ranges)


def fits(value: Any, placeholder: Op) -> bool:
    val = placeholder.meta.get("val")
    if not isinstance(val, torch.Tensor):
        return val is None or not isinstance(value, torch.Tensor)
    if not isinstance(value, torch.Tensor) or (val.dtype, val.dim()) != (value.dtype, value.dim()):
        return False
    return all(concrete(a, {}) in (None, b) for a, b in zip(val.shape, value.shape, strict=True))


def _drawn(val: Any, sizes: Any, generator: torch.Generator) -> Any:
    if not isinstance(val, torch.Tensor):
        return concrete(val, sizes)
    shape = [2 if size is None else size for size in (concrete(s, sizes) for s in val.shape)]
    if val.is_floating_point() or val.is_complex():
        return torch.randn(shape, generator=generator).to(val.dtype)
    # Bytes are quantized data. Wider integers may be indices, so they stay small.
    is_byte = val.dtype in (torch.int8, torch.uint8)
    return torch.randint(256 if is_byte else 2, shape, generator=generator).to(val.dtype)


def load_tensors(path: str, how: str) -> Any:
    """What `torch.save` wrote, without running code. `how` tells the user how to save it."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except pickle.UnpicklingError as error:
        raise InputError(f"{path} does not hold plain tensors and numbers. {how}") from error
    except Exception as error:
        raise InputError(f"Cannot load {path} ({error_text(error)}). {how}") from error


def _flattened(saved: Any, program: Any, plan: FrozenGraph) -> list[Any]:
    """From a tensor, a sequence, a dict by name, or (args, kwargs)."""
    is_pair = isinstance(saved, tuple | list) and len(saved) == 2
    if is_pair and isinstance(saved[0], tuple | list) and isinstance(saved[1], dict):
        keywords = program.call_spec.in_spec.child(1).context if program else list(saved[1])
        if set(keywords) == saved[1].keys():
            saved = (saved[0], [saved[1][name] for name in keywords])
    names = [op.name for op in plan.inputs]
    if isinstance(saved, dict) and saved.keys() == set(names):
        return [saved[name] for name in names]
    if isinstance(saved, dict) and len(names) > 1:
        raise InputError(
            f"The inputs are named {', '.join(map(str, saved))}, but the model's are "
            f"{', '.join(names)}. Use those names, or a tuple."
        )
    return pytree.tree_leaves(saved)


def _check_fit(inputs: Sequence[Any], plan: FrozenGraph, program: Any, path: str) -> None:
    if len(inputs) != len(plan.inputs):
        names = ", ".join(op.name for op in plan.inputs)
        raise InputError(
            f"{path} holds {len(inputs)} inputs, but the model takes ({names}). {_HOW}"
        )
    for value, op in zip(inputs, plan.inputs, strict=True):
        if not fits(value, op):
            raise InputError(
                f"In {path}, {op.name} is {_text(value)}, but the model takes "
                f"{_text(op.meta.get('val'))}. Save inputs of that dtype and shape."
            )
    if program is None:
        return
    # Dynamic sizes have ranges and ties, and plain numbers are baked into the graph.
    from torch._export.utils import _check_input_constraints_for_graph

    nodes = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
    paths = [((pytree.SequenceKey(0), pytree.SequenceKey(i)), v) for i, v in enumerate(inputs)]
    try:
        _check_input_constraints_for_graph(
            [nodes[op.name] for op in plan.inputs], paths, program.range_constraints
        )
    except RuntimeError as error:
        reason = str(error).partition(". If you meant")[0]
        raise InputError(
            f"The model was not exported for the inputs in {path}: {reason}."
        ) from error


def _check_runs(inputs: Sequence[Any], plan: FrozenGraph, path: str) -> None:
    try:
        with suppress(NotComparable):
            replay(plan, inputs)
    except OpFailed as stuck:
        raise InputError(
            f"The model itself fails on the inputs in {path}: {stuck}. Save inputs that it takes."
        ) from stuck


def _text(value: Any) -> str:
    return tensor_text(value.dtype, value.shape) if isinstance(value, torch.Tensor) else repr(value)
