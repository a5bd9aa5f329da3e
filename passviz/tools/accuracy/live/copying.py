"""Makes private copies of the user's modules and graphs, sharing weights where that is safe."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from operator import attrgetter
from typing import Any

import torch
from torch import fx, nn
from torch.utils import _pytree as pytree

from passviz.capture.observer import LiveGraph
from passviz.capture.snapshots.constants import is_real, outside_modes
from passviz.interpret.frozen import FrozenGraph, freeze, freeze_program
from passviz.tools.accuracy.live.inlining import inlined
from passviz.trace import GraphInfo

Call = tuple[tuple[Any, ...], dict[str, Any]]


class ModuleCopier:
    """Deep-copies graph modules. Successive copies share the weights that have not changed."""

    def __init__(self) -> None:
        self._clones: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}  # with their originals

    def copy(self, module: fx.GraphModule) -> fx.GraphModule:
        held = [attrgetter(node.target)(module) for node in module.graph.find_nodes(op="get_attr")]
        tensors = filter(is_real, (*module.parameters(), *module.buffers(), *held))
        with outside_modes():
            return deepcopy(module, {id(tensor): self._clone(tensor) for tensor in tensors})

    def parameters(self, module: nn.Module) -> dict[str, torch.Tensor]:
        """Copy only a module's parameters, by name."""
        with outside_modes():
            return {name: self._clone(v) for name, v in module.named_parameters() if is_real(v)}

    def _clone(self, tensor: torch.Tensor) -> torch.Tensor:
        known = self._clones.get(id(tensor))
        if not (known and are_equal(*known)):
            # deepcopy refuses a buffer that a call under autograd has written to.
            known = self._clones[id(tensor)] = tensor, _like(tensor, tensor.detach().clone())
        return known[1]


def are_equal(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Compare values, since batch norm and writes to `.data` do not raise a tensor's version."""
    return a is b or ((a.dtype, a.device) == (b.dtype, b.device) and a.equal(b))


def shared_copy(module: nn.Module, replaced: Mapping[nn.Module, nn.Module] | None = None) -> Any:
    """Copy a tree of modules but not its tensors' memory, with some submodules `replaced`.

    Swapping or converting a weight of one tree leaves the other as it is. Never run the copy,
    because it would write to the buffers of the original.
    """
    memo: dict[int, Any] = {id(old): new for old, new in (replaced or {}).items()}
    for each in module.modules():
        for value in (*each._parameters.values(), *each._buffers.values(), *vars(each).values()):
            if isinstance(value, torch.Tensor):
                memo[id(value)] = _like(value, value.detach()) if is_real(value) else value
    return deepcopy(module, memo)


def _like(tensor: torch.Tensor, data: torch.Tensor) -> torch.Tensor:
    return nn.Parameter(data, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else data


def cloned_call(call: Call) -> Call:
    return pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), call)


def frozen(module: fx.GraphModule) -> FrozenGraph:
    return inlined(freeze(LiveGraph(GraphInfo(0, ""), module, None, {}, lambda node: None)))


def frozen_program(program: torch.export.ExportedProgram) -> FrozenGraph:
    return inlined(freeze_program(program))


def frozen_with_state(program: torch.export.ExportedProgram) -> FrozenGraph:
    """Freeze a program, with its own copy of the buffers, which the script may go on to change."""
    plan = frozen_program(program)
    for op in plan.ops:
        if is_real(op.held):
            own = op.held.detach()
            object.__setattr__(op, "held", own.clone() if op in plan.buffers else own)
    return plan
