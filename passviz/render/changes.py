"""Describes in words what changed in a node."""

from __future__ import annotations

import re
from collections.abc import Collection
from difflib import SequenceMatcher
from textwrap import wrap
from typing import Any

from rich.cells import cell_len, set_cell_size

from passviz.analysis.diff import Changed
from passviz.render.groups import common_start
from passviz.render.labels import (
    Namer,
    argument_text,
    arguments_text,
    constants_text,
    dim_order,
    printable,
    value_text,
)
from passviz.trace import Node
from passviz.trace.change import ARGUMENT_FIELDS, VALUE_FIELDS

_SHORT_ARGUMENTS = 2
_NEW_VALUES = "the weight's values changed"
_LAYER = "submodule"  # the meta key for the class of a called module, and a checksum of its weights
_MAX_DIFFERENCES = 3
_MAX_ROWS = 3  # for one value
_CONTEXT = 6  # characters of common text that are worth keeping
_ITEM_END = re.compile(r"(?<=, )|(?<=,)(?! )|(?<=\()")


def change_lines(
    change: Changed, name_of: Namer, old_name_of: Namer | None = None, checksums: bool = True
) -> list[str]:
    """Return one `what: old → new` line for each difference in a changed node.

    Pass `old_name_of` to name the old arguments as they were named before the step, because a
    retrace may have given those names to other nodes. Exports turn `checksums` off, because the
    checksum of a scalar weight reveals its value.
    """
    pairs = _differences(change, name_of, old_name_of or name_of)
    if "value" in change.fields and checksums:
        pairs.append(("value", _contents(change.before), _contents(change.after)))
    lines = [printable(f"{what}: {old} → {new}") for what, old, new in pairs]
    if "value" in change.fields and not checksums:
        lines.append(_NEW_VALUES)
    moved = "position" in change.fields
    return lines + ["moved to another position in the graph"] * moved


def change_rows(change: Changed, width: int, fields: Collection[str] | None = None) -> list[str]:
    """Describe the changes that a node's wires and shape do not show, in rows of `width` cells.

    `fields` limits them to those. Text is shortened only where the old and new values agree, unless
    the difference itself takes more than a few rows.
    """
    wanted = {*change.fields}.intersection(change.fields if fields is None else fields)
    others = change._replace(fields=tuple(wanted - ARGUMENT_FIELDS - VALUE_FIELDS))
    pairs = _differences(others, str, str)
    if wanted & ARGUMENT_FIELDS:
        was, now = constants_text(change.before), constants_text(change.after)
        pairs[:0] = [("args", was or "none", now or "none")] * (was != now)
    rows = [
        row
        for what, old, new in pairs[:_MAX_DIFFERENCES]
        for row in _fitted(printable(what), printable(str(old)), printable(str(new)), width)
    ]
    if rest := pairs[_MAX_DIFFERENCES:]:
        rows.append(f"and {len(rest)} more")
    return rows + _wrapped(_NEW_VALUES, width) * ("value" in wanted)


def _fitted(what: str, was: str, now: str, width: int) -> list[str]:
    if max(cell_len(was), cell_len(now)) > width - 2:
        was, now = _without_common_items(was, now)
    for rows in ([f"{what}: {was} → {now}"], [f"{what}:", f"{was} → {now}"]):
        if max(map(cell_len, rows)) <= width:
            return rows
    if max(cell_len(was), cell_len(now)) > width * (_MAX_ROWS - 1):
        alike = max(len(common_start([was, now])) - _CONTEXT, 0)
        was, now = ("…" * bool(alike) + text[alike:] for text in (was, now))
    old = [f"{what}: {was}"] if cell_len(f"{what}: {was}") <= width else [f"{what}:", was]
    return [row for text in (*old, f"→ {now}") for row in _wrapped(text, width)]


def _without_common_items(was: str, now: str) -> tuple[str, str]:
    """Replace each run of items that two lists or calls have in common with an ellipsis."""
    old, new = _ITEM_END.split(was), _ITEM_END.split(now)
    blocks = SequenceMatcher(None, old, new).get_opcodes()
    if len(blocks) == 1:
        return was, now
    sides = ["", ""]
    for kind, a, b, c, d in blocks:
        texts = "".join(old[a:b]), "".join(new[c:d])
        for side, text in enumerate(texts):
            sides[side] += "…" if kind == "equal" and len(text) > _CONTEXT else text
    return sides[0], sides[1]


def _wrapped(text: str, width: int) -> list[str]:
    rows = wrap(text, max(width * len(text) // max(cell_len(text), 1), 1), break_on_hyphens=False)
    if len(rows) > _MAX_ROWS:
        rows[_MAX_ROWS - 1 :] = [set_cell_size(rows[_MAX_ROWS - 1], width - 1).rstrip() + "…"]
    return rows


def _differences(
    change: Changed, name_of: Namer, old_name_of: Namer
) -> list[tuple[str, object, object]]:
    before, after, fields = change
    pairs: list[tuple[str, object, object]] = []
    if "op" in fields or "target" in fields:
        pairs.append(("op", _operation(before), _operation(after)))
    if "dialect" in fields:
        pairs.append(("dialect", before.call.dialect or "aten", after.call.dialect or "aten"))
    if ARGUMENT_FIELDS & set(fields):
        pairs += _argument_changes(before, after, old_name_of, name_of)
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
        if _LAYER in keys and _LAYER in was.keys() & now.keys():
            keys.remove(_LAYER)
            old, new = (each[_LAYER].partition(" ")[0] for each in (was, now))
            pairs.append(
                ("layer", old, new if new != old else f"{new} with new weights or settings")
            )
        pairs += [(f"meta[{key}]", was.get(key, "unset"), now.get(key, "unset")) for key in keys]
    return pairs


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
