"""One method as the emitter wrote it into the program: its inputs and its mutable buffers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from executorch.exir import schema

from passviz.capture.observer import LiveProgram
from passviz.tools.check.live.method import MethodCheck

_SHARED_ARENA = 2  # where `share_mutable_buffers` puts state, and the runtime looks for it


@dataclass(frozen=True)
class EmittedBuffer:
    """A buffer that lives in planned memory, and so can change."""

    value: int  # its index among the method's values
    place: tuple[int, int]  # arena and offset
    is_initialized: bool  # the program holds its first value

    @property
    def is_shareable(self) -> bool:
        return self.place[0] == _SHARED_ARENA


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
        """Whether a cond's result is its branch's very tensor, and no copy of it."""
        calls = (each.instr_args for chain in self.plan.chains for each in chain.instructions)
        return any(isinstance(call, schema.MoveCall) for call in calls)

    def is_text(self, value: int) -> bool:
        return isinstance(self.plan.values[value].val, schema.String)

    def input_sizes(self) -> list[list[int] | None]:
        """For each tensor input, the most that it can hold."""
        inputs = (self.plan.values[value].val for value in self.plan.inputs)
        return [each.sizes if isinstance(each, schema.Tensor) else None for each in inputs]


def emitted_method(program: LiveProgram, name: str, check: MethodCheck) -> EmittedMethod:
    plans = program.manager.executorch_program.execution_plan
    index = next(i for i, plan in enumerate(plans) if plan.name == name)
    exported = program.manager.exported_program(name)
    signature = exported.graph_signature
    buffers = {}
    # The emitter begins with one value for each placeholder.
    for value, node in enumerate(exported.graph.find_nodes(op="placeholder")):
        key, tensor = signature.inputs_to_buffers.get(node.target), plans[index].values[value].val
        if key and (memory := getattr(tensor, "allocation_info", None)):
            location = getattr(tensor.extra_tensor_info, "location", None)
            stored = tensor.data_buffer_idx > 0 or location == schema.TensorDataLocation.EXTERNAL
            buffers[key] = EmittedBuffer(value, (memory.memory_id, memory.memory_offset), stored)
    writes = frozenset(signature.buffers_to_mutate.values())
    return EmittedMethod(name, index, plans[index], check, buffers, writes)
