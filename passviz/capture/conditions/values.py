"""Inspects the values that a pass computed, without calling any method that a user could define."""

from __future__ import annotations

import enum
from collections import OrderedDict, defaultdict, deque
from itertools import islice
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import fx
from torch.fx.immutable_collections import immutable_dict, immutable_list
from torch.fx.passes.infra.partitioner import Partition
from torch.fx.passes.utils.matcher_utils import InternalMatch
from torch.fx.passes.utils.source_matcher_utils import SourcePartition

from passviz.capture.frameworks import unwrapped_proxy
from passviz.capture.snapshots.calls import target_name
from passviz.capture.snapshots.values import SYMBOLIC

_SCALARS = frozenset({bool, int, float, str, bytes, type(None)})
_TORCH_SCALARS = frozenset({torch.dtype, torch.memory_format, torch.device, *SYMBOLIC})
_MAPPINGS = frozenset({dict, immutable_dict, defaultdict, OrderedDict})
_BRACKETS = dict.fromkeys((list, immutable_list, deque, torch.Size), "[]")
_BRACKETS |= {tuple: "()", set: "{}", frozenset: "{}", type({}.keys()): "[]"}
_NAMED = (type, FunctionType, BuiltinFunctionType)
_MAX_ITEMS, _MAX_CHARS = 6, 200
_MAX_GROUP = 16  # a longer list is taken for a worklist, not for one match


def truth_of(value: Any) -> bool | None:
    """Return `bool(value)`, or None if finding out would run the value's own code."""
    kind = type(value)
    if kind in _SCALARS or kind in _MAPPINGS or kind in _BRACKETS:
        return bool(value)
    return True if kind is fx.Node else None


def is_verdict(value: Any) -> bool:
    """Return whether the value looks like the result of a predicate or of a failed search."""
    if type(value) is tuple and value:
        return type(value[0]) is bool or value[0] is None
    return type(value) is bool or (type(value) not in (int, float) and truth_of(value) is False)


def node_of(value: Any) -> fx.Node | None:
    """Return the value if it is a node, or the node behind a retrace's proxy."""
    value = unwrapped_proxy(value)
    kind = type(value)
    if issubclass(kind, fx.Proxy):
        return vars(value).get("node")
    return value if kind is fx.Node else None


def nodes_among(value: Any) -> list[fx.Node]:
    """Return the value if it is a node, or the nodes in a short collection like `node.users`."""
    kind = type(value)
    is_short = (kind in _MAPPINGS or kind in _BRACKETS) and len(value) <= _MAX_GROUP
    return [each for each in (value if is_short else [value]) if type(each) is fx.Node]


def current_nodes(item: Any, grouped: bool) -> list[fx.Node]:
    """Return the nodes of a loop item or an argument that is a node, a match or a partition.

    With `grouped`, also look one level into lists, tuples and dataclasses.
    """
    kind = type(item)
    if kind is fx.Node:
        return [item]
    if kind is InternalMatch:
        inner = (n for pattern, n in item.nodes_map.items() if pattern.op != "placeholder")
        return [n for n in inner if type(n) is fx.Node]
    if kind in (SourcePartition, Partition):
        return list(item.nodes)
    if not grouped:
        return []
    if kind is list or issubclass(kind, tuple):
        parts = list(item) if kind is list else list(tuple.__iter__(item))
    elif hasattr(kind, "__dataclass_fields__") and kind.__dictoffset__:
        parts = list(vars(item).values())
    else:
        return []
    return [n for part in parts[:_MAX_GROUP] for n in current_nodes(part, grouped=False)]


def shown(value: Any, depth: int = 2) -> str | None:
    """Format a value for display. A tensor is shown as its dtype and shape.

    Return None for a value that would tell the reader nothing: a module, a method or an object of
    an unknown type.
    """
    kind = type(value)
    if kind in _SCALARS:
        return _cut(repr(value), _MAX_CHARS if depth == 2 else _MAX_CHARS // 4)
    if kind in _TORCH_SCALARS:
        return str(value)
    if node := node_of(value):
        return str(node.name)
    if kind in _MAPPINGS or kind in _BRACKETS:
        return _collection(value, depth)
    if issubclass(kind, torch.Tensor):
        with torch._C.DisableTorchFunction():
            return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    if issubclass(kind, enum.Enum):
        return f"{kind.__name__}.{value._name_}"
    if kind.__name__.endswith(("OpOverload", "OpOverloadPacket")) or issubclass(kind, _NAMED):
        return str(value.__name__) if issubclass(kind, type) else target_name(value)[0]
    if issubclass(kind, (ModuleType, MethodType)) or depth == 2:
        return None
    return f"<{kind.__name__}>"


def _collection(items: Any, depth: int) -> str:
    opening, closing = tuple(_BRACKETS.get(type(items), "{}"))
    if depth == 0:
        return f"{opening}…{closing}"
    texts = [shown(item, depth - 1) or "…" for item in islice(items, _MAX_ITEMS)]
    if type(items) in _MAPPINGS:
        values = (None if v is None else shown(v, 0) for v in items.values())
        texts = [
            f"{k}: {v}" if v and v[0] != "<" else k for k, v in zip(texts, values, strict=False)
        ]
    if len(items) > _MAX_ITEMS:
        texts.append(f"… {len(items)} in all")
    return f"{opening}{', '.join(texts)}{closing}"


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}…"
