"""Formats nodes, values and arguments as the plain text that every view uses."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import count
from math import prod
from typing import Any

from passviz.analysis.diff import Mark
from passviz.analysis.match_folds import short_op
from passviz.trace import Call, Graph, Node, Ref, Symbol, Value

Namer = Callable[[int], str]  # returns the name of the node with a given id

GLYPHS: dict[Mark, str] = {"added": "+", "removed": "-", "changed": "~", "matched": "◆"}
LATER = "≈"  # marks a value that the pass puts in meta["val"] only later

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_FACTOR = re.compile(r"(?:(\d{1,20})|[a-z]+\d+)(?:\*\*(\d))?")
_DTYPE_PREFIXES = {"bfloat": "bf", "float": "f", "uint": "u", "int": "i", "complex": "c"}


def printable(text: str) -> str:
    """Escape control characters, so that text stays on one line and cannot control a terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def printable_lines(text: str) -> list[str]:
    return [printable(line.removesuffix("\r").expandtabs(4)) for line in text.split("\n")]


def value_text(value: Value | None) -> str:
    """Format a value as `f32[1,s0,8]` or `(f32[2], i64[2])`, or `?` if meta["val"] is missing."""
    if value is None:
        return "?"
    if value.items is not None:
        return f"({', '.join(map(value_text, value.items))})"
    if value.shape is None:
        return printable(value.text)
    return printable(f"{_short_dtype(value.dtype or '?')}[{','.join(map(str, value.shape))}]")


def later_value_text(value: Value) -> str:
    """Format a value from `later_values`, as in `≈f32[1,8]`."""
    return LATER + value_text(value)


def node_value_text(node: Node, later: Mapping[int, Value]) -> str:
    """Format a node's value, or the one in `later` if the node has none yet."""
    known_later = node.val is None and node.id in later
    return later_value_text(later[node.id]) if known_later else value_text(node.val)


def dim_order(value: Value) -> tuple[int, ...] | None:
    """Return a tensor's dim order, outermost first, or None if its strides do not determine one."""
    if value.shape is None:
        return None
    if value.strides is None:
        return tuple(range(len(value.shape)))
    sizes = list(map(_magnitude, value.strides))
    return tuple(sorted(range(len(sizes)), key=lambda dim: -sizes[dim])) if all(sizes) else None


def layout_text(value: Value | None) -> str:
    """Describe a layout as `dim order [0,2,3,1]` or by its strides. A contiguous one gives ""."""
    if value is not None and value.items:
        each = (f"[{i}] {text}" for i, v in enumerate(value.items) if (text := layout_text(v)))
        return ", ".join(each)
    if value is None or value.strides is None:
        return ""
    order = dim_order(value)
    if order and list(order) != sorted(order):
        return f"dim order [{','.join(map(str, order))}]"
    return printable(f"strides [{','.join(map(str, value.strides))}]")


def _magnitude(stride: int | str) -> int:
    """Return a number by which to sort a stride, or 0 if the stride is not a simple product.

    Each symbolic size counts as 2, which preserves the order of products.
    """
    factors = [_FACTOR.fullmatch(each) for each in re.split(r"(?<!\*)\*(?!\*)", str(stride))]
    return prod(int(f[1] or 2) ** int(f[2] or 1) if f else 0 for f in factors)


def _short_dtype(dtype: str) -> str:
    for prefix, short in _DTYPE_PREFIXES.items():
        if dtype.startswith(prefix):
            return short + dtype.removeprefix(prefix)
    return dtype


def op_text(node: Node) -> str:
    """Return a short label for a node: its op, such as `add` or `.add()`, or an input's name."""
    if node.op in ("placeholder", "get_attr"):
        return printable(node.name)
    return printable(f".{node.target}()" if node.op == "call_method" else short_op(node))


def namer(*graphs: Graph) -> Namer:
    """Return a function that names a node id, using the first of the graphs that contains it."""
    return namer_by(lambda i: next((g.nodes[i] for g in graphs if i in g.nodes), None))


def namer_by(lookup: Callable[[int], Node | None]) -> Namer:
    return lambda node_id: node.name if (node := lookup(node_id)) else f"#{node_id}"


def argument_text(argument: Any, name_of: Namer) -> str:
    if isinstance(argument, Ref):
        return printable(name_of(argument.id))
    if isinstance(argument, Symbol):
        return printable(argument.text)
    if isinstance(argument, list):
        return f"[{', '.join(argument_text(item, name_of) for item in argument)}]"
    if isinstance(argument, dict):
        items = (f"{key!r}: {argument_text(item, name_of)}" for key, item in argument.items())
        return f"{{{', '.join(items)}}}"
    return repr(argument)


def arguments_text(node: Node, name_of: Namer) -> str:
    args, kwargs = node.arguments()
    parts = [argument_text(arg, name_of) for arg in args]
    parts += [f"{printable(key)}={argument_text(arg, name_of)}" for key, arg in kwargs.items()]
    return ", ".join(parts)


def constants_text(node: Node) -> str:
    """Format the arguments that are not other nodes, as in `[0,2,3,1]` or `-1, keepdim=True`."""
    return _constants_text(node.call) if node.is_call else ""


@lru_cache(maxsize=1 << 12)  # every row of the diagram asks, and calls repeat
def _constants_text(call: Call) -> str:
    args, kwargs = call.arguments(count())
    named = [("", arg) for arg in args] + [(f"{key}=", arg) for key, arg in kwargs.items()]
    texts = (k + _compact(arg) for k, arg in named if not _is_only_nodes(arg))
    return printable(", ".join(texts))


def _compact(argument: Any) -> str:
    if isinstance(argument, list):
        return f"[{','.join(map(_compact, argument))}]"
    return argument_text(argument, lambda node_id: "·")


def _is_only_nodes(argument: Any) -> bool:
    if isinstance(argument, list):
        return bool(argument) and all(map(_is_only_nodes, argument))
    return isinstance(argument, Ref)


def node_line(node: Node, name_of: Namer, later: Mapping[int, Value] | None = None) -> str:
    """Format a node as a line of code, such as `relu: f32[1,8] = aten.relu.default(conv)`."""
    if node.op == "output":
        return f"return {arguments_text(node, name_of)}"
    if node.op in ("placeholder", "get_attr"):
        binding = node.binding
        source = f"{binding.role} {binding.key}".strip() if binding else node.op
    elif node.op == "call_method" and node.inputs:
        owner = printable(name_of(node.inputs[0]))
        rest = arguments_text(node, name_of).removeprefix(owner).removeprefix(", ")
        source = f"{owner}.{node.target}({rest})"
    else:
        source = f"{node.target}({arguments_text(node, name_of)})"
    return printable(f"{node.name}: {node_value_text(node, later or {})} = {source}")
