"""Finds what feeds placeholders and attribute nodes at this moment."""

from __future__ import annotations

from collections.abc import Iterable
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._subclasses import FakeTensor

from passviz.capture.frameworks import delegated_program
from passviz.trace.node import Role

SpecIndex = dict[tuple[int, str], int]  # where in which signature a name was last found

_ROLES: dict[str, Role] = {
    "PARAMETER": "parameter",
    "BUFFER": "buffer",
    "CONSTANT_TENSOR": "constant",
    "CUSTOM_OBJ": "constant",
}


_SPEC_FACTS = attrgetter("arg.name", "kind", "target")


class BoundValue(NamedTuple):
    """The live input, weight or subgraph behind a placeholder or an attribute node."""

    role: Role
    key: str = ""
    value: Any = None  # None where it cannot be found


class BindingFinder:
    """Finds the value behind a node. Mid-pass a graph can be ahead of every signature, so
    several programs are asked in turn."""

    def __init__(self, programs: Iterable[Any], modules: Iterable[Any], index: SpecIndex) -> None:
        self._index = index
        self._searched: dict[int, dict[str, int]] = {}
        self._programs = list(programs)
        self._modules = [module for module in modules if module is not None]
        self._stores = [s for each in self._programs for s in (each.state_dict, each.constants)]

    def of(self, node: fx.Node, known: BoundValue | None = None) -> BoundValue | None:
        if node.op == "placeholder":
            return self._placeholder(node, known)
        value = self._attribute(node.target)
        if value is None:
            return known
        if isinstance(value, fx.GraphModule) or delegated_program(value) is not None:
            return BoundValue("graph", node.target, value)
        if node.op == "call_module":
            return None
        role: Role = "parameter" if isinstance(value, torch.nn.Parameter) else "constant"
        # An unlifted buffer is still a buffer.
        return BoundValue(
            "buffer" if known and known.role == "buffer" else role, node.target, value
        )

    def tables(self) -> list[object]:
        """All that `of` reads to find a placeholder's value, in a form that compares quickly."""
        # Successive programs mostly share theirs.
        signatures = (each.graph_signature.input_specs for each in self._programs)
        distinct = {id(specs): specs for specs in signatures}.values()
        stores = {id(store): store for store in self._stores}.values()
        return [
            *([*map(_SPEC_FACTS, specs)] for specs in distinct),
            *(([*store], [*map(id, store.values())]) for store in stores),
        ]

    def _placeholder(self, node: fx.Node, known: BoundValue | None) -> BoundValue:
        spec = self._spec(node)
        if spec is not None:
            role, key = _ROLES.get(spec.kind.name, "input"), spec.target or ""
        else:
            role, key = (known.role, known.key) if known else ("input", "")
        if role == "input":
            return BoundValue("input")
        for store in self._stores:
            # Partitioners work on a copy of the program whose weights are fake.
            if key in store and not isinstance(store[key], FakeTensor):
                return BoundValue(role, key, store[key])
        return BoundValue(role, key, known.value if known and known.key == key else None)

    def _spec(self, node: fx.Node) -> Any:
        names = node.name, node.target
        for place, program in enumerate(self._programs):
            specs = program.graph_signature.input_specs
            position = self._index.get((place, node.name), len(specs))
            if position >= len(specs) or specs[position].arg.name not in names:
                positions = self._positions(place, specs)
                position = positions.get(node.name, positions.get(node.target, len(specs)))
                self._index[place, node.name] = position
            if position < len(specs):
                return specs[position]
        return None

    def _positions(self, place: int, specs: Any) -> dict[str, int]:
        if place not in self._searched:
            self._searched[place] = {spec.arg.name: index for index, spec in enumerate(specs)}
        return self._searched[place]

    def _attribute(self, path: Any) -> Any:
        for value in self._modules:
            for name in str(path).split("."):
                value = getattr(value, name, None)
            if value is not None:
                return value
        return None
