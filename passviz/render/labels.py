"""The words and glyphs for nodes that every view shares. All of it is plain text."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from math import prod
from typing import Any

from passviz.analysis.diff import Mark
from passviz.analysis.match_folds import short_op
from passviz.trace import Graph, Node, Ref, Symbol, Value

Namer = Callable[[int], str]  # from a node's id

GLYPHS: dict[Mark, str] = {"added": "+", "removed": "-", "changed": "~", "matched": "◆"}
LATER = "≈"  # before a value that the node gets only later in its pass

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_FACTOR = re.compile(r"(?:(\d{1,20})|[a-z]+\d+)(?:\*\*(\d))?")
_DTYPE_PREFIXES = {"bfloat": "bf", "float": "f", "uint": "u", "int": "i", "complex": "c"}


def printable(text: str) -> str:
    """One line, with control characters spelled out so that they cannot drive a terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def printable_lines(text: str) -> list[str]:
    return [printable(line.removesuffix("\r").expandtabs(4)) for line in text.split("\n")]


def value_text(value: Value | None) -> str:
    """`f32[1,s0,8]`, `(f32[2], i64[2])`, or `?` where the node has no meta["val"]."""
    if value is None:
        return "?"
    if value.items is not None:
        return f"({', '.join(map(value_text, value.items))})"
    if value.shape is None:
        return printable(value.text)
    return printable(f"{_short_dtype(value.dtype or '?')}[{','.join(map(str, value.shape))}]")


def later_value_text(value: Value) -> str:
    """`≈f32[1,8]`: a value from `later_values`."""
    return LATER + value_text(value)


def node_value_text(node: Node, later: Mapping[int, Value]) -> str:
    """Its own value or, where it has none, the one from `later_values`."""
    known_later = node.val is None and node.id in later
    return later_value_text(later[node.id]) if known_later else value_text(node.val)


def dim_order(value: Value) -> tuple[int, ...] | None:
    """A tensor's dimensions from the outermost in memory. None where its strides give no order."""
    if value.shape is None:
        return None
    if value.strides is None:
        return tuple(range(len(value.shape)))
    sizes = list(map(_magnitude, value.strides))
    return tuple(sorted(range(len(sizes)), key=lambda dim: -sizes[dim])) if all(sizes) else None


def layout_text(value: Value | None) -> str:
    """`dim order [0,2,3,1]`, or the strides where no order tells them. Empty if contiguous."""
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
    """Each symbol counts as 2, which keeps products in order. 0 if it is no product."""
    factors = [_FACTOR.fullmatch(each) for each in re.split(r"(?<!\*)\*(?!\*)", str(stride))]
    return prod(int(f[1] or 2) ** int(f[2] or 1) if f else 0 for f in factors)


def _short_dtype(dtype: str) -> str:
    for prefix, short in _DTYPE_PREFIXES.items():
        if dtype.startswith(prefix):
            return short + dtype.removeprefix(prefix)
    return dtype


def op_text(node: Node) -> str:
    """The shortest name that says what a node does: `repeat`, `add`, or an input's own name."""
    if node.op in ("placeholder", "get_attr"):
        return printable(node.name)
    return printable(short_op(node))


def namer(*graphs: Graph) -> Namer:
    """Names node ids from the first of the graphs that has them."""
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


def node_line(node: Node, name_of: Namer, later: Mapping[int, Value] | None = None) -> str:
    """A node as a line of code: `relu: f32[1,8] = aten.relu.default(conv)`."""
    if node.op == "output":
        return f"return {arguments_text(node, name_of)}"
    if node.op in ("placeholder", "get_attr"):
        binding = node.binding
        source = f"{binding.role} {binding.key}".strip() if binding else node.op
    else:
        source = f"{node.target}({arguments_text(node, name_of)})"
    return printable(f"{node.name}: {node_value_text(node, later or {})} = {source}")
