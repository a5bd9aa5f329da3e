"""Exports a part of a program as a program of its own, with the inputs that it had in the whole."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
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
from passviz.tools.reduce.jobs import MODEL_MARK, Cut, ModelTensors, Selection
from passviz.tools.reduce.live.cutting.branches import edit_branch
from passviz.tools.reduce.live.cutting.random_values import randomize

_WEIGHTS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
_FRAME = re.compile(r'File "(?:[^"\n]*/)?([^"/\n]*", line \d+, in \S+)')  # without its folder


def save_cut(program: ExportedProgram, inputs_file: str | None, cut: Cut) -> ModelTensors:
    inputs, selection = model_inputs(program, inputs_file), cut.selection
    if cut.branch:
        edit_branch(program, cut.branch)
        selection = _everything(program)
    if selection:
        program = _Part(program, _values(program, inputs), selection).export()
    else:
        program.example_inputs = pytree.tree_unflatten(inputs, program.call_spec.in_spec)
    weights = {**program.constants, **program.state_dict}
    program.example_inputs, tensors = randomize(weights, program.example_inputs, cut)
    save_reduced(program, cut.path)
    return tensors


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
    """Builds the module for a selection of a program's nodes."""

    def __init__(
        self, program: ExportedProgram, value_of: Callable[[str], Any], selection: Selection
    ) -> None:
        self._program, self._value_of = program, value_of
        self._root, self._graph = nn.Module(), fx.Graph()
        self._nodes = {node.name: node for node in program.graph.nodes}
        self._specs = {spec.arg.name: spec for spec in program.graph_signature.input_specs}
        self._substitutes = dict(selection.substitutes)
        self._made: dict[str, Any] = {}
        self._weights: dict[int, fx.Node] = {}  # by the id of the tensor, so tied ones stay tied
        self._examples: list[torch.Tensor] = []
        self._shapes = ShapesCollection()
        # A script's trace may have nodes that `program.module()` added, which the program lacks.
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
        name = self._substitutes.get(node.name, node.name)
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
            # It is copied, so that weights which share storage do not make the export alias.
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
        """Turn the mutations that a functional program returns as outputs back into writes."""
        holders = {spec.target or name: name for name, spec in self._specs.items()}
        for spec in self._program.graph_signature.output_specs:
            mutates = spec.kind in (OutputKind.BUFFER_MUTATION, OutputKind.USER_INPUT_MUTATION)
            if mutates and spec.arg.name in kept and holders[spec.target] in self._made:
                operands = (self._made[holders[spec.target]], self._made[spec.arg.name])
                self._graph.call_function(torch.ops.aten.copy_.default, operands)


def save_reduced(program: ExportedProgram, path: str) -> None:
    """Save a program with the mark of `reduce`, and with no folders or source in its metadata."""
    modules = (each for each in program.graph_module.modules() if isinstance(each, fx.GraphModule))
    for node in (node for module in modules for node in module.graph.nodes):
        if stack := node.meta.get("stack_trace"):
            frames = _FRAME.findall(stack)
            node.meta["stack_trace"] = "".join(f'  File "{frame}\n' for frame in frames)
    with open(path, "wb") as file:
        torch.export.save(program, file, extra_files={MODEL_MARK: ""})
