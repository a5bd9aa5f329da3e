"""Reads each method's memory plan from the specs that the planner filled in."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from executorch.exir import memory
from executorch.exir.tensor import TensorSpec
from torch import fx

from passviz.capture.observer import IdOf
from passviz.tools.size.result import PlannedArena, PlannedTensor


def planned_arenas(manager: Any, id_of: IdOf) -> Iterator[PlannedArena]:
    """Yield each method's non-empty arenas, or one empty arena if the method needs no memory."""
    for plan in manager.executorch_program.execution_plan:
        if plan.name not in manager.methods:
            continue
        timeline = _Timeline(id_of)
        timeline.add(manager.exported_program(plan.name).graph_module)
        # Memory id 0 is reserved for constants.
        sizes = [(i, size) for i, size in enumerate(plan.non_const_buffer_sizes) if i and size]
        for memory_id, size in sizes or [(1, 0)]:
            yield PlannedArena(plan.name, memory_id, size, tuple(timeline.tensors[memory_id]))


class _Timeline:
    """The planned tensors of a method, with its branches and bodies laid out one after another."""

    def __init__(self, id_of: IdOf) -> None:
        self.tensors: dict[int, list[PlannedTensor]] = defaultdict(list)  # by memory id
        self._id_of = id_of
        self._now = 0
        self._seen: set[int] = set()

    def add(self, module: fx.GraphModule) -> None:
        # Lifetimes are node indices from before the `free` nodes were inserted.
        nodes = [node for node in module.graph.nodes if node.target is not memory.free]
        producers = self._producers(nodes)
        spans = [self._span(module, node) for node in nodes]
        for spec, node in producers:
            first, last = spec.lifetime
            first = spans[0 if first is None else min(first, len(spans) - 1)][0]
            last = spans[-1 if last is None else min(last, len(spans) - 1)][1]
            dtype, shape = str(spec.dtype).removeprefix("torch."), tuple(map(int, spec.shape))
            place = int(spec.mem_offset), int(spec.allocated_memory), first, max(first, last)
            tensor = PlannedTensor(self._id_of(node), node.name, dtype, shape, *place)
            self.tensors[spec.mem_id].append(tensor)

    def _producers(self, nodes: list[fx.Node]) -> list[tuple[Any, fx.Node]]:
        """Return each spec that has its own storage, with the first op or input that has it."""
        found = []
        for node in sorted(nodes, key=lambda node: node.target is memory.alloc):
            for spec in () if node.target is memory.view else _specs(node.meta.get("spec")):
                is_placed = spec.mem_id is not None and spec.mem_offset is not None
                is_alias = getattr(spec, "storage_base", None) is not None
                if is_placed and not is_alias and id(spec) not in self._seen:
                    self._seen.add(id(spec))
                    found.append((spec, node))
        return found

    def _span(self, module: fx.GraphModule, node: fx.Node) -> tuple[int, int]:
        """Return the times at which a node begins and ends.

        One that computes nothing takes no time.
        """
        if node.target is memory.alloc:
            return self._now + 1, self._now + 1
        if node.op in ("placeholder", "get_attr") or node.target in (operator.getitem, memory.view):
            return self._now, self._now
        first = self._now = self._now + 1
        for operand in node.all_input_nodes:
            held = operand.op == "get_attr" and getattr(module, str(operand.target), None)
            if isinstance(held, fx.GraphModule):
                self._now += 1
                self.add(held)
        return first, self._now


def _specs(held: Any) -> Iterator[Any]:
    if type(held) is TensorSpec:  # a view's spec is a subclass, and shares its base's storage
        yield held
    elif isinstance(held, (list, tuple)):
        for each in held:
            yield from _specs(each)
