"""Short, stable text for the objects that passes keep in `meta` and in arguments.

`repr` will not do: it holds addresses, reads fake tensors, and can run to megabytes.
"""

from __future__ import annotations

import enum
import zlib
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from math import prod
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import torch
from torch import fx

from passviz.capture.snapshots.constants import Fingerprints, is_real
from passviz.capture.snapshots.values import SYMBOLIC, describe_value
from passviz.capture.snapshots.witness import Witness

# What any retrace or copy rewrites, what a node's origin shows, and the partitioner's scratch.
_BOOKKEEPING = frozenset(
    {
        "val",
        "example_value",
        "eager_input_vals",
        "tensor_meta",
        "from_node",
        "seq_nr",
        "debug_handle",
        "unbacked_bindings",
        "stack_trace",
        "nn_module_stack",
        "source_fn_stack",
        "torch_fn",
        "original_aten",
        "desc",
        "mutation_region_id",
        "submodule_program",
        "submodule_output_node",
        "toplevel_input_specs_to_delete",
        "toplevel_output_specs_to_delete",
    }
)
_USUAL_IN_A_SPEC = {
    "const": "False",
    "alignment": "16",
    "requires_grad": "False",
    "layout": "torch.strided",
    "is_sparse": "False",
    "lifetime": "[None, None]",
    "storage_base_offset": "0",
    "shape_dynamism": "TensorShapeDynamism.STATIC",
    "device": "DeviceType.CPU",
    "device_index": "0",
}
_SCALARS = frozenset({int, float, bool, str, type(None), complex, bytes})
_NAMED = (type, FunctionType, BuiltinFunctionType, MethodType)
_PLAIN = (torch.dtype, torch.device, torch.layout, torch.memory_format, torch.qscheme, slice)
_OPAQUE = (torch.nn.Module, fx.Graph, torch.export.ExportedProgram)
_MAX_CHARS = 1000
_MAX_ITEMS = 8
_MAX_DEPTH = 5
_MAX_KNOWN = 50_000


class Briefs:
    def __init__(self, id_of: Callable[[fx.Node], int | None], fingerprints: Fingerprints) -> None:
        self._id_of = id_of
        self._fingerprints = fingerprints
        self._witness = Witness()  # of what is being described
        self._known: dict[int, tuple[object, str, Witness]] = {}  # retraces share meta's values

    def forget(self) -> None:
        self._known.clear()

    def meta(self, meta: Mapping[Any, Any], witness: Witness) -> tuple[tuple[str, str], ...]:
        """`witness` learns what must stay the same for the result to hold."""
        witness.watch(meta.values())
        keys = meta.keys() - _BOOKKEEPING
        if not keys:
            return ()
        witness.watch(meta.keys())
        pairs = [(str(key), self._remembered(meta[key], witness)) for key in keys]
        # Export leaves an empty `custom` on some nodes and not on others.
        return tuple(sorted(pair for pair in pairs if pair != ("custom", "{}")))

    def text(self, thing: Any) -> str:
        self._witness = Witness()
        text = self._text(thing, _MAX_DEPTH)
        return text if len(text) <= _MAX_CHARS else f"{text[:_MAX_CHARS]}… {_checksum(text)}"

    def _remembered(self, thing: Any, witness: Witness) -> str:
        known = self._known.get(id(thing))
        if known is None or not known[2].holds():
            if len(self._known) > _MAX_KNOWN:
                self.forget()
            known = self._known[id(thing)] = thing, self.text(thing), self._witness
        witness.include(known[2])
        return known[1]

    def _text(self, thing: Any, depth: int) -> str:
        if type(thing) in _SCALARS:
            return repr(thing)
        if isinstance(thing, (list, tuple)) and not hasattr(thing, "_fields"):
            return self._sequence(thing, depth)
        if isinstance(thing, enum.Enum):
            return f"{type(thing).__name__}.{thing.name}"
        if isinstance(thing, _PLAIN + SYMBOLIC) or hasattr(type(thing), "free_symbols"):
            return str(thing)
        if isinstance(thing, fx.Node):
            node_id = self._id_of(thing)
            self._witness.certain &= node_id is not None
            return f"node {node_id or '?'}"
        if isinstance(thing, torch.Tensor):
            return self._tensor(thing)
        if isinstance(thing, _NAMED) or type(thing).__name__.endswith("Overload"):
            return str(getattr(thing, "__name__", "?"))
        if depth == 0 or isinstance(thing, _OPAQUE):
            return type(thing).__name__
        return self._container(thing, partial(self._text, depth=depth - 1))

    def _sequence(self, items: Any, depth: int) -> str:
        plain = _SCALARS.issuperset(map(type, items))
        if isinstance(items, list):
            self._witness.watch(items, plain)
        if plain:
            if len(items) <= _MAX_ITEMS:
                return repr(list(items))
            numbers = not isinstance(items[0], (str, bytes, type(None)))
            digest = f"{hash(tuple(items)) & 0xFFFFFFFF:08x}" if numbers else _checksum(repr(items))
            return f"{repr(list(items[:3]))[:-1]}, … {len(items)} in all, {digest}]"
        return f"[{', '.join(self._text(item, depth - 1) for item in items)}]" if depth else "[…]"

    def _container(self, thing: Any, inner: Callable[[Any], str]) -> str:
        witness = self._witness
        if isinstance(thing, Mapping):
            witness.watch(thing.keys())
            witness.watch(thing.values())
            return f"{{{', '.join(f'{inner(k)}: {inner(v)}' for k, v in thing.items())}}}"
        if isinstance(thing, (set, frozenset)):
            witness.watch(thing)
            return f"{{{', '.join(sorted(map(inner, thing)))}}}"
        if isinstance(thing, partial):
            return f"partial({inner(thing.func)}, {inner(thing.keywords)})"
        if type(thing).__module__ == "numpy":
            witness.certain = False
            return inner(thing.tolist()) if hasattr(thing, "tolist") else type(thing).__name__
        if isinstance(thing, tuple):
            fields = dict(zip(thing._fields, thing, strict=True))  # type: ignore[attr-defined]
        else:
            slots = getattr(type(thing), "__slots__", ())
            fields = getattr(thing, "__dict__", None) or {s: getattr(thing, s, None) for s in slots}
            witness.watch(getattr(thing, "__dict__", {}).values())
            witness.certain &= not slots
        if type(thing).__name__ == "TensorSpec":
            return _spec_text({name: inner(value) for name, value in fields.items()})
        shown = [f"{name}={inner(value)}" for name, value in fields.items() if value is not None]
        return f"{type(thing).__name__}({', '.join(shown)})"

    def _tensor(self, tensor: torch.Tensor) -> str:
        self._witness.certain = False
        value = describe_value(tensor)
        text = f"{value.dtype}{list(value.shape or ())}" if value else "tensor"
        constant = self._fingerprints.of(tensor) if is_real(tensor) else None
        return f"{text} {constant.low}..{constant.high} {constant.digest}" if constant else text


def _spec_text(fields: dict[str, str]) -> str:
    """Every node gets a TensorSpec, whose usual fields would bury what memory planning sets."""
    shape = fields.pop("shape", "")
    tensor = fields.pop("scalar_type", "").removeprefix("torch.") + shape.replace(" ", "")
    usual = _USUAL_IN_A_SPEC | _contiguous_layout(shape)
    unusual = (f"{k}={v}" for k, v in fields.items() if v not in ("None", usual.get(k)))
    return f"Spec({', '.join([tensor, *unusual])})"


@lru_cache(maxsize=1 << 12)
def _contiguous_layout(shape: str) -> dict[str, str]:
    sizes = [size for size in shape.strip("[]").split(", ") if size]
    layout = {"dim_order": repr(list(range(len(sizes))))}
    if all(map(str.isdecimal, sizes)):
        layout["stride"] = repr([prod(map(int, sizes[i + 1 :])) for i in range(len(sizes))])
    return layout


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"
