"""Reads a method's inputs and mutable buffers from the program that the emitter wrote."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from executorch.exir import schema

from passviz.capture.observer import LiveProgram
from passviz.tools.check.live.method import MethodCheck


@dataclass(frozen=True)
class EmittedBuffer:
    """A buffer that lives in planned memory, and so can change."""

    value: int  # its index among the method's values
    place: tuple[int, int]  # arena and offset
    is_initialized: bool  # the program holds its initial value
    is_shareable: bool  # its arena holds nothing but buffers, so methods can be given the same one


@dataclass(frozen=True, eq=False)
class EmittedMethod:
    """A method of the finished program, with the checks that followed it there."""

    name: str
    index: int
    plan: Any  # its ExecutionPlan
    check: MethodCheck
    buffers: Mapping[str, EmittedBuffer]  # by name in the model
    writes: frozenset[str]

    @property
    def label(self) -> str:
        return "" if self.check.info.name == "forward" else self.check.info.name

    @property
    def unplanned(self) -> frozenset[str]:
        """The mutable buffers whose memory the application has to supply."""
        return self.writes - self.buffers.keys()

    @property
    def moves_branch_results(self) -> bool:
        """Whether a cond's result is its branch's own tensor rather than a copy."""
        calls = (each.instr_args for chain in self.plan.chains for each in chain.instructions)
        return any(isinstance(call, schema.MoveCall) for call in calls)

    def is_text(self, value: int) -> bool:
        return isinstance(self.plan.values[value].val, schema.String)

    def input_sizes(self) -> list[list[int] | None]:
        """Return the largest shape of each input, or None for one that is not a tensor."""
        inputs = (self.plan.values[value].val for value in self.plan.inputs)
        return [each.sizes if isinstance(each, schema.Tensor) else None for each in inputs]


def emitted_method(program: LiveProgram, name: str, check: MethodCheck) -> EmittedMethod:
    plans = program.manager.executorch_program.execution_plan
    index = next(i for i, plan in enumerate(plans) if plan.name == name)
    exported = program.manager.exported_program(name)
    signature = exported.graph_signature
    buffers = {}
    # The emitter begins with one value for each placeholder.
    placeholders = exported.graph.find_nodes(op="placeholder")
    keys = dict(enumerate(signature.inputs_to_buffers.get(node.target) for node in placeholders))
    tensors = {value: each.val for value, each in enumerate(plans[index].values)}
    places = {
        value: (memory.memory_id, memory.memory_offset)
        for value, tensor in tensors.items()
        if (memory := getattr(tensor, "allocation_info", None))
    }
    # A view of a buffer, or the result of an in-place op on it, starts where the buffer does.
    state = {place for value, place in places.items() if keys.get(value)}
    mixed_arenas = {place[0] for place in places.values() if place not in state}
    for value, place in places.items():
        if key := keys.get(value):
            location = getattr(tensors[value].extra_tensor_info, "location", None)
            is_external = location == schema.TensorDataLocation.EXTERNAL
            stored = tensors[value].data_buffer_idx > 0 or is_external
            buffers[key] = EmittedBuffer(value, place, stored, place[0] not in mixed_arenas)
    writes = frozenset(signature.buffers_to_mutate.values())
    return EmittedMethod(name, index, plans[index], check, buffers, writes)
