"""Makes short, stable text for the objects that passes keep in `meta` and in arguments.

`repr` is unsuitable: it contains addresses, reads fake tensors, and can be megabytes long.
"""

from __future__ import annotations

import enum
import zlib
from collections.abc import Callable, Collection, Mapping
from functools import partial
from itertools import chain, filterfalse
from operator import is_
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import torch
from torch import fx

from passviz.capture.frameworks import SCRATCH_META, dialect_op, special_text
from passviz.capture.snapshots.constants import Fingerprints, is_real
from passviz.capture.snapshots.values import SYMBOLIC, describe_value
from passviz.trace.writer import encodable

_FEW = 8

# These keys are not recorded, because every retrace rewrites them or the node's origin shows them.
BOOKKEEPING = SCRATCH_META | frozenset(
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
_is_bookkeeping = BOOKKEEPING.__contains__
_SEPARATOR = (object(),)
_EMPTY_CUSTOM = ("custom", "{}")  # export leaves it on some nodes and not on others
_SCALARS = frozenset({int, float, bool, str, type(None), complex})
_NAMED = (type, FunctionType, BuiltinFunctionType, MethodType, torch._ops.OpOverload)
_PLAIN = {torch.dtype, torch.device, torch.layout, torch.memory_format, torch.qscheme, slice}
_OPAQUE = (torch.nn.Module, fx.Graph, torch.export.ExportedProgram)
_MAX_CHARS = 1000
_MAX_ITEMS = 8
_MAX_DEPTH = 5
_MAX_KNOWN = 50_000


class MutationCheck:
    """Tells quickly whether nested mutable data has changed since it was described.

    It compares by identity: `==` on a tensor or a symbolic size would run torch.
    """

    __slots__ = ("_items", "_items_were", "_numbers", "_numbers_were", "certain")

    def __init__(self) -> None:
        self._items: list[Collection[Any]] = []
        self._items_were: list[Any] = []
        self._numbers: list[Collection[Any]] = []
        self._numbers_were: list[list[Any]] = []
        self.certain = True  # False if the data has a part whose changes cannot be detected

    @property
    def can_fail(self) -> bool:
        return bool(self._items or self._numbers) or not self.certain

    def watch(self, items: Collection[Any], scalars: bool = False) -> None:
        """Watch a live list, set or dict view."""
        if scalars and len(items) > _FEW:  # a fast path for per-channel scales
            self._numbers.append(items)
            self._numbers_were.append([*items])
        else:
            self._items += items, _SEPARATOR
            self._items_were += *items, *_SEPARATOR

    def holds(self) -> bool:
        now = [*chain.from_iterable(self._items)]
        return (
            self.certain
            and len(now) == len(self._items_were)
            and all(map(is_, now, self._items_were))
            and self._numbers == self._numbers_were
        )


class MetaDescriber:
    """Turns `meta` and arguments into text, cached for as long as they do not change."""

    def __init__(self, id_of: Callable[[fx.Node], int | None], fingerprints: Fingerprints) -> None:
        self._id_of = id_of
        self._fingerprints = fingerprints
        self._mutations = MutationCheck()  # for the object that is being described
        # The cache is keyed by id, because retraces share the values in `meta`.
        self._known: dict[int, tuple[object, str, MutationCheck | None]] = {}

    def forget(self) -> None:
        self._known.clear()

    def meta(
        self, meta: Mapping[Any, Any], checks: list[MutationCheck]
    ) -> tuple[tuple[str, str], ...]:
        """Describe `meta`. The result is valid while it has the same entries and the checks that
        are appended to `checks` hold."""
        pairs = []
        for key in filterfalse(_is_bookkeeping, meta):
            thing = meta[key]
            known = self._known.get(id(thing))
            if known is None or (known[2] and not known[2].holds()):
                known = self._remember(thing)
            if known[2]:
                checks.append(known[2])
            if (pair := (str(key), known[1])) != _EMPTY_CUSTOM:
                pairs.append(pair)
        pairs.sort()
        return tuple(pairs)

    def text(self, thing: Any) -> str:
        self._mutations = MutationCheck()
        text = encodable(self._text(thing, _MAX_DEPTH))
        return text if len(text) <= _MAX_CHARS else f"{text[:_MAX_CHARS]}… {_checksum(text)}"

    def layer(self, layer: torch.nn.Module) -> str:
        """Return a layer's class, with a checksum of its settings and parameters. Its buffers and
        its mode are left out, because merely running or training the model changes them."""
        settings = [
            (name, value)
            for name, value in vars(layer).items()
            if type(value) in _SCALARS and name != "training" and not name.startswith("_")
        ]
        weights = [
            self._fingerprints.of(each).digest for each in layer.parameters() if is_real(each)
        ]
        return f"{type(layer).__name__} {_checksum(repr([settings, weights]))}"

    def _remember(self, thing: Any) -> tuple[object, str, MutationCheck | None]:
        if len(self._known) > _MAX_KNOWN:
            self.forget()
        text = self.text(thing)
        check = self._mutations if self._mutations.can_fail else None
        known = self._known[id(thing)] = thing, text, check
        return known

    def _text(self, thing: Any, depth: int) -> str:
        kind: type = type(thing)
        if kind in _SCALARS:
            return repr(thing)
        if kind is bytes:  # They may be serialized weights.
            return f"{len(thing)} bytes {zlib.crc32(thing):08x}"
        if kind in _PLAIN:
            return str(thing)
        if kind is dict and depth:
            return self._container(thing, partial(self._text, depth=depth - 1))
        if isinstance(thing, (list, tuple)) and not hasattr(thing, "_fields"):
            return self._sequence(thing, depth)
        if isinstance(thing, enum.Enum):
            return f"{kind.__name__}.{thing._name_}"
        if isinstance(thing, SYMBOLIC) or hasattr(kind, "free_symbols"):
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
            numbers = not isinstance(items[0], (str, type(None)))
            digest = f"{hash(tuple(items)) & 0xFFFFFFFF:08x}" if numbers else _checksum(repr(items))
            return f"{repr(list(items[:3]))[:-1]}, … {len(items)} in all, {digest}]"
        return f"[{', '.join(self._text(item, depth - 1) for item in items)}]" if depth else "[…]"

    def _container(self, thing: Any, inner: Callable[[Any], str]) -> str:
        mutations = self._mutations
        if isinstance(thing, (dict, Mapping)):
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
            if getattr(thing, "ndim", 0):  # An array may be a weight.
                return f"{thing.dtype}{list(thing.shape)} {zlib.crc32(thing.tobytes()):08x}"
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
        return f"{text} {constant.digest}" if constant else text


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"
