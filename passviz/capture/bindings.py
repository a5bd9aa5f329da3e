"""Finds what feeds placeholders and attribute nodes at this moment."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import torch
from torch import fx

Role = Literal["input", "parameter", "buffer", "constant", "graph"]

_ROLES: dict[str, Role] = {
    "PARAMETER": "parameter",
    "BUFFER": "buffer",
    "CONSTANT_TENSOR": "constant",
    "CUSTOM_OBJ": "constant",
}


class Feed(NamedTuple):
    role: Role
    key: str = ""
    value: Any = None  # None where it cannot be found


class Feeds:
    """Mid-pass, a graph can be ahead of every signature, so several programs are asked in turn."""

    def __init__(self, programs: Iterable[Any], modules: Iterable[Any]) -> None:
        self._programs = list(programs)
        self._modules = [module for module in modules if module is not None]
        self._specs: dict[str, Any] | None = None

    def of(self, node: fx.Node, known: Feed | None = None) -> Feed | None:
        if node.op == "placeholder":
            return self._placeholder(node, known)
        value = self._attribute(node.target)
        if value is None:
            return known
        if isinstance(value, fx.GraphModule) or lowered_program(value) is not None:
            return Feed("graph", node.target, value)
        if node.op == "call_module":
            return None
        role: Role = "parameter" if isinstance(value, torch.nn.Parameter) else "constant"
        # An unlifted buffer is still a buffer.
        return Feed("buffer" if known and known.role == "buffer" else role, node.target, value)

    def _placeholder(self, node: fx.Node, known: Feed | None) -> Feed:
        if self._specs is None:
            self._specs = {
                getattr(spec.arg, "name", ""): spec
                for program in reversed(self._programs)
                for spec in program.graph_signature.input_specs
            }
        spec = self._specs.get(node.name) or self._specs.get(node.target)
        if spec is not None:
            role, key = _ROLES.get(spec.kind.name, "input"), spec.target or ""
        else:
            role, key = (known.role, known.key) if known else ("input", "")
        if role == "input":
            return Feed("input")
        stores = (s for program in self._programs for s in (program.state_dict, program.constants))
        values = (store[key] for store in stores if key in store)
        # Partitioners work on a copy of the program whose weights are fake.
        real = (v for v in values if not isinstance(v, torch._subclasses.FakeTensor))
        return Feed(role, key, next(real, known.value if known and known.key == key else None))

    def _attribute(self, path: Any) -> Any:
        for value in self._modules:
            for name in str(path).split("."):
                value = getattr(value, name, None)
            if value is not None:
                return value
        return None


def lowered_program(module: Any) -> Any:
    """The partition that a delegate was compiled from, if `module` is one."""
    return vars(module).get("_original_exported_program") if hasattr(module, "backend_id") else None
