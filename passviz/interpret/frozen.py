"""A frozen copy of a live graph, which can be examined and run after passes have moved on."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from passviz.capture.observer import IdOf, LiveGraph


class BrokenGraph(Exception):
    """The graph is not well formed, so there is nothing to copy."""


@dataclass(frozen=True, eq=False, slots=True)
class Op:
    """A node. In its arguments, other Ops stand where nodes did."""

    id: int | None
    name: str
    kind: str
    target: Any
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    inputs: tuple[Op, ...] = field(repr=False)  # in operand order, repeats included
    meta: Mapping[str, Any] = field(repr=False)
    held: Any = field(repr=False)  # a weight, an attribute, a module, a Plan or a Delegate

    @property
    def overload(self) -> torch._ops.OpOverload | None:
        """The ATen-level operator, which edge and backend operators wrap."""
        inner = self.target if self.kind == "call_function" else None
        if not isinstance(inner, torch._ops.OpOverload):
            inner = getattr(inner, "_op", None)
        return inner if isinstance(inner, torch._ops.OpOverload) else None

    @property
    def operator(self) -> str:
        """Such as `aten::add` in any dialect and overload; empty for what is no operator."""
        return overload._schema.name if (overload := self.overload) else ""

    @property
    def quantizes(self) -> bool:
        return "::quantize" in self.operator

    @property
    def dequantizes(self) -> bool:
        return "::dequantize" in self.operator

    @property
    def label(self) -> str:
        target = self.overload or getattr(self.target, "__name__", None)
        return f"{self.name} ({target})" if target else self.name

    @property
    def outs(self) -> list[str]:
        """The names of an out variant's result arguments."""
        overload = self.overload
        return [a.name for a in overload._schema.arguments if a.is_out] if overload else []

    def arguments(self, value_of: Callable[[Op], Any]) -> tuple[Any, Any]:
        return fx.node.map_aggregate(
            (self.args, self.kwargs), lambda a: value_of(a) if isinstance(a, Op) else a
        )


@dataclass(frozen=True, eq=False)
class FrozenGraph:
    """A graph's ops and weights at one moment, which later passes cannot change."""

    ops: tuple[Op, ...]
    backend: str = ""  # the delegate whose passes work on it

    @cached_property
    def inputs(self) -> list[Op]:
        """The placeholders that are no weights."""
        return [op for op in self.ops if op.kind == "placeholder" and op.held is None]

    @cached_property
    def outputs(self) -> list[Any]:
        return pytree.tree_leaves(self.ops[-1].args)

    def walk(self) -> Iterator[Op]:
        """Its ops, and those of its branches and bodies."""
        for op in self.ops:
            if isinstance(op.held, FrozenGraph):
                yield from op.held.walk()
            yield op


@dataclass(frozen=True, eq=False)
class Delegate:
    """A lowered partition. It keeps the graph that its backend was given."""

    module: Any

    @cached_property
    def plan(self) -> FrozenGraph:
        return freeze_program(self.module.original_module)


def freeze(graph: LiveGraph, copy: bool = False) -> FrozenGraph:
    """Unless it is a `copy`, it shares the weights and submodules, which passes may edit."""
    frozen = _freeze(graph.module, graph.weights, graph.id_of, graph.info.backend)
    for op in frozen.walk() if copy else ():
        if isinstance(op.held, torch.Tensor | torch.nn.Module):
            object.__setattr__(op, "held", deepcopy(op.held))
    return frozen


def freeze_program(program: Any) -> FrozenGraph:
    stored = {**program.constants, **program.state_dict}
    placeholders = program.graph.find_nodes(op="placeholder")
    specs = zip(placeholders, program.graph_signature.input_specs, strict=False)
    weights = {node: stored[spec.target] for node, spec in specs if spec.target in stored}
    return _freeze(program.graph_module, weights, lambda node: None, "")


def _freeze(
    module: fx.GraphModule,
    weights: Mapping[fx.Node, torch.Tensor],
    id_of: IdOf,
    backend: str,
) -> FrozenGraph:
    ops: dict[fx.Node, Op] = {}
    inputs: list[Op] = []

    def operand(node: fx.Node) -> Op:
        inputs.append(ops[node])
        return ops[node]

    for node in module.graph.nodes:
        inputs.clear()
        held = weights.get(node)
        try:
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), operand)
            if node.op in ("get_attr", "call_module"):
                held = attrgetter(node.target)(module)
        except (KeyError, AttributeError) as error:
            raise BrokenGraph(node.name) from error
        if isinstance(held, fx.GraphModule):
            held = _freeze(held, {}, id_of, backend)
        elif type(held).__name__ == "LoweredBackendModule":
            held = Delegate(held)
        elif isinstance(held, torch.Tensor):
            held = held.detach()  # keeps today's contents, should a pass swap its `.data`
        facts = (args, kwargs, tuple(inputs), dict(node.meta), held)
        ops[node] = Op(id_of(node), node.name, node.op, node.target, *facts)
    if not ops or node.op != "output":
        raise BrokenGraph("output")
    return FrozenGraph(tuple(ops.values()), backend)
