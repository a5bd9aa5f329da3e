"""Describes in words what changed in a node."""

from __future__ import annotations

from typing import Any

from passviz.analysis.diff import Changed
from passviz.render.labels import (
    Namer,
    argument_text,
    arguments_text,
    dim_order,
    printable,
    value_text,
)
from passviz.trace import Node
from passviz.trace.change import ARGUMENT_FIELDS, VALUE_FIELDS

_SHORT_ARGUMENTS = 2


def change_lines(
    change: Changed, name_of: Namer, old_name_of: Namer | None = None, checksums: bool = True
) -> list[str]:
    """Return one `what: old → new` line for each difference in a changed node.

    Pass `old_name_of` to name the old arguments as they were named before the step, because a
    retrace may have given those names to other nodes. Exports turn `checksums` off, because the
    checksum of a scalar weight reveals its value.
    """
    before, after, fields = change
    pairs: list[tuple[str, object, object]] = []
    if "op" in fields or "target" in fields:
        pairs.append(("op", _operation(before), _operation(after)))
    if "dialect" in fields:
        pairs.append(("dialect", before.call.dialect or "aten", after.call.dialect or "aten"))
    if ARGUMENT_FIELDS & set(fields):
        pairs += _argument_changes(before, after, old_name_of or name_of, name_of)
    if VALUE_FIELDS & set(fields):
        pairs.append(("val", value_text(before.val), value_text(after.val)))
    if "strides" in fields:
        pairs.append(("strides", _strides(before), _strides(after)))
        old_order, new_order = (node.val and dim_order(node.val) for node in (before, after))
        if old_order and new_order and old_order != new_order:
            pairs.append(("dim order", list(old_order), list(new_order)))
    if "meta" in fields:
        was, now = dict(before.meta), dict(after.meta)
        keys = [key for key in was | now if was.get(key) != now.get(key)]
        pairs += [(f"meta[{key}]", was.get(key, "unset"), now.get(key, "unset")) for key in keys]
    if "value" in fields and checksums:
        pairs.append(("value", _contents(before), _contents(after)))
    lines = [printable(f"{what}: {old} → {new}") for what, old, new in pairs]
    if "value" in fields and not checksums:
        lines.append("the weight's values changed")
    return lines + (["moved to another position in the graph"] if "position" in fields else [])


def _argument_changes(
    before: Node, after: Node, old_name_of: Namer, name_of: Namer
) -> list[tuple[str, str, str]]:
    """Return `(label, old, new)` for the arguments that differ, or for all of a short list."""
    was, now = _by_place(before), _by_place(after)
    if was.keys() != now.keys() or len(was) <= _SHORT_ARGUMENTS:
        texts = {
            "args": (
                f"({arguments_text(before, old_name_of)})",
                f"({arguments_text(after, name_of)})",
            )
        }
    else:
        # Compare reprs, because 1, 1.0 and True are equal and NaN is not equal to itself.
        places = [place for place in was if repr(was[place]) != repr(now[place])]
        texts = {
            p: (argument_text(was[p], old_name_of), argument_text(now[p], name_of)) for p in places
        }
    return [
        (what, old, new if new != old else f"{new} (a different node with the same name)")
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
    return f"checksum {constant.digest}" if constant else "unknown"
