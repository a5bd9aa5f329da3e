"""Finds the node behind each instruction of a finished program, and what its delegates contain."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from passviz.capture.observer import IdOf
from passviz.capture.patches import Patches
from passviz.tools.profile.live.vela import VelaEstimate, VelaWatcher
from passviz.tools.profile.live.xnnpack import SerializedOp, XnnpackWatcher

Contents = Sequence[SerializedOp] | VelaEstimate


@dataclass(frozen=True)
class Instruction:
    """One instruction of a method."""

    kind: str  # its class in ExecuTorch's schema, such as "KernelCall"
    name: str  # a kernel's operator, as in "aten::add.out", or a delegate's backend
    node: int | None
    contents: Contents | None = None  # the ops inside a delegate, where they are known

    @property
    def is_kernel(self) -> bool:
        return self.kind == "KernelCall"

    @property
    def is_delegate(self) -> bool:
        return self.kind == "DelegateCall"


class EmissionWatcher:
    """Watches the backends serialize their partitions, and the emitter write the instructions.

    A node's `debug_handle` is not used, because nodes that emit nothing share their neighbour's.
    """

    def __init__(self, patches: Patches, id_of: IdOf) -> None:
        self._patches, self._id_of = patches, id_of
        # Both tables go by `id`, and hold their key's object so that its id is not reused.
        self._blobs: dict[int, tuple[bytes, Contents]] = {}
        self._emitted: dict[int, tuple[Any, Any]] = {}  # each instruction, with its fx node
        XnnpackWatcher(patches, id_of, self._note_blob)
        VelaWatcher(patches, id_of, self._note_blob)
        patches.after_import("executorch.exir.emit._emitter", self._hook)

    def take(self, plans: Sequence[Any]) -> dict[str, list[Instruction]]:
        """Return the instructions of each ExecutionPlan that has just been emitted."""
        methods = {
            plan.name: [self._described(plan, each) for each in plan.chains[0].instructions]
            for plan in plans
        }
        self._emitted.clear()
        return methods

    def _described(self, plan: Any, instruction: Any) -> Instruction:
        call, (_, node) = instruction.instr_args, self._emitted.get(id(instruction), (None, None))
        kind, node_id = type(call).__name__, node and self._id_of(node)
        if kind == "KernelCall":
            operator = plan.operators[call.op_index]
            return Instruction(kind, f"{operator.name}.{operator.overload}".rstrip("."), node_id)
        if kind != "DelegateCall":
            return Instruction(kind, kind, node_id)
        lowered = node and getattr(node.graph.owning_module, node.args[0].target, None)
        _, contents = self._blobs.get(id(getattr(lowered, "processed_bytes", None)), (None, None))
        return Instruction(kind, plan.delegates[call.delegate_index].id, node_id, contents)

    def _note_blob(self, blob: bytes, contents: Contents) -> None:
        self._blobs[id(blob)] = blob, contents

    def _hook(self, module: ModuleType) -> None:
        self._patches.intercept(module._Emitter.run_node, self._emit)

    def _emit(self, original: Any, emitter: Any, node: Any, /) -> Any:
        before = len(emitter.chain.instructions)
        result = original(emitter, node)
        for instruction in emitter.chain.instructions[before:]:
            # The nodes inside a branch or a loop have already claimed theirs.
            self._emitted.setdefault(id(instruction), (instruction, node))
        return result
