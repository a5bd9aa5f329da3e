"""Short, stable text for the objects that passes keep in `meta` and in arguments.

`repr` will not do: it holds addresses, reads fake tensors, and can run to megabytes.
"""

from __future__ import annotations

import enum
import zlib
from collections.abc import Callable, Collection, Mapping
from functools import partial
from itertools import starmap
from operator import eq, is_
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import torch
from torch import fx

from passviz.capture.frameworks import SCRATCH_META, dialect_op, special_text
from passviz.capture.snapshots.constants import Fingerprints, is_real
from passviz.capture.snapshots.values import SYMBOLIC, describe_value

_FEW = 8

# What any retrace or copy rewrites, and what a node's origin shows.
_BOOKKEEPING = SCRATCH_META | frozenset(
    {
        "val",
        "example_value",
        "eager_input_vals",
        "tensor_meta",
        "from_node",
        "seq_nr",
        "unbacked_bindings",
        "stack_trace",
        "nn_module_stack",
        "source_fn_stack",
        "torch_fn",
        "original_aten",
        "desc",
        "mutation_region_id",
        "output_stack_traces",
        "original_output_strides",
        "user_visible_output_idxs",
    }
)
_EMPTY_CUSTOM = ("custom", "{}")  # export leaves it on some nodes and not on others
_SCALARS = frozenset({int, float, bool, str, type(None), complex, bytes})
_NAMED = (type, FunctionType, BuiltinFunctionType, MethodType, torch._ops.OpOverload)
_PLAIN = (torch.dtype, torch.device, torch.layout, torch.memory_format, torch.qscheme, slice)
_OPAQUE = (torch.nn.Module, fx.Graph, torch.export.ExportedProgram)
_MAX_CHARS = 1000
_MAX_ITEMS = 8
_MAX_DEPTH = 5
_MAX_KNOWN = 50_000


class MutationCheck:
    """Tells quickly whether nested mutable data has changed since it was described.

    It compares by identity: `==` on a tensor or a symbolic size would run torch.
    """

    __slots__ = ("_numbers", "_parts", "certain")

    def __init__(self) -> None:
        self._parts: list[tuple[Collection[Any], tuple[Any, ...]]] = []
        self._numbers: tuple[tuple[Collection[Any], list[Any]], ...] = ()
        self.certain = True  # false once it has met something that can change unseen

    def watch(self, items: Collection[Any], scalars: bool = False) -> None:
        """`items` is live: a list, a set or a view of a dict."""
        if scalars and len(items) > _FEW:
            self._numbers += ((items, list(items)),)  # per-channel scales, compared in C
        else:
            self._parts.append((items, tuple(items)))

    def include(self, other: MutationCheck) -> None:
        self._parts += other._parts
        self._numbers += other._numbers
        self.certain &= other.certain

    def holds(self) -> bool:
        for items, were in self._parts:
            if len(items) != len(were) or not all(map(is_, items, were)):
                return False
        return self.certain and all(starmap(eq, self._numbers))


class MetaDescriber:
    """Turns `meta` and arguments into text, cached for as long as they do not change."""

    def __init__(self, id_of: Callable[[fx.Node], int | None], fingerprints: Fingerprints) -> None:
        self._id_of = id_of
        self._fingerprints = fingerprints
        self._mutations = MutationCheck()  # of what is being described
        # By id, since retraces share meta's values.
        self._known: dict[int, tuple[object, str, MutationCheck]] = {}

    def forget(self) -> None:
        self._known.clear()

    def meta(
        self, meta: Mapping[Any, Any], mutations: MutationCheck
    ) -> tuple[tuple[str, str], ...]:
        """`mutations` learns what must stay the same for the result to hold."""
        mutations.watch(meta.values())
        keys = meta.keys() - _BOOKKEEPING
        if not keys:
            return ()
        mutations.watch(meta.keys())
        pairs = [(str(key), self._remembered(meta[key], mutations)) for key in keys]
        if _EMPTY_CUSTOM in pairs:
            pairs.remove(_EMPTY_CUSTOM)
        pairs.sort()
        return tuple(pairs)

    def text(self, thing: Any) -> str:
        self._mutations = MutationCheck()
        text = self._text(thing, _MAX_DEPTH)
        return text if len(text) <= _MAX_CHARS else f"{text[:_MAX_CHARS]}… {_checksum(text)}"

    def _remembered(self, thing: Any, mutations: MutationCheck) -> str:
        known = self._known.get(id(thing))
        if known is None or not known[2].holds():
            if len(self._known) > _MAX_KNOWN:
                self.forget()
            known = self._known[id(thing)] = thing, self.text(thing), self._mutations
        mutations.include(known[2])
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
            self._mutations.certain &= node_id is not None
            return f"node {node_id or '?'}"
        if isinstance(thing, torch.Tensor):
            return self._tensor(thing)
        if isinstance(dialect_op(thing)[0], _NAMED):
            return str(getattr(thing, "__name__", "?"))
        if depth == 0 or isinstance(thing, _OPAQUE):
            return type(thing).__name__
        return self._container(thing, partial(self._text, depth=depth - 1))

    def _sequence(self, items: Any, depth: int) -> str:
        plain = _SCALARS.issuperset(map(type, items))
        if isinstance(items, list):
            self._mutations.watch(items, plain)
        if plain:
            if len(items) <= _MAX_ITEMS:
                return repr(list(items))
            numbers = not isinstance(items[0], (str, bytes, type(None)))
            digest = f"{hash(tuple(items)) & 0xFFFFFFFF:08x}" if numbers else _checksum(repr(items))
            return f"{repr(list(items[:3]))[:-1]}, … {len(items)} in all, {digest}]"
        return f"[{', '.join(self._text(item, depth - 1) for item in items)}]" if depth else "[…]"

    def _container(self, thing: Any, inner: Callable[[Any], str]) -> str:
        mutations = self._mutations
        if isinstance(thing, Mapping):
            mutations.watch(thing.keys())
            mutations.watch(thing.values())
            return f"{{{', '.join(f'{inner(k)}: {inner(v)}' for k, v in thing.items())}}}"
        if isinstance(thing, (set, frozenset)):
            mutations.watch(thing)
            return f"{{{', '.join(sorted(map(inner, thing)))}}}"
        if isinstance(thing, partial):
            return f"partial({inner(thing.func)}, {inner(thing.keywords)})"
        if type(thing).__module__ == "numpy":
            mutations.certain = False
            return inner(thing.tolist()) if hasattr(thing, "tolist") else type(thing).__name__
        if isinstance(thing, tuple):
            fields = dict(zip(thing._fields, thing, strict=True))  # type: ignore[attr-defined]
        else:
            slots = getattr(type(thing), "__slots__", ())
            fields = getattr(thing, "__dict__", None) or {s: getattr(thing, s, None) for s in slots}
            mutations.watch(getattr(thing, "__dict__", {}).values())
            mutations.certain &= not slots
        texts = {name: inner(value) for name, value in fields.items() if value is not None}
        shown = (f"{name}={text}" for name, text in texts.items())
        return special_text(type(thing), texts) or f"{type(thing).__name__}({', '.join(shown)})"

    def _tensor(self, tensor: torch.Tensor) -> str:
        self._mutations.certain = False
        value = describe_value(tensor)
        text = f"{value.dtype}{list(value.shape or ())}" if value else "tensor"
        constant = self._fingerprints.of(tensor) if is_real(tensor) else None
        return f"{text} {constant.low}..{constant.high} {constant.digest}" if constant else text


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"
