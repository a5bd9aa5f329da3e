"""Runs a model that keeps state in eager, call after call, as the runtime would."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from passviz.interpret.frozen import FrozenGraph, Op
from passviz.interpret.replay import Replay, replay


@dataclass(frozen=True)
class StatefulGraph:
    """A functional graph, whose leading outputs are the new values of some buffers."""

    plan: FrozenGraph
    buffers: Mapping[int, Op]  # by output

    @staticmethod
    def of(plan: FrozenGraph, program: Any) -> StatefulGraph | None:
        if program is None or len(program.graph_signature.output_specs) != len(plan.outputs):
            return None
        signature = program.graph_signature
        by_name = {op.name: op for op in plan.ops if op.held is not None}
        by_key = {key: by_name.get(name) for name, key in signature.inputs_to_buffers.items()}
        specs = enumerate(signature.output_specs)
        buffers = {index: op for index, spec in specs if (op := by_key.get(spec.target))}
        return StatefulGraph(plan, buffers) if buffers else None

    def two_calls(self, inputs: Sequence[Any], from_zero: bool = False) -> list[Replay]:
        """The second shows whether the first one's state was kept."""
        start = {op: torch.zeros_like(op.held) for op in self.buffers.values() if from_zero}
        first = replay(self.plan, inputs, state=start)
        state = {op: first.outputs[index] for index, op in self.buffers.items()}
        return [first, replay(self.plan, inputs, state=state)]
