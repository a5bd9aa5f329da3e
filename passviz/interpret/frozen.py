"""A frozen copy of a live graph, which can be examined and run after passes have moved on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import attrgetter, getitem
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from passviz.capture.observer import LiveGraph

_WRITING_OPERATORS = ("setitem", "iadd", "isub", "imul", "itruediv", "ipow", "iand", "ior")


# Something that a call can write to: a buffer by its name, or an input by its position or name.
Holder = str | int


class BrokenGraph(Exception):
    """The graph is not well formed, so it cannot be copied or run."""


@dataclass(frozen=True, eq=False, slots=True)
class Op:
    """A frozen node. Its arguments hold Ops in place of nodes."""

    id: int | None
    name: str
    kind: str
    target: Any
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    inputs: tuple[Op, ...] = field(repr=False)  # in operand order, repeats included
    meta: Mapping[str, Any] = field(repr=False)
    held: Any = field(repr=False)  # a weight, attribute, module, FrozenGraph, Delegate or Fusion

    @property
    def overload(self) -> torch._ops.OpOverload | None:
        """The ATen-level operator, which edge and backend operators wrap."""
        inner = self.target if self.kind == "call_function" else None
        if not isinstance(inner, torch._ops.OpOverload):
            inner = getattr(inner, "_op", None)
        return inner if isinstance(inner, torch._ops.OpOverload) else None

    @property
    def operator(self) -> str:
        """A name such as `aten::add`, in any dialect and overload. It is empty for other calls."""
        return overload._schema.name if (overload := self.overload) else ""

    @property
    def function(self) -> str:
        """The bare name of what it calls, such as `add`."""
        name = self.operator or getattr(self.target, "__name__", self.target)
        return str(name).rpartition("::")[2]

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
        """Whether it can draw random numbers. Only ATen's operators declare that."""
        if overload := self.overload:
            return torch.Tag.nondeterministic_seeded in overload.tags or (
                overload.namespace != "aten" and not (self.quantizes or self.dequantizes)
            )
        # The ops of a subgraph draw for themselves.
        if any(isinstance(op.held, FrozenGraph | Fusion | Delegate) for op in (self, *self.inputs)):
            return False
        return self.kind.startswith("call_") and self.target is not getitem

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


class Output(NamedTuple):
    """One of a graph's outputs, with a name that is the same in every graph of a compile."""

    name: str
    is_returned: bool = False  # the model's caller receives it
    updates: Holder | None = None  # it is the new value of this input


@dataclass(frozen=True, eq=False)
class Interface:
    """What a graph's inputs and outputs mean, for a graph without an ExportedProgram."""

    inputs: Mapping[int | None, str]  # by node id, the names of those that the caller holds
    outputs: Sequence[Output]
    autocast: torch.dtype | None = None  # the autocast mode that the graph is called in
    differentiated: frozenset[int | None] = frozenset()  # the inputs that get a gradient


@dataclass(frozen=True, eq=False)
class FrozenGraph:
    """A graph's ops and weights at one moment, which later passes cannot change."""

    ops: tuple[Op, ...]
    backend: str = ""  # the delegate or compiler whose passes work on it
    buffers: Mapping[Op, str] = field(default_factory=dict)  # each with its name in the model
    # By position, the outputs that are the new value of a buffer or an input. None where the
    # program's signature has fallen out of step with the graph.
    updates: Mapping[int, Op] | None = field(default_factory=dict)
    id: int | None = None  # the graph's id in the trace
    interface: Interface | None = None

    @cached_property
    def inputs(self) -> list[Op]:
        """The placeholders that are not weights."""
        return [op for op in self.ops if op.kind == "placeholder" and op.held is None]

    @cached_property
    def holders(self) -> dict[Op, Holder]:
        """The inputs and buffers in which a caller would notice a write."""
        if self.interface is None:
            return {**{op: index for index, op in enumerate(self.inputs)}, **self.buffers}
        names = self.interface.inputs
        return {**{op: names[op.id] for op in self.inputs if op.id in names}, **self.buffers}

    def described_by(self, interface: Interface, backend: str) -> FrozenGraph:
        """Return the same graph with a meaning given to its inputs and outputs."""
        plan = replace(self, backend=backend, interface=interface)
        ops = {key: op for op, key in plan.holders.items()}
        updated = ((index, output.updates) for index, output in enumerate(interface.outputs))
        return replace(plan, updates={index: ops[key] for index, key in updated if key in ops})

    @cached_property
    def outputs(self) -> list[Any]:
        return pytree.tree_leaves(self.ops[-1].args)

    @cached_property
    def bodies(self) -> list[Op]:
        """The nodes that refer to a branch or a loop's body, at any depth."""
        return [op for op in self.walk() if isinstance(op.held, FrozenGraph)]

    def downstream(self, sources: Iterable[Op]) -> set[Op]:
        """Return the given ops and all that are computed from them."""
        found = set(sources)
        for op in self.walk():
            inner = op.held.ops[-1:] if isinstance(op.held, FrozenGraph) else ()
            if not found.isdisjoint((*op.inputs, *inner)):
                found.add(op)
        return found

    def walk(self) -> Iterator[Op]:
        """Yield its ops, and those of its branches and loop bodies."""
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


@dataclass(frozen=True, eq=False)
class Fusion:
    """A call that only a compiler can run, with the ops that it replaced and that run instead."""

    pattern: str
    plan: FrozenGraph | None  # it has a placeholder for each operand; None if the ops are unknown


def freeze(
    graph: LiveGraph, copy: bool = False, substitutes: Mapping[Any, Any] | None = None
) -> FrozenGraph:
    """Return a frozen copy of a live graph, with its ops in an order that can be run.

    Unless `copy` is set, it shares the weights and submodules, which passes may edit in place.
    `substitutes` maps a branch's module to the module that replaces it, and a call's target to
    the Fusion that it stands for. Raises BrokenGraph.
    """
    weights = {**_subclass_weights(graph), **graph.weights}
    freezer = _Freezer(graph.id_of, graph.info_of, graph.info.backend, substitutes or {})
    frozen = freezer.freeze(graph.module, weights, graph.graph)
    for op in frozen.walk() if copy else ():
        if isinstance(op.held, torch.Tensor | torch.nn.Module):
            object.__setattr__(op, "held", deepcopy(op.held))
    return _with_state(replace(frozen, id=graph.info.id), graph.module, graph.program)


def freeze_program(program: Any) -> FrozenGraph:
    """Return a frozen copy of an ExportedProgram that is not being recorded."""
    frozen = _Freezer().freeze(program.graph_module, lifted_weights(program, program.graph))
    return _with_state(frozen, program.graph_module, program)


def lifted_weights(program: Any, graph: fx.Graph) -> dict[fx.Node, Any]:
    """Return the weight that an ExportedProgram holds for each placeholder of a graph."""
    stored = {**program.constants, **program.state_dict}
    placeholders = graph.find_nodes(op="placeholder")
    specs = zip(placeholders, program.graph_signature.input_specs, strict=False)
    return {node: stored[spec.target] for node, spec in specs if spec.target in stored}


def freeze_match(
    nodes: Iterable[fx.Node], operands: Sequence[fx.Node], result: fx.Node
) -> FrozenGraph | None:
    """Return a graph of the nodes that a pattern matched, or None if they read other nodes too."""
    inputs = [
        Op(None, node.name, "placeholder", node.name, (), {}, (), {}, None) for node in operands
    ]
    ops = dict(zip(operands, inputs, strict=True))
    try:
        calls = _Freezer().add(
            sorted(set(nodes) - set(operands)), ops, result.graph.owning_module, {}
        )
        output = Op(
            None, "output", "output", "output", (ops[result],), {}, (ops[result],), {}, None
        )
    except (BrokenGraph, KeyError):
        return None
    return FrozenGraph((*inputs, *calls, output))


def runnable_order(operands: Mapping[Any, Sequence[Any]]) -> list[Any]:
    """Sort nodes so that each follows its operands, and otherwise keep their order.

    Inductor's patterns leave nodes out of order until a later pass sorts them in the same way.
    Raises BrokenGraph if a node reads a missing node, or depends on itself.
    """
    pending, ready = list(reversed(list(operands))), dict[Any, None]()
    waiting = defaultdict(list)
    while pending:
        node = pending.pop()
        if missing := [source for source in operands[node] if source not in ready]:
            waiting[missing[-1]].append(node)
        else:
            ready[node] = None
            pending += reversed(waiting.pop(node, ()))
    if waiting:
        raise BrokenGraph("a node reads one that is missing, or depends on itself")
    return list(ready)


def _subclass_weights(graph: LiveGraph) -> dict[fx.Node, torch.Tensor]:
    """Return the weights that the recorder cannot read, such as torchao's quantized tensors."""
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


@dataclass(frozen=True)
class _Freezer:
    id_of: Callable[[fx.Node], int | None] = lambda node: None
    info_of: Callable[[fx.Graph], Any] = lambda graph: None
    backend: str = ""
    substitutes: Mapping[Any, Any] = field(default_factory=dict)

    def freeze(
        self, module: Any, weights: Mapping[fx.Node, Any], graph: fx.Graph | None = None
    ) -> FrozenGraph:
        graph = graph or module.graph
        nodes = runnable_order({node: node.all_input_nodes for node in graph.nodes})
        ops = self.add(sorted(nodes, key=lambda node: node.op == "output"), {}, module, weights)
        if not ops or ops[-1].kind != "output":
            raise BrokenGraph("the graph has no output")
        info = self.info_of(graph)
        return FrozenGraph(tuple(ops), self.backend, id=info.id if info else None)

    def add(
        self,
        nodes: Sequence[fx.Node],
        ops: dict[fx.Node, Op],
        module: Any,
        weights: Mapping[fx.Node, Any],
    ) -> list[Op]:
        inputs: list[Op] = []

        def operand(node: fx.Node) -> Op:
            inputs.append(ops[node])
            return ops[node]

        for node in nodes:
            inputs.clear()
            try:
                args, kwargs = fx.node.map_arg((node.args, node.kwargs), operand)
                held = self._held(node, module, weights)
            except (KeyError, AttributeError) as error:
                raise BrokenGraph(f"{node.name} refers to something that is missing") from error
            facts = (args, kwargs, tuple(inputs), dict(node.meta), held)
            ops[node] = Op(self.id_of(node), node.name, node.op, node.target, *facts)
        return [ops[node] for node in nodes]

    def _held(self, node: fx.Node, module: Any, weights: Mapping[fx.Node, Any]) -> Any:
        if node.op == "call_function":
            return self.substitutes.get(node.target) if isinstance(node.target, partial) else None
        is_attribute = node.op in ("get_attr", "call_module")
        held = attrgetter(str(node.target))(module) if is_attribute else weights.get(node)
        if is_attribute and node.target == getattr(module, "fx_const_folded_attrs_name", None):
            # `split_const_subgraphs` computes its constants only when the module is first called.
            with torch.no_grad():
                held = module.const_subgraph_module()
        if isinstance(held, fx.GraphModule):
            return self.freeze(self.substitutes.get(held, held), {})
        if type(held).__name__ == "LoweredBackendModule":
            return Delegate(held)
        # A detached tensor keeps its contents if a pass later assigns to the weight's `.data`.
        return held.detach() if isinstance(held, torch.Tensor) else held
