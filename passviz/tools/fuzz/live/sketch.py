"""A sketch is a small model as plain data, which is cheap to copy, edit, run and send."""

from __future__ import annotations

import io
import pickle
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any, Literal

import torch
from torch import fx, nn
from torch.utils import _pytree as pytree

Role = Literal["input", "parameter", "buffer"]

_MOST_ELEMENTS = 1 << 25


class Invalid(Exception):
    """A sketch is not a model that eager PyTorch runs to finite results."""


@dataclass(frozen=True)
class Ref:
    """Stands for another item of the sketch among a call's arguments."""

    name: str


@dataclass(frozen=True, eq=False)
class Leaf:
    """An input or a weight. Its values are drawn evenly from `bounds`."""

    shape: tuple[int, ...]
    dtype: torch.dtype = torch.float32
    role: Role = "input"
    bounds: tuple[float, float] = (-2.0, 2.0)
    order: tuple[int, ...] = ()  # its dims in memory, outermost first, unless it is contiguous
    values: torch.Tensor | None = None  # the user's own, which apply while the shape is theirs

    def tensor(self, name: str) -> torch.Tensor:
        if self.values is not None and self.values.shape == self.shape:
            return self.values.to(self.dtype, copy=True)
        (low, high), generator = self.bounds, _generator(name)
        if self.dtype == torch.bool and low != high:
            low, high = 0, 1
        draws = torch.rand(self.shape, generator=generator, dtype=torch.float64)
        if low == high:
            draws.fill_(low)
        elif self.dtype.is_floating_point or self.dtype.is_complex:
            draws = low + (high - low) * draws
        else:
            draws = (low + (high - low + 1) * draws).floor()
        order = self.order if len(self.order) == len(self.shape) else range(len(self.shape))
        return torch.empty_permuted(self.shape, list(order), dtype=self.dtype).copy_(draws)


@dataclass(frozen=True, eq=False)
class Layer:
    """A submodule, which a graph from `symbolic_trace` calls as one node."""

    kind: type[nn.Module]
    settings: Mapping[str, Any]  # the arguments of its constructor
    training: bool = False
    dtype: torch.dtype = torch.float32

    def module(self, name: str) -> nn.Module:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.default_generator.manual_seed(zlib.crc32(name.encode()))
            module = self.kind(**self.settings)
            for tensor in module.state_dict().values():
                # A new batch norm is all zeros and ones, which would hide most mistakes.
                if tensor.is_floating_point() and (tensor == tensor.flatten()[:1]).all():
                    tensor += torch.rand(tensor.shape) / 2
        return module.to(self.dtype).train(self.training)


@dataclass(frozen=True, eq=False)
class Call:
    """One op. Its target is a function, the name of a method, or a `Ref` to a layer."""

    target: Any
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any] = field(default_factory=dict)

    @property
    def operands(self) -> list[str]:
        found: list[str] = []
        map_refs((self.args, self.kwargs), found.append)
        return found

    @property
    def function(self) -> str:
        """The bare name of what it calls, such as `add`. It is empty for a layer."""
        target = getattr(self.target, "overloadpacket", self.target)
        return target if isinstance(target, str) else getattr(target, "__name__", "")

    @property
    def is_in_place(self) -> bool:
        name = self.function
        return (name.endswith("_") and not name.endswith("__")) or name == "setitem"

    @property
    def is_private(self) -> bool:
        """Whether it is one of the ATen ops that a model calls only through a public function."""
        return self.function.startswith(("_", "native_")) and not self.function.endswith("__")

    def rewired(self, new: Callable[[str], Any]) -> Call:
        args, kwargs = map_refs((self.args, self.kwargs), new)
        return Call(self.target, args, kwargs)


Item = Leaf | Layer | Call


@dataclass(frozen=True, eq=False)
class Sketch:
    """A model. Each call comes after the calls that it reads."""

    items: Mapping[str, Item]
    outputs: tuple[str, ...]

    def each(self, kind: type[Any]) -> Iterator[tuple[str, Any]]:
        return ((name, item) for name, item in self.items.items() if isinstance(item, kind))

    @property
    def has_input(self) -> bool:
        return any(leaf.role == "input" for _, leaf in self.each(Leaf))

    @property
    def has_write(self) -> bool:
        settings = (getattr(e, "settings", getattr(e, "kwargs", {})) for e in self.items.values())
        calls = (call for _, call in self.each(Call))
        return any(each.get("inplace") for each in settings) or any(c.is_in_place for c in calls)

    def readers(self, name: str) -> list[str]:
        return [reader for reader, call in self.each(Call) if name in call.operands]

    def pruned(self) -> Sketch:
        """Return the sketch without what has no effect on its outputs."""
        needed = {*self.outputs, *(name for name, call in self.each(Call) if call.is_in_place)}
        for name, call in reversed(list(self.each(Call))):
            if name in needed:
                needed.update(call.operands)
                needed.update([call.target.name] if isinstance(call.target, Ref) else [])
        return replace(self, items={k: item for k, item in self.items.items() if k in needed})

    def held(self) -> dict[str, Any]:
        """Make its tensors and layers anew. The same name always gets the same values."""
        tensors = {name: leaf.tensor(name) for name, leaf in self.each(Leaf)}
        return tensors | {name: layer.module(name) for name, layer in self.each(Layer)}

    def run(self) -> dict[str, Any]:
        """Return the value of every item in eager mode. Raises Invalid."""
        try:
            values = self.held()
            with torch.no_grad():
                for name, call in self.each(Call):
                    values[name] = called(call, values)
            tensors = [each for each in pytree.tree_leaves(values) if torch.is_tensor(each)]
            if any(each.numel() > _MOST_ELEMENTS for each in tensors):
                raise ValueError("it is too large")
            if not all(isinstance(self.items[name], Call) for name in self.outputs):
                raise ValueError("it returns an input")
            if not all(values[name].isfinite().all() for name in self.outputs):
                raise ValueError("its results are not finite")
        except Exception as error:
            raise Invalid(str(error)) from error
        return values

    def graph(self, is_placeholder: Callable[[Leaf], bool]) -> tuple[fx.Graph, dict[str, fx.Node]]:
        """Return an fx graph whose nodes and attributes have the names of the items."""
        graph, nodes = fx.Graph(), dict[str, fx.Node]()
        order = ("parameter", "buffer", "input")  # as an exported program has them
        leaves = sorted(
            self.each(Leaf), key=lambda e: (not is_placeholder(e[1]), order.index(e[1].role))
        )
        for name, leaf in leaves:
            kind = "placeholder" if is_placeholder(leaf) else "get_attr"
            nodes[name] = graph.create_node(kind, name, name=name)
        for name, call in self.each(Call):
            args, kwargs = map_refs((call.args, call.kwargs), nodes.__getitem__)
            kind = "call_method" if isinstance(call.target, str) else "call_function"
            target = call.target
            if isinstance(target, Ref):
                kind, target = "call_module", target.name
            nodes[name] = graph.create_node(kind, target, args, dict(kwargs), name)
        graph.output(tuple(nodes[name] for name in self.outputs))
        return graph, nodes

    def root(self, held: Mapping[str, Any], requires_grad: bool = False) -> nn.Module:
        """Return a module that has the sketch's weights and layers as attributes."""
        root = nn.Module()
        for name, _ in self.each(Layer):
            root.add_module(name, held[name])
        for name, leaf in self.each(Leaf):
            if leaf.role == "parameter":
                is_trained = requires_grad and leaf.dtype.is_floating_point
                root.register_parameter(name, nn.Parameter(held[name], is_trained))
            elif leaf.role == "buffer":
                root.register_buffer(name, held[name])
        return root


def called(call: Call, values: Mapping[str, Any]) -> Any:
    args, kwargs = map_refs((call.args, call.kwargs), values.__getitem__)
    if isinstance(call.target, str):
        return getattr(args[0], call.target)(*args[1:], **kwargs)
    function = values[call.target.name] if isinstance(call.target, Ref) else call.target
    return function(*args, **kwargs)


def unchecked_operands(sketch: Sketch, values: Mapping[str, Any]) -> set[tuple[str, int, int]]:
    """Return the op, position and rank of each further operand of one of ATen's private ops.

    The public function that calls such an op is what checks its operands. So a variant that gives
    it other ranks may run, and yet be no model that anybody could write.
    """
    return {
        (call.function, at, getattr(values[each.name], "ndim", 0))
        for _, call in sketch.each(Call)
        if call.is_private
        for at, each in enumerate(call.args)
        if at and isinstance(each, Ref)
    }


def map_refs(arguments: Any, function: Callable[[str], Any]) -> Any:
    return fx.node.map_aggregate(arguments, lambda a: function(a.name) if isinstance(a, Ref) else a)


def unused(name: str, taken: Any) -> str:
    """Return `name`, or the first of `name_1`, `name_2` and so on that is not taken."""
    numbered = (f"{name}_{number}" for number in range(1, len(taken) + 2))
    return next(each for each in (name, *numbered) if each not in taken)


def dumps(thing: Any) -> bytes:
    file = io.BytesIO()
    _Pickler(file).dump(thing)
    return file.getvalue()


class _Pickler(pickle.Pickler):
    """Also pickles the operators in `torch.ops`, by name."""

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            return _operator, (str(thing),)
        return NotImplemented


def _operator(name: str) -> Any:
    return attrgetter(name)(torch.ops)


def _generator(name: str) -> torch.Generator:
    return torch.Generator().manual_seed(zlib.crc32(name.encode()))
