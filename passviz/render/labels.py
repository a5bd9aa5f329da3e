"""The words and glyphs for nodes and steps that every view shares. All of it is plain text."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from passviz.analysis.diff import Changed, Counts, Mark
from passviz.trace import Graph, Node, Ref, Symbol, Value

GLYPHS: dict[Mark, str] = {"added": "+", "removed": "-", "changed": "~", "matched": "◆"}

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SHORT_ARGUMENTS = 2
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
    return printable(f"{short_dtype(value.dtype or '?')}[{','.join(map(str, value.shape))}]")


def short_dtype(dtype: str) -> str:
    for prefix, short in _DTYPE_PREFIXES.items():
        if dtype.startswith(prefix):
            return short + dtype.removeprefix(prefix)
    return dtype


def op_text(node: Node) -> str:
    """The shortest name that says what a node does: `repeat`, `add`, or an input's own name."""
    if node.op in ("placeholder", "get_attr"):
        return printable(node.name)
    parts = node.target.split(".")
    return printable(parts[1] if node.op == "call_function" and len(parts) == 3 else node.target)


def namer(*graphs: Graph) -> Callable[[int], str]:
    """Names node ids from the first of the graphs that has them."""
    return lambda i: next((g.nodes[i].name for g in graphs if i in g.nodes), f"#{i}")


def argument_text(argument: Any, name_of: Callable[[int], str]) -> str:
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


def arguments_text(node: Node, name_of: Callable[[int], str]) -> str:
    args, kwargs = node.arguments()
    parts = [argument_text(arg, name_of) for arg in args]
    parts += [f"{printable(key)}={argument_text(arg, name_of)}" for key, arg in kwargs.items()]
    return ", ".join(parts)


def node_line(node: Node, name_of: Callable[[int], str]) -> str:
    """A node as a line of code: `relu: f32[1,8] = aten.relu.default(conv)`."""
    if node.op == "output":
        return f"return {arguments_text(node, name_of)}"
    if node.op in ("placeholder", "get_attr"):
        binding = node.binding
        source = f"{binding.role} {binding.key}".strip() if binding else node.op
    else:
        source = f"{node.target}({arguments_text(node, name_of)})"
    return printable(f"{node.name}: {value_text(node.val)} = {source}")


def counts_text(counts: Counts) -> str:
    """`+1 -2 ~3`, without the zeros."""
    marks: tuple[Mark, ...] = ("added", "removed", "changed")
    return " ".join(f"{GLYPHS[m]}{n}" for m, n in zip(marks, counts, strict=True) if n)


def change_lines(
    change: Changed, name_of: Callable[[int], str], old_name_of: Callable[[int], str] | None = None
) -> list[str]:
    """Each difference as `what: old → new`. A retrace may since have given old names to others."""
    before, after, fields = change
    pairs: list[tuple[str, object, object]] = []
    if "op" in fields or "target" in fields:
        pairs.append(("op", _operation(before), _operation(after)))
    if "dialect" in fields:
        pairs.append(("dialect", before.call.dialect or "aten", after.call.dialect or "aten"))
    if {"inputs", "args", "kwargs"} & set(fields):
        pairs += _argument_changes(before, after, old_name_of or name_of, name_of)
    if {"dtype", "shape", "outputs", "val"} & set(fields):
        pairs.append(("val", value_text(before.val), value_text(after.val)))
    if "strides" in fields:
        pairs.append(("strides", _strides(before), _strides(after)))
    if "meta" in fields:
        was, now = dict(before.meta), dict(after.meta)
        keys = [key for key in was | now if was.get(key) != now.get(key)]
        pairs += [(f"meta[{key}]", was.get(key, "unset"), now.get(key, "unset")) for key in keys]
    if "value" in fields:
        pairs.append(("value", _contents(before), _contents(after)))
    lines = [printable(f"{what}: {old} → {new}") for what, old, new in pairs]
    return lines + (["moved in the graph's order"] if "position" in fields else [])


def _argument_changes(
    before: Node, after: Node, old_name_of: Callable[[int], str], name_of: Callable[[int], str]
) -> list[tuple[str, str, str]]:
    """Of a long list of arguments, only those that differ."""
    was, now = _by_place(before), _by_place(after)
    if was.keys() != now.keys() or len(was) <= _SHORT_ARGUMENTS:
        texts = {
            "args": (
                f"({arguments_text(before, old_name_of)})",
                f"({arguments_text(after, name_of)})",
            )
        }
    else:
        # By repr, since 1, 1.0 and True are equal and NaN is not.
        places = [place for place in was if repr(was[place]) != repr(now[place])]
        texts = {
            p: (argument_text(was[p], old_name_of), argument_text(now[p], name_of)) for p in places
        }
    return [
        (what, old, new if new != old else f"{new}, now another node of that name")
        for what, (old, new) in texts.items()
    ]


def _by_place(node: Node) -> dict[str, Any]:
    args, kwargs = node.arguments()
    places = {f"args[{index}]": arg for index, arg in enumerate(args)}
    return places | {f"kwargs[{name}]": arg for name, arg in kwargs.items()}


def _operation(node: Node) -> str:
    return node.target if node.op == "call_function" else f"{node.op} {node.target}"


def _strides(node: Node) -> object:
    return list(node.val.strides) if node.val and node.val.strides else "contiguous"


def _contents(node: Node) -> str:
    constant = node.binding.constant if node.binding else None
    return f"{constant.low}..{constant.high} (crc {constant.digest})" if constant else "unknown"
