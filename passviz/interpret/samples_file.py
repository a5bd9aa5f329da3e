"""Reads a file of sample inputs, for --inputs or --calibration, and fits them to a method."""

from __future__ import annotations

import pickle
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from passviz.errors import InputError
from passviz.interpret.sizes import concrete
from passviz.interpret.text import error_text, tensor_text

Sample = list[Any]  # one call's inputs, flat, in the order of the placeholders

_HOW = (
    "Save a tuple of inputs for each call, as in torch.save([(x1, y1), (x2, y2)], FILE), or save "
    "arrays with numpy.save or numpy.savez."
)


class SamplesFile:
    """A list of samples, one sample, or tensors that stack samples along their first dimension.

    A sample is a tensor, a tuple, a dict by input name, or (args, kwargs). For several methods,
    the file may hold a dict of any of these by method name.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self._saved = _load(path)

    @property
    def is_list(self) -> bool:
        """Whether the file holds a list of several items, which are most likely samples."""
        return isinstance(self._saved, list) and len(self._saved) > 1

    def samples(self, method: str, inputs: Mapping[str, Any]) -> list[Sample]:
        """Return the samples for a method. Raises InputError if they do not fit.

        `inputs` has the meta["val"] of each placeholder by name, or None where it is not known.
        """
        saved = self._saved
        if isinstance(saved, dict) and method in saved:
            saved = saved[method]
        errors = []
        for reading in _readings(saved):
            try:
                samples = [
                    sample
                    for number, each in enumerate(reading, 1)
                    for sample in self._fitted(
                        each, inputs, number * (reading is saved or len(reading) > 1)
                    )
                ]
            except InputError as error:
                errors.append(error)
            else:
                if not samples:
                    raise InputError(f"{self.path} holds no samples. {_HOW}")
                return samples
        raise errors[0]

    def samples_for(self, method: str, program: ExportedProgram) -> list[Sample]:
        """Return the samples for an exported method, which must be in its range of sizes."""
        specs = zip(program.graph.nodes, program.graph_signature.input_specs, strict=False)
        nodes = [node for node, spec in specs if spec.kind.name == "USER_INPUT"]
        samples = self.samples(method, {node.name: node.meta.get("val") for node in nodes})
        for number, sample in enumerate(samples, 1):
            self._check_exported_for(program, nodes, sample, number)
        return samples

    def calls(self, programs: Mapping[str, ExportedProgram]) -> dict[str, list[Any]]:
        """Return (args, kwargs) pairs for each method that the file fits. At least one must."""
        calls, misfits = {}, []
        for method, program in programs.items():
            try:
                flat = self.samples_for(method, program)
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
        where = f"In {self.path}, sample {number} has" if number else f"{self.path} holds"
        values = _flat(saved, list(inputs))
        if values is None or len(values) != len(inputs):
            has = "other names" if values is None else f"{len(values)} inputs"
            raise InputError(f"{where} {has}, but the model takes ({', '.join(inputs)}). {_HOW}")
        wanted = list(inputs.values())
        if all(map(fits, values, wanted)):
            return [values]
        if stacked := _unstacked(values, wanted):
            return stacked
        name, value = next(
            (n, v) for n, v in zip(inputs, values, strict=True) if not fits(v, inputs[n])
        )
        raise InputError(
            f"{where} {_text(value)} for {name}, but the model takes {_text(inputs[name])}. "
            "Save samples of that dtype and shape."
        )

    def _check_exported_for(
        self, program: ExportedProgram, nodes: list[fx.Node], sample: Sample, number: int
    ) -> None:
        """Check the ranges and equalities of dynamic sizes, and numbers that export specialized."""
        from torch._export.utils import _check_input_constraints_for_graph

        paths = [((pytree.SequenceKey(0), pytree.SequenceKey(i)), v) for i, v in enumerate(sample)]
        try:
            _check_input_constraints_for_graph(nodes, paths, program.range_constraints)
        except RuntimeError as error:
            reason = str(error).partition(". If you meant")[0]
            raise InputError(
                f"The model was not exported for sample {number} of {self.path}: {reason}."
            ) from error


def _load(path: str) -> Any:
    """Load what torch or numpy saved, without running any code from the file."""
    try:
        if PurePath(path).suffix.lower() not in (".npy", ".npz"):
            return torch.load(path, map_location="cpu", weights_only=True)
        arrays = np.load(path, allow_pickle=False)
        if isinstance(arrays, np.ndarray):
            return torch.from_numpy(arrays)
        with arrays:
            named = {name: torch.from_numpy(array) for name, array in arrays.items()}
        # numpy.savez names positional arguments arr_0, arr_1 and so on.
        return tuple(named.values()) if "arr_0" in named else named
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except pickle.UnpicklingError as error:
        raise InputError(f"{path} does not hold plain tensors and numbers. {_HOW}") from error
    except Exception as error:
        raise InputError(f"Cannot load {path} ({error_text(error)}). {_HOW}") from error


def _readings(saved: Any) -> list[list[Any]]:
    """Return the ways to read the file's contents as a list of samples, the likeliest first."""
    if _is_call(saved) or not isinstance(saved, list | tuple):
        return [[saved]]
    if isinstance(saved, tuple):
        # Items of different types, such as a tensor and a number, are the inputs of one call.
        return [[saved], list(saved)] if len(set(map(type, saved))) == 1 else [[saved]]
    return [saved, [saved]] if all(map(pytree.tree_is_leaf, saved)) else [saved]


def _is_call(saved: Any) -> bool:
    is_pair = isinstance(saved, tuple | list) and len(saved) == 2
    return is_pair and isinstance(saved[0], tuple | list) and isinstance(saved[1], dict)


def _flat(saved: Any, names: Sequence[str]) -> Sample | None:
    """Return a sample's values in order, or None if it names inputs that the model lacks."""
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
    nested = pytree.tree_leaves(kwargs)
    # A single value needs no matching name, and nested ones have names that export made up.
    is_positional = len(names) == 1 or len(nested) != len(kwargs) or not kwargs
    return [*values, *nested] if is_positional else None


def fits(value: Any, wanted: Any) -> bool:
    """Return whether a value has the dtype and the static sizes of a placeholder's meta["val"]."""
    if not isinstance(wanted, torch.Tensor):
        return wanted is None or not isinstance(value, torch.Tensor)
    if not isinstance(value, torch.Tensor):
        return False
    sizes = zip(wanted.shape, value.shape, strict=False)
    is_alike = (value.dtype, value.ndim) == (wanted.dtype, wanted.ndim)
    return is_alike and all(concrete(size, {}) in (None, given) for size, given in sizes)


def _unstacked(values: Sample, wanted: Sequence[Any]) -> list[Sample]:
    """Split tensors that have an extra first dimension, or a multiple of the batch size."""
    pieces = []
    for value, val in zip(values, wanted, strict=True):
        if not (isinstance(value, torch.Tensor) and isinstance(val, torch.Tensor) and value.ndim):
            return []
        batch = val.shape[0] if value.ndim == val.ndim else None
        pieces.append(value.split(batch) if batch and isinstance(batch, int) else value.unbind())
    if len(set(map(len, pieces))) != 1:
        return []
    samples = [list(sample) for sample in zip(*pieces, strict=True)]
    return samples if all(all(map(fits, sample, wanted)) for sample in samples) else []


def _text(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return tensor_text(value.dtype, value.shape)
    return f"a {type(value).__name__}"
