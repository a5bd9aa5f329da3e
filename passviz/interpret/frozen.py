"""A frozen copy of a live graph, which can be examined and run after passes have moved on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter, getitem
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from passviz.capture.observer import IdOf, LiveGraph

_WRITING_OPERATORS = ("setitem", "iadd", "isub", "imul", "itruediv", "ipow", "iand", "ior")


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
    held: Any = field(repr=False)  # a weight, an attribute, a module, a FrozenGraph or a Delegate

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
    def is_in_place(self) -> bool:
        """Whether it writes to its first operand, as far as its schema or its name tells."""
        if overload := self.overload:
            first = next(iter(overload._schema.arguments), None)
            return bool(first and first.alias_info and first.alias_info.is_write and not self.outs)
        name = self.target if self.kind == "call_method" else getattr(self.target, "__name__", "")
        by_name = (name.endswith("_") and not name.endswith("__")) or name in _WRITING_OPERATORS
        asked = self.kwargs.get("inplace") or getattr(self.held, "inplace", False)
        return (by_name and name not in ("and_", "or_", "not_", "is_")) or asked is True

    @property
    def may_draw(self) -> bool:
        """Whether it can draw random numbers. Only ATen's operators are sure to say so."""
        if overload := self.overload:
            return torch.Tag.nondeterministic_seeded in overload.tags or (
                overload.namespace != "aten" and not (self.quantizes or self.dequantizes)
            )
        plain = isinstance(self.target, torch._ops.HigherOrderOperator) or self.target is getitem
        return self.kind.startswith("call_") and not (plain or isinstance(self.held, FrozenGraph))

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
    buffers: Mapping[Op, str] = field(default_factory=dict)  # each with its name in the model
    # By position, the outputs that are the new value of a buffer or an input. None where the
    # program's signature has fallen out of step with the graph.
    updates: Mapping[int, Op] | None = field(default_factory=dict)

    @cached_property
    def inputs(self) -> list[Op]:
        """The placeholders that are no weights."""
        return [op for op in self.ops if op.kind == "placeholder" and op.held is None]

    @cached_property
    def outputs(self) -> list[Any]:
        return pytree.tree_leaves(self.ops[-1].args)

    @cached_property
    def bodies(self) -> list[Op]:
        """The nodes that refer to a branch or a loop's body, at any depth."""
        return [op for op in self.walk() if isinstance(op.held, FrozenGraph)]

    def downstream(self, sources: Iterable[Op]) -> set[Op]:
        """Those ops, and all that are computed from them."""
        found = set(sources)
        for op in self.walk():
            inner = op.held.ops[-1:] if isinstance(op.held, FrozenGraph) else ()
            if not found.isdisjoint((*op.inputs, *inner)):
                found.add(op)
        return found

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


def freeze(
    graph: LiveGraph, copy: bool = False, branches: Mapping[Any, Any] | None = None
) -> FrozenGraph:
    """Unless it is a `copy`, it shares the weights and submodules, which passes may edit.

    `branches` maps the module of a branch to another that takes its place.
    """
    weights = {**_subclass_weights(graph), **graph.weights}
    frozen = _freeze(graph.module, weights, graph.id_of, graph.info.backend, branches or {})
    for op in frozen.walk() if copy else ():
        if isinstance(op.held, torch.Tensor | torch.nn.Module):
            object.__setattr__(op, "held", deepcopy(op.held))
    return _with_state(frozen, graph.module, graph.program)


def freeze_program(program: Any) -> FrozenGraph:
    stored = {**program.constants, **program.state_dict}
    placeholders = program.graph.find_nodes(op="placeholder")
    specs = zip(placeholders, program.graph_signature.input_specs, strict=False)
    weights = {node: stored[spec.target] for node, spec in specs if spec.target in stored}
    frozen = _freeze(program.graph_module, weights, lambda node: None, "", {})
    return _with_state(frozen, program.graph_module, program)


def _subclass_weights(graph: LiveGraph) -> dict[fx.Node, torch.Tensor]:
    """Such as torchao's quantized tensors. The recorder cannot read them, but eager can."""
    stored = {**graph.program.constants, **graph.program.state_dict} if graph.program else {}
    wrapped = {key: value for key, value in stored.items() if is_traceable_wrapper_subclass(value)}
    if not wrapped:
        return {}
    keys = {spec.arg.name: spec.target for spec in graph.program.graph_signature.input_specs}
    placeholders = graph.module.graph.find_nodes(op="placeholder")
    return {
        node: wrapped[keys[node.name]] for node in placeholders if keys.get(node.name) in wrapped
    }


def _with_state(plan: FrozenGraph, module: fx.GraphModule, program: Any) -> FrozenGraph:
    buffers = {
        op: op.target
        for op in plan.ops
        if op.kind == "get_attr" and isinstance(op.held, torch.Tensor)
        if not isinstance(attrgetter(op.target)(module), torch.nn.Parameter)
    }
    # A module that `ExportedProgram.module` made holds its own buffers, and writes them in place.
    if program is None or isinstance(module.graph._codegen, fx.graph._PyTreeCodeGen):
        return replace(plan, buffers=buffers)
    signature = program.graph_signature
    by_name = {op.name: op for op in plan.ops if op.kind == "placeholder"}
    named = ((by_name.get(name), key) for name, key in signature.inputs_to_buffers.items())
    buffers |= {op: key for op, key in named if op and op.held is not None}
    targets = by_name | {key: op for op, key in buffers.items()}
    updates = {
        index: targets.get(spec.target)
        for index, spec in enumerate(signature.output_specs)
        if spec.kind.name in ("BUFFER_MUTATION", "USER_INPUT_MUTATION")
    }
    found = {index: op for index, op in updates.items() if op}
    in_step = len(signature.output_specs) == len(plan.outputs) and len(found) == len(updates)
    return replace(plan, buffers=buffers, updates=found if in_step else None)


def _freeze(
    module: fx.GraphModule,
    weights: Mapping[fx.Node, torch.Tensor],
    id_of: IdOf,
    backend: str,
    branches: Mapping[Any, Any],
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
            held = _freeze(branches.get(held, held), {}, id_of, backend, branches)
        elif type(held).__name__ == "LoweredBackendModule":
            held = Delegate(held)
        elif isinstance(held, torch.Tensor):
            held = held.detach()  # keeps today's contents, should a pass swap its `.data`
        facts = (args, kwargs, tuple(inputs), dict(node.meta), held)
        ops[node] = Op(id_of(node), node.name, node.op, node.target, *facts)
    if not ops or node.op != "output":
        raise BrokenGraph("output")
    return FrozenGraph(tuple(ops.values()), backend)
