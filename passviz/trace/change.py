"""Defines what counts as a change to a node, and computes the net effect of several deltas."""

from __future__ import annotations

import re
from collections.abc import Iterable

from passviz.trace.node import Data, Node, Value

# Groups of the names that `changed_fields` gives.
ARGUMENT_FIELDS = frozenset({"inputs", "args", "kwargs"})
VALUE_FIELDS = frozenset({"dtype", "shape", "outputs", "val"})  # what a value's text shows
VAL_FIELDS = VALUE_FIELDS | {"strides"}  # all of meta["val"]

_UNBACKED_SYMBOL = re.compile(r"\b(z?uf?)\d+\b")
_MAY_BE_UNBACKED = re.compile(r"uf?\d").search  # far quicker, since it starts with a letter


class Edit(Data, frozen=True):
    """One node before and after a step. None means that it was not in the graph."""

    before: Node | None
    after: Node | None
    moved: bool = False

    @property
    def fields(self) -> tuple[str, ...]:
        if self.before is None or self.after is None:
            return ()
        return changed_fields(self.before, self.after) + (("position",) if self.moved else ())

    @property
    def is_real(self) -> bool:
        """Whether anything differs other than names and bookkeeping."""
        return (self.before is None) != (self.after is None) or bool(self.fields)


def net_edits(batches: Iterable[dict[int, Edit]]) -> dict[int, Edit]:
    net: dict[int, Edit] = {}
    for batch in batches:
        for node_id, edit in batch.items():
            first = net.get(node_id)
            net[node_id] = (
                Edit(first.before, edit.after, first.moved or edit.moved) if first else edit
            )
    return net


def changed_fields(before: Node, after: Node) -> tuple[str, ...]:
    """Return the names of the fields that differ.

    The names are op, target, dialect, inputs, args, kwargs, dtype, shape, strides, outputs, val,
    meta, and value for a constant's contents.
    """
    fields = []
    old, new = before.call, after.call
    if old is not new:
        if old.op != new.op:
            fields.append("op")
        elif old.target != new.target and not _target_is_a_label(before, after):
            fields.append("target")
        if old.dialect != new.dialect:
            fields.append("dialect")
    rewired = before.inputs != after.inputs
    if rewired:
        fields.append("inputs")
    if rewired or old.args != new.args or old.kwargs != new.kwargs:
        fields += _changed_arguments(before, after)
    if before.val != after.val:
        fields += _changed_value(before.val, after.val)
    if before.meta != after.meta and unnumbered(before.meta) != unnumbered(after.meta):
        fields.append("meta")
    was, now = before.binding, after.binding
    if was and now and was.constant and now.constant and was.constant.digest != now.constant.digest:
        fields.append("value")
    return tuple(fields)


def _target_is_a_label(before: Node, after: Node) -> bool:
    """Return whether the target is only a name, which a retrace may change freely.

    That holds for inputs and attributes, whose contents are compared instead.
    """
    if before.op == "placeholder":
        return True
    was, now = before.binding, after.binding
    return before.op == "get_attr" and bool(was and now and was.subgraph == now.subgraph)


def _changed_arguments(before: Node, after: Node) -> list[str]:
    old, new = before.call, after.call
    if old.kwargs == new.kwargs == "[]":
        return ["args"]
    pairs = zip(("args", "kwargs"), before.arguments(), after.arguments(), strict=True)
    return [name for name, was, now in pairs if unnumbered(was) != unnumbered(now)]


def _changed_value(before: Value | None, after: Value | None) -> list[str]:
    was, now = before or Value(), after or Value()
    parts = {
        "dtype": (was.dtype, now.dtype),
        "shape": (was.shape, now.shape),
        "outputs": (_without_ranges(was.items), _without_ranges(now.items)),
        "val": (was.text, now.text),
    }
    fields = [name for name, (a, b) in parts.items() if unnumbered(a) != unnumbered(b)]
    if "shape" not in fields and unnumbered(was.strides) != unnumbered(now.strides):
        fields.append("strides")
    return fields


def _without_ranges(items: tuple[Value, ...] | None) -> object:
    if items is None:
        return None
    return [(v.dtype, v.shape, v.strides, v.text, _without_ranges(v.items)) for v in items]


def unnumbered(thing: object) -> str:
    """Return a repr without the numbers of unbacked symbols, which each retrace assigns anew."""
    text = repr(thing)
    return _UNBACKED_SYMBOL.sub(r"\1", text) if _MAY_BE_UNBACKED(text) else text
