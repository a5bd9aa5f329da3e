"""Reads a file of sample inputs, as --calibration names one, and finds those that fit a method."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from passviz.backends.dynamic import input_values
from passviz.errors import InputError
from passviz.interpret.inputs import load_tensors
from passviz.interpret.text import tensor_text

Sample = list[Any]  # one call's inputs, flat, in the order of the placeholders

_HOW = "Save a list with one tuple of inputs for each call: torch.save([(x1,), (x2,)], FILE)."


class SamplesFile:
    """A list of samples, one sample, or tensors that stack samples along their first dimension.

    A sample is a tensor, a tuple, a dict by input name, or (args, kwargs). For several methods,
    the file may hold a dict of any of these by method name.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self._saved = load_tensors(path, _HOW)

    def samples(self, method: str, inputs: Mapping[str, Any]) -> list[Sample]:
        """`inputs` has each placeholder's meta["val"] by name. Raises InputError on a misfit."""
        saved = self._saved
        if isinstance(saved, dict) and method in saved:
            saved = saved[method]
        errors = []
        for reading in _readings(saved):
            try:
                samples = [
                    sample
                    for number, each in enumerate(reading, 1)
                    for sample in self._fitted(each, inputs, number)
                ]
            except InputError as error:
                errors.append(error)
            else:
                if not samples:
                    raise InputError(f"{self.path} holds no samples. {_HOW}")
                return samples
        raise errors[0]

    def calls(self, programs: Mapping[str, ExportedProgram]) -> dict[str, list[Any]]:
        """(args, kwargs) for each method that the file fits, which at least one must."""
        calls, misfits = {}, []
        for method, program in programs.items():
            names = map(str, program.graph_signature.user_inputs)
            try:
                flat = self.samples(method, dict(zip(names, input_values(program), strict=True)))
                for number, sample in enumerate(flat, 1):
                    self._check_exported_for(program, sample, number)
            except InputError as error:
                if isinstance(self._saved, dict) and method in self._saved:
                    raise
                misfits.append(error)
            else:
                calls[method] = [pytree.tree_unflatten(s, program.call_spec.in_spec) for s in flat]
        if not calls:
            raise misfits[0]
        return calls

    def _fitted(self, saved: Any, inputs: Mapping[str, Any], number: int) -> list[Sample]:
        where = f"In {self.path}, sample {number}"
        values = _flat(saved, list(inputs))
        if values is None or len(values) != len(inputs):
            has = "other names" if values is None else f"{len(values)} inputs"
            raise InputError(
                f"{where} has {has}, but the model takes ({', '.join(inputs)}). {_HOW}"
            )
        wanted = list(inputs.values())
        if all(map(_fits, values, wanted)):
            return [values]
        if stacked := _unstacked(values, wanted):
            return stacked
        name, value = next(
            (n, v) for n, v in zip(inputs, values, strict=True) if not _fits(v, inputs[n])
        )
        raise InputError(
            f"{where} has {_text(value)} for {name}, but the model takes {_text(inputs[name])}. "
            "Save samples of that dtype and shape."
        )

    def _check_exported_for(self, program: ExportedProgram, sample: Sample, number: int) -> None:
        """Dynamic sizes have ranges and ties, and plain numbers are baked into the graph."""
        from torch._export.utils import _check_input_constraints_for_graph

        specs = zip(program.graph.nodes, program.graph_signature.input_specs, strict=False)
        nodes: list[fx.Node] = [node for node, spec in specs if spec.kind.name == "USER_INPUT"]
        paths = [((pytree.SequenceKey(0), pytree.SequenceKey(i)), v) for i, v in enumerate(sample)]
        try:
            _check_input_constraints_for_graph(nodes, paths, program.range_constraints)
        except RuntimeError as error:
            reason = str(error).partition(". If you meant")[0]
            raise InputError(
                f"The model was not exported for sample {number} of {self.path}: {reason}."
            ) from error


def _readings(saved: Any) -> list[list[Any]]:
    """The ways to take it as a list of samples, the likeliest first."""
    if _is_call(saved) or not isinstance(saved, list | tuple):
        return [[saved]]
    if isinstance(saved, tuple):
        return [[saved], list(saved)]
    return [saved, [saved]] if all(map(pytree.tree_is_leaf, saved)) else [saved]


def _is_call(saved: Any) -> bool:
    is_pair = isinstance(saved, tuple | list) and len(saved) == 2
    return is_pair and isinstance(saved[0], tuple | list) and isinstance(saved[1], dict)


def _flat(saved: Any, names: Sequence[str]) -> Sample | None:
    """None where it names inputs that the model lacks."""
    args, kwargs = (
        saved if _is_call(saved) else ((), saved) if isinstance(saved, dict) else (saved, {})
    )
    values = pytree.tree_leaves(args)
    rest = names[len(values) :]
    if kwargs.keys() == set(rest):
        return [*values, *(kwargs[name] for name in rest)]
    # A dict that is itself an input gives its placeholders names such as `batch_image`.
    keys = [next((key for key in kwargs if name.endswith(f"_{key}")), None) for name in rest]
    if set(keys) == kwargs.keys():
        return [*values, *(kwargs[key] for key in keys)]
    return None if kwargs else values


def _fits(value: Any, wanted: Any) -> bool:
    if not isinstance(wanted, torch.Tensor):
        return not isinstance(value, torch.Tensor)
    if not isinstance(value, torch.Tensor) or (value.dtype, value.ndim) != (
        wanted.dtype,
        wanted.ndim,
    ):
        return False
    sizes = zip(wanted.shape, value.shape, strict=True)
    return all(not isinstance(size, int) or size == given for size, given in sizes)


def _unstacked(values: Sample, wanted: Sequence[Any]) -> list[Sample]:
    """The samples in tensors that have one dimension more, or a batch that is a multiple."""
    pieces = []
    for value, val in zip(values, wanted, strict=True):
        if not (isinstance(value, torch.Tensor) and isinstance(val, torch.Tensor) and value.ndim):
            return []
        batch = val.shape[0] if value.ndim == val.ndim else None
        pieces.append(value.split(batch) if batch and isinstance(batch, int) else value.unbind())
    if len(set(map(len, pieces))) != 1:
        return []
    samples = [list(sample) for sample in zip(*pieces, strict=True)]
    return samples if all(all(map(_fits, sample, wanted)) for sample in samples) else []


def _text(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return tensor_text(value.dtype, value.shape)
    return f"a {type(value).__name__}"
