"""Exports a part of a program as a program of its own, fed with the values that it really saw."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import fx, nn
from torch.export import ExportedProgram, ShapesCollection
from torch.export.graph_signature import InputKind, InputSpec, OutputKind
from torch.utils import _pytree as pytree

from passviz.backends.dynamic import dynamic_dims
from passviz.interpret.frozen import FrozenGraph, freeze_program
from passviz.interpret.inputs import inputs_for, model_inputs
from passviz.interpret.replay import OpFailed, replay
from passviz.interpret.semantics.base import NotComparable
from passviz.tools.reduce.jobs import Cut, Selection
from passviz.tools.reduce.live.cutting.branches import edit_branch

_WEIGHTS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)

SEED = 20  # not 0, from which a user's untrained weights and inputs tend to come


def save_cut(program: ExportedProgram, inputs_file: str | None, cut: Cut) -> None:
    inputs, selection = model_inputs(program, inputs_file), cut.selection
    if cut.branch:
        edit_branch(program, cut.branch)
        selection = _everything(program)
    if selection:
        program = _Part(program, _values(program, inputs), selection).export()
    else:
        program.example_inputs = pytree.tree_unflatten(inputs, program.call_spec.in_spec)
    if cut.random_weights:
        scramble(program, inputs_too=cut.random_inputs)
    with open(cut.path, "wb") as file:
        torch.export.save(program, file)


def _everything(program: ExportedProgram) -> Selection:
    calls = [node.name for node in program.graph.nodes if node.op == "call_function"]
    outputs = (name for name in program.graph_signature.user_outputs if name in calls)
    return Selection(tuple(calls), tuple(outputs))


def _values(program: ExportedProgram, inputs: Sequence[Any]) -> Callable[[str], Any]:
    plan = freeze_program(program)
    ops = {op.name: op for op in plan.ops}
    try:
        values = replay(plan, inputs).values
    except (OpFailed, NotComparable):  # such as a custom op that has no eager kernel
        values = dict(zip(plan.inputs, inputs, strict=True))

    def value_of(name: str) -> Any:
        if ops[name] in values:
            return values[ops[name]]
        return inputs_for(FrozenGraph((replace(ops[name], kind="placeholder"),)), {})[0]

    return value_of


class _Part:
    def __init__(
        self, program: ExportedProgram, value_of: Callable[[str], Any], selection: Selection
    ) -> None:
        self._program, self._value_of = program, value_of
        self._root, self._graph = nn.Module(), fx.Graph()
        self._nodes = {node.name: node for node in program.graph.nodes}
        self._specs = {spec.arg.name: spec for spec in program.graph_signature.input_specs}
        self._bridges = dict(selection.bridges)
        self._made: dict[str, Any] = {}
        self._weights: dict[int, fx.Node] = {}  # tied ones stay tied
        self._examples: list[torch.Tensor] = []
        self._shapes = ShapesCollection()
        # What `program.module()` adds, a script's trace has seen, and the program has not.
        for name in filter(self._nodes.__contains__, selection.keep):
            self._made[name] = self._graph.node_copy(self._nodes[name], self._operand)
        self._write_back(set(selection.keep))
        results = tuple(self._made[name] for name in selection.outputs if name in self._made)
        self._graph.output(results[0] if len(results) == 1 else results)
        first = next(node for node in self._graph.nodes if node.op != "placeholder")
        for node in self._graph.find_nodes(op="placeholder"):
            first.prepend(node)

    def export(self) -> ExportedProgram:
        module = fx.GraphModule(self._root, self._graph)
        shapes = self._shapes if len(self._shapes) else None
        return torch.export.export(module, tuple(self._examples), dynamic_shapes=shapes)

    def _operand(self, node: fx.Node) -> Any:
        name = self._bridges.get(node.name, node.name)
        if name not in self._made:
            self._made[name] = self._source(self._nodes[name])
        return self._made[name]

    def _source(self, node: fx.Node) -> Any:
        spec = self._specs.get(node.name)
        if spec and spec.kind in _WEIGHTS:
            return self._weight(spec)
        if node.op == "get_attr":
            setattr(self._root, node.name, getattr(self._program.graph_module, node.target))
            return self._graph.get_attr(node.name)
        value = self._value_of(node.name)
        if not isinstance(value, torch.Tensor):
            return value
        layout = torch.preserve_format if spec else torch.contiguous_format
        example = value.detach().clone(memory_format=layout)
        if dims := dynamic_dims(node.meta.get("val"), self._program):
            self._shapes[example] = dims
        self._examples.append(example)
        return self._graph.placeholder(node.name if spec else f"from_{node.name}")

    def _weight(self, spec: InputSpec) -> fx.Node:
        stored = {**self._program.constants, **self._program.state_dict}[spec.target]
        if id(stored) not in self._weights:
            # A copy, or a view would bring all of its base along into the file.
            tensor = stored.detach().clone()
            name = spec.target.replace(".", "_")
            name = name if name.isidentifier() and not hasattr(self._root, name) else spec.arg.name
            if spec.kind is InputKind.PARAMETER:
                self._root.register_parameter(name, nn.Parameter(tensor, stored.requires_grad))
            else:
                self._root.register_buffer(name, tensor)
            self._weights[id(stored)] = self._graph.create_node("get_attr", name)
        return self._weights[id(stored)]

    def _write_back(self, kept: set[str]) -> None:
        """A functional program returns the new values of what it mutates."""
        holders = {spec.target or name: name for name, spec in self._specs.items()}
        for spec in self._program.graph_signature.output_specs:
            mutates = spec.kind in (OutputKind.BUFFER_MUTATION, OutputKind.USER_INPUT_MUTATION)
            if mutates and spec.arg.name in kept and holders[spec.target] in self._made:
                operands = (self._made[holders[spec.target]], self._made[spec.arg.name])
                self._graph.call_function(torch.ops.aten.copy_.default, operands)


def scramble(program: ExportedProgram, inputs_too: bool) -> None:
    like = partial(random_like, generator=torch.Generator().manual_seed(SEED))
    drawn: dict[int, torch.Tensor] = {}  # tied weights stay tied
    for store in (program.state_dict, program.constants):
        for key, old in list(store.items()):
            if isinstance(old, torch.Tensor):
                new = drawn.setdefault(id(old), like(old))
                is_parameter = isinstance(old, nn.Parameter)
                store[key] = nn.Parameter(new, old.requires_grad) if is_parameter else new
    if inputs_too:
        program.example_inputs = pytree.tree_map_only(torch.Tensor, like, program.example_inputs)


def random_like(old: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Only its magnitude, and whether it has negative values, carry over. So variances and
    scales stay positive, zeros stay zeros, and indices stay in range."""
    new = torch.empty_like(old, requires_grad=False)
    if old.numel() == 0:
        return new
    if old.dtype == torch.bool:
        return new.copy_(torch.rand(old.shape, generator=generator) < 0.5)
    if not (old.is_floating_point() or old.is_complex()):
        low, high = int(old.min()), int(old.max())
        bounds = (min(low, 0), max(high, 0) + 1)
        return new.copy_(torch.randint(*bounds, old.shape, generator=generator))
    values = (old.real if old.is_complex() else old).detach().double().nan_to_num(0.0, 0.0, 0.0)
    scale = values.abs().max().log2().ceil().exp2()
    draws = torch.rand(old.shape, generator=generator, dtype=torch.float64)
    return new.copy_(scale * (2 * draws - 1 if (values < 0).any() else (1 + draws) / 2))
