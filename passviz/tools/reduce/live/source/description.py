"""Writes a model as source, and runs it once to learn how its results must be compared."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from msgspec.structs import replace
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from passviz.backends.backend import is_quantized
from passviz.diagnostics import log
from passviz.interpret.closeness import RTOL
from passviz.tools.reduce.jobs import ModelCode, ModelDescription
from passviz.tools.reduce.live.compiled.models import RunFunction
from passviz.tools.reduce.live.source.literals import NotExpressible, exact_tensor, random_tensor
from passviz.tools.reduce.live.source.model import ModelSource


def describe_model(
    model: Any, inputs: Sequence[Any], class_name: str, run: RunFunction | None
) -> ModelDescription:
    """`model` is an exported program or a plain module. `run` is set if it is to be compiled."""
    is_exported = isinstance(model, ExportedProgram)
    description = ModelDescription(is_quantized=is_exported and is_quantized(model))
    try:
        description = _with_behaviour(description, model, inputs, run)
    except Exception:  # such as a custom op that has no eager kernel
        log.exception("the reduced model does not run in eager mode")
    code: list[ModelCode] = []
    problem = ""
    for write_tensor in (random_tensor, exact_tensor):
        source = ModelSource(class_name, write_tensor)
        of_plain = source.of_compiled if run else source.of_module
        try:
            code.append((source.of_program if is_exported else of_plain)(model, inputs))
        except NotExpressible as error:
            problem = f"The model contains {error}. Use -o to get it as a .pt2."
    return replace(description, code=tuple(code), problem=problem)


def _with_behaviour(
    description: ModelDescription, model: Any, inputs: Sequence[Any], run: RunFunction | None
) -> ModelDescription:
    args, kwargs = inputs, {}
    if isinstance(model, ExportedProgram):
        args, kwargs = pytree.tree_unflatten(list(inputs), model.call_spec.in_spec)
        model = model.module()
    module, args, kwargs = copy.deepcopy((model, args, kwargs))
    state = [*_tensors((args, kwargs)), *module.buffers()]
    before, generator = [each.clone() for each in state], torch.get_rng_state()
    result = run(module, args, False) if run else module(*args, **kwargs)
    outputs = [each.detach() for each in _tensors(result)]
    floats = [each for each in outputs if each.is_floating_point() and each.numel()]
    magnitudes = (float(each.double().nan_to_num(0, 0, 0).abs().max()) for each in floats)
    returns_tensor = isinstance(result, torch.Tensor)
    has_flat_outputs = returns_tensor or (isinstance(result, list | tuple) and _is_flat(result))
    return replace(
        description,
        outputs=len(pytree.tree_leaves(result)),
        returns_tensor=returns_tensor,
        is_flat=not kwargs and _is_flat(args) and has_flat_outputs,
        mutates=not all(map(torch.equal, state, before)),
        is_random=not torch.equal(generator, torch.get_rng_state()),
        requires_grad=any(each.requires_grad for each in _tensors(result)),
        has_nan=any(bool(each.isnan().any()) for each in floats),
        rtol=max((RTOL.get(each.dtype, 0.1) for each in floats), default=0.0),
        scale=max(magnitudes, default=0.0) or 1.0,
    )


def _tensors(tree: Any) -> Iterator[torch.Tensor]:
    return (each for each in pytree.tree_leaves(tree) if isinstance(each, torch.Tensor))


def _is_flat(values: Sequence[Any]) -> bool:
    return all(map(pytree.tree_is_leaf, values))
