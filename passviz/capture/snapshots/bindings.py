"""Finds the current value behind each placeholder and attribute node."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import torch
from msgspec import Struct
from torch import fx
from torch._subclasses import FakeTensor

from passviz.capture.frameworks import delegated_program
from passviz.trace.node import Role

_ROLES: dict[str, Role] = {
    "PARAMETER": "parameter",
    "BUFFER": "buffer",
    "CONSTANT_TENSOR": "constant",
    "CUSTOM_OBJ": "constant",
}


_SPEC_FACTS = attrgetter("arg.name", "kind", "target")


class BoundValue(Struct):
    """The live input, weight or subgraph behind a placeholder or an attribute node."""

    role: Role
    key: str = ""
    value: Any = None  # None where it cannot be found
    is_real: bool = False  # set once it is known to be a tensor whose bytes can be read


class SpecIndex(Struct):
    """A cache of where one graph's placeholders were found in the programs' signatures."""

    positions: dict[tuple[int, str], int] = {}  # the last index of each name, by program
    looked_back: bool = False  # some placeholder was found only in an older program


class BindingFinder:
    """Finds the value behind a node. In the middle of a pass the graph may match no signature
    exactly, so several versions of the program are searched in turn."""

    def __init__(self, programs: Sequence[Any], modules: Sequence[Any], index: SpecIndex) -> None:
        self.unchanged = False  # every placeholder is known to have the same value as last time
        self._index = index
        self._searched: dict[int, dict[str, int]] = {}
        self._programs = programs
        self._modules = modules

    def of(self, node: fx.Node, known: BoundValue | None = None) -> BoundValue | None:
        if node.op == "placeholder":
            return self._placeholder(node, known)
        value = self.attribute(node.target)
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
        """Return everything that a placeholder's value depends on, in a form that compares
        quickly."""
        tables: dict[int, object] = {}  # successive programs mostly share theirs
        for program in self._programs if self._index.looked_back else self._programs[:1]:
            specs = program.graph_signature.input_specs
            if id(specs) not in tables:
                tables[id(specs)] = [*map(_SPEC_FACTS, specs)]
            for store in program.state_dict, program.constants:
                if id(store) not in tables:
                    tables[id(store)] = [*store], [*map(id, store.values())]
        return [*tables.values()]

    def _placeholder(self, node: fx.Node, known: BoundValue | None) -> BoundValue:
        spec = self._spec(node)
        if spec is not None:
            role, key = _ROLES.get(spec.kind._name_, "input"), spec.target or ""
        else:
            role, key = (known.role, known.key) if known else ("input", "")
        if role == "input":
            return BoundValue("input")
        for program in self._programs:
            for store in program.state_dict, program.constants:
                # Partitioners work on a copy of the program whose weights are fake.
                if key in store and not isinstance(store[key], FakeTensor):
                    return BoundValue(role, key, store[key])
            self._index.looked_back = True
        return BoundValue(role, key, known.value if known and known.key == key else None)

    def _spec(self, node: fx.Node) -> Any:
        names = node.name, node.target
        for place, program in enumerate(self._programs):
            specs = program.graph_signature.input_specs
            position = self._index.positions.get((place, node.name), len(specs))
            if position >= len(specs) or specs[position].arg.name not in names:
                positions = self._positions(place, specs)
                position = positions.get(node.name, positions.get(node.target, len(specs)))
                self._index.positions[place, node.name] = position
            if position < len(specs):
                return specs[position]
            self._index.looked_back = True
        return None

    def _positions(self, place: int, specs: Any) -> dict[str, int]:
        if place not in self._searched:
            self._searched[place] = {spec.arg.name: index for index, spec in enumerate(specs)}
        return self._searched[place]

    def attribute(self, path: Any) -> Any:
        for value in self._modules:
            for name in str(path).split("."):
                value = getattr(value, name, None)
            if value is not None:
                return value
        return None
