"""Names a sketch's items and values, for the sentence on how a variant differs from its seed."""

from __future__ import annotations

from operator import getitem
from typing import Any

import torch

from passviz.tools.fuzz.live import schemas
from passviz.tools.fuzz.live.sketch import Call, Layer, Leaf, Ref, Sketch


def op_name(sketch: Sketch, name: str) -> str:
    """Return the name of the function or the layer that an item calls."""
    item = sketch.items[name]
    if isinstance(item, Call) and isinstance(item.target, Ref):
        item = sketch.items[item.target.name]
    return item.kind.__name__ if isinstance(item, Layer) else getattr(item, "function", "")


def label_of(sketch: Sketch, name: str) -> str:
    """Name an op or a tensor in words: "the clamp", "the second add", "the conv's `bias`"."""
    item = sketch.items[name]
    if isinstance(item, Leaf):
        reader: Any = sketch.items[sketch.readers(name)[0]]
        label = label_of(sketch, sketch.readers(name)[0])
        pairs = zip(schemas.parameters(reader), reader.args, strict=False)
        key = next((p.name for p, value in pairs if value == Ref(name)), "")
        is_first = reader.args[:1] == (Ref(name),)
        return f"{label}'s input" if is_first or not key else f"{label}'s `{key}`"
    if isinstance(item, Call) and item.target is getitem and item.operands:
        return f"the result of {label_of(sketch, item.operands[0])}"
    alike = [e for e, _ in sketch.each(type(item)) if op_name(sketch, e) == op_name(sketch, name)]
    ordinals = dict(enumerate(("first ", "second ", "third ", "fourth ")))
    ordinal = ordinals.get(alike.index(name), f"{alike.index(name) + 1}th ")
    return f"the {ordinal if len(alike) > 1 else ''}{op_name(sketch, name).strip('_')}"


def value_text(value: Any) -> str:
    return repr(list(value) if isinstance(value, tuple) else value).removeprefix("torch.")


def op_text(target: Any) -> str:
    if isinstance(target, str | torch._ops.OpOverload):
        return f"Tensor.{target}" if isinstance(target, str) else str(target)
    return f"{str(target.__module__).strip('_')}.{target.__name__}"


def with_article(noun: str) -> str:
    noun = noun.strip("_")
    return f"{'an' if noun[:1].lower() in 'aeiou' else 'a'} {noun}"
