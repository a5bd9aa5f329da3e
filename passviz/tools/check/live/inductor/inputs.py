"""The values that a compile's graphs are run on, and the names of what they give back."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.utils import _pytree as pytree

from passviz.capture.hooks.inductor.lineage import input_index
from passviz.capture.observer import LiveGraph
from passviz.capture.snapshots.values import SYMBOLIC
from passviz.interpret.semantics.base import NotComparable


class Input(NamedTuple):
    """The value of one placeholder."""

    value: Any
    name: str = ""  # where the program holds it, so that a write to it matters
    is_made_up: bool = False  # it is not what the graph before had in its place


class Output(NamedTuple):
    """One of a graph's outputs. Its name is the same in every stage."""

    name: str
    is_returned: bool = False  # the caller gets it
    is_saved: bool = False  # only the backward graph does


def left_in(name: str) -> str:
    return f"what a call leaves in {name}"


class CompileInputs:
    """The real inputs of one compile, with those that only its later graphs have."""

    def __init__(self, given: Sequence[Any]) -> None:
        self._given = list(given)
        self._names = [f"input {index}" for index in range(len(given))]
        self._module: Any = None
        self._invented: dict[int | None, Any] = {}
        self.saved: dict[str, Any] = {}  # the forward graph's outputs, by their nodes' names
        self.shapes: dict[str, Sequence[int]] = {}  # of the outputs of Dynamo's graph

    def keep_only_saved(self) -> None:
        """The program will change and free its own tensors before the backward graph comes."""
        self._given, self._module = [], None

    def of(self, graph: LiveGraph) -> dict[int | None, Input]:
        """By the id of each placeholder. Raises NotComparable."""
        nodes = graph.module.graph.find_nodes(op="placeholder")
        is_first = graph.info.role == "pre-grad"
        if is_first and len(nodes) == len(self._given):
            self._names, self._module = [node.name for node in nodes], graph.module
        # AOTInductor puts the weights back into the graph, and keeps the inputs in their order.
        in_order = is_first or (graph.compile is not None and graph.compile.ahead_of_time)
        in_order &= len(nodes) == len(self._given)
        return {
            graph.id_of(node): self._input(node, place if in_order else input_index(node), graph)
            for place, node in enumerate(nodes)
        }

    def outputs_of(self, graph: fx.Graph) -> list[Output]:
        node = graph.output_node()
        count = len(pytree.tree_leaves(node.args))
        described = pytree.tree_leaves(node.meta.get("desc", ()))
        if len(described) != count:
            return [Output(f"output {index}", is_returned=True) for index in range(count)]
        return [self._output(each, index) for index, each in enumerate(described)]

    def _output(self, described: Any, index: int) -> Output:
        kind = type(described).__name__
        if kind == "PlainAOTOutput":
            return Output(f"output {described.idx}", is_returned=True)
        if kind == "GradAOTOutput":
            return Output(f"the gradient of {self._name(described.grad_of)}")
        if kind == "InputMutationAOTOutput":
            return Output(left_in(self._name(described.mutated_input)))
        name = described.expr() if described else index
        return Output(f"the value saved for the backward graph as {name}", is_saved=True)

    def _name(self, described: Any) -> str:
        is_plain = type(described).__name__ == "PlainAOTInput" and described.idx < len(self._names)
        return (
            self._names[described.idx]
            if is_plain
            else getattr(described, "target", described.expr())
        )

    def _input(self, node: fx.Node, index: int | None, graph: LiveGraph) -> Input:
        val = node.meta.get("val", node.meta.get("example_value"))
        described = node.meta.get("desc")
        name = self._names[index] if index is not None and index < len(self._names) else ""
        if graph.info.role == "backward" and name:
            name = node.name  # what the forward graph has left in it is another result
        for value in map(_concrete, self._candidates(node, index, graph)):
            if _fits(value, val):
                return Input(value, name or getattr(described, "target", ""))
        if name and isinstance(val, torch.Tensor):
            raise NotComparable(f"the compile was given no plain, real tensor for {name}")
        key, is_tangent = graph.id_of(node), type(described).__name__ == "TangentAOTInput"
        if key not in self._invented:
            # The size of a result may depend on the data, and so may its gradient's.
            result = self.shapes.get(self._output(described.output, 0).name) if is_tangent else None
            self._invented[key] = _invented(node.name, val, key or 0, result)
        value = self._invented[key]
        is_made_up = isinstance(value, torch.Tensor) and value.numel() > 0 and not is_tangent
        return Input(value, is_made_up=is_made_up)

    def _candidates(self, node: fx.Node, index: int | None, graph: LiveGraph) -> Iterator[Any]:
        described = node.meta.get("desc")
        if graph.info.role == "backward":
            yield self.saved.get(node.name)
            if state := re.fullmatch(r".*rng_state.*_(\d+)", node.name):
                # The two halves give the state of a checkpointed draw different names.
                states = list(filter(_is_state, self.saved.values()))
                yield from states[int(state[1]) :][:1]
        if index is not None and index < len(self._given):
            yield self._given[index]
        elif target := getattr(described, "target", None):  # a weight of the module's
            with suppress(AttributeError):
                yield attrgetter(target)(self._module)
        elif (view := getattr(getattr(described, "base_of", None), "idx", None)) is not None:
            # Inputs that overlap, where one is written, are replaced by their base.
            for given in self._given[view : view + 1]:
                yield given._base
                yield given.detach().new_empty(0).set_(given.untyped_storage())


def copied(values: Sequence[Any], storages: dict[int, Any]) -> list[Any]:
    """Copies with the same strides, which share memory where the originals do."""
    return [
        _copy(value, storages) if isinstance(value, torch.Tensor) else value for value in values
    ]


def laid_out_as(value: Any, val: Any) -> Any:
    """Generated code counts on the strides of the placeholder's `val`."""
    if not (isinstance(value, torch.Tensor) and isinstance(val, torch.Tensor)):
        return value
    strides = [_concrete(stride) for stride in val.stride()]
    if None in strides or tuple(strides) == value.stride() or value.dim() != val.dim():
        return value
    return _strided(value, strides)


def concrete_arguments(arguments: Any, values: Mapping[fx.Node, Any]) -> Any:
    return fx.node.map_aggregate(
        arguments, lambda each: values[each] if isinstance(each, fx.Node) else _concrete(each)
    )


def is_plain(tensor: torch.Tensor) -> bool:
    real = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_meta
    return real and tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)


def _copy(tensor: torch.Tensor, storages: dict[int, Any]) -> torch.Tensor:
    if not is_plain(tensor):
        return tensor if tensor.is_mkldnn else tensor.detach().clone()
    if tensor.is_conj() or tensor.is_neg():
        return tensor.resolve_conj().resolve_neg()
    storage = tensor.untyped_storage()
    if storage._cdata not in storages:
        storages[storage._cdata] = storage, storage.clone()  # the first keeps the key its own
    place = tensor.storage_offset(), tensor.shape, tensor.stride()
    return tensor.detach().new_empty(0).set_(storages[storage._cdata][1], *place)


def _concrete(value: Any) -> Any:
    """A size's value in this call, read without adding a guard. None where it has none."""
    return value.node.hint if isinstance(value, SYMBOLIC) else value


def _fits(value: Any, val: Any) -> bool:
    if not isinstance(value, torch.Tensor):
        return value is not None and not isinstance(val, torch.Tensor)
    if not is_plain(value):
        return False
    if not isinstance(val, torch.Tensor):
        return val is None
    sizes = zip(map(_concrete, val.shape), value.shape, strict=False)
    same_rank = (val.dtype, val.dim()) == (value.dtype, value.dim())
    return same_rank and all(size in (None, actual) for size, actual in sizes)


def _is_state(value: Any) -> bool:
    state = torch.default_generator.get_state()
    return isinstance(value, torch.Tensor) and (value.dtype, value.shape) == (
        state.dtype,
        state.shape,
    )


def _invented(name: str, val: Any, seed: int, known: Sequence[int] | None) -> Any:
    """For a gradient that flows in, above all. Integers are zeros, which are safe as indices."""
    if not isinstance(val, torch.Tensor):
        if isinstance(value := _concrete(val), int | float) or val is None:
            return value
        raise NotComparable(f"there is no value for {name}")
    shape, strides = ([_concrete(each) for each in sizes] for sizes in (val.shape, val.stride()))
    if None in shape or None in strides:
        if known is None:
            raise NotComparable(f"the size of {name} depends on the data")
        shape, strides = list(known), list(torch.empty(known, device="meta").stride())
    if not (val.dtype.is_floating_point or val.dtype.is_complex):
        return torch.zeros(shape, dtype=val.dtype, device=val.device)
    values = torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float32)
    return _strided(values.to(val.device, val.dtype), strides)


def _strided(value: torch.Tensor, strides: Sequence[int]) -> torch.Tensor:
    result = torch.empty_strided(value.shape, strides, dtype=value.dtype, device=value.device)
    # An expanded dimension holds one value.
    first = tuple(slice(1) if stride == 0 else slice(None) for stride in strides)
    result[first].copy_(value[first])
    return result
