"""Defines a mutation as a list of small edits, and applies it to a sketch."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from passviz.tools.fuzz.live import schemas
from passviz.tools.fuzz.live.sketch import Call, Invalid, Item, Layer, Leaf, Ref, Sketch, unused


class Edit(NamedTuple):
    """One change to one op, layer or tensor.

    Edits are local, so that a variant's other mutations still apply when one is left out.
    """

    name: str
    what: str  # "add", "argument", "setting", "redirect", "output", or a field of the item
    value: Any = None
    key: Any = None  # for "add", the item to follow; for "argument", a position or a keyword


class Mutation(NamedTuple):
    """One change to a seed model, such as another argument or a second reader of a value."""

    topic: str  # variants whose mutations have the same topics are taken to have the same fault
    text: str  # completes "It differs from the healthy seed in that ..."
    edits: Sequence[Edit]


def mutated(sketch: Sketch, mutations: Iterable[Mutation]) -> Sketch:
    """Return the mutated sketch. Raises Invalid if one edits a missing op or tensor."""
    try:
        for mutation in mutations:
            items, outputs = dict(sketch.items), list(sketch.outputs)
            for edit in mutation.edits:
                items = _edited(items, outputs, edit)
            sketch = Sketch(items, tuple(outputs)).pruned()
    except (LookupError, ValueError, TypeError, AttributeError) as error:
        raise Invalid(str(error)) from error
    return sketch


def _edited(items: dict[str, Any], outputs: list[str], edit: Edit) -> dict[str, Item]:
    name, what, value, key = edit
    if what == "add":
        pairs = list(items.items())
        pairs.insert(list(items).index(key) + 1 if key else len(pairs), (name, value))
        return dict(pairs)
    item = items[name]
    if what == "output":
        (outputs.append if value else outputs.remove)(name)
    elif what == "redirect":  # whatever read the item reads `value` instead, except `value` itself
        outputs[:] = [value if each == name else each for each in outputs]
        for reader, call in items.items():
            if isinstance(call, Call) and reader != value:
                items[reader] = call.rewired(lambda old: Ref(value if old == name else old))
    elif what == "setting":
        items[name] = dataclasses.replace(item, settings={**item.settings, key: value})
    elif what == "argument" and isinstance(key, str):
        items[name] = dataclasses.replace(item, kwargs={**item.kwargs, key: value})
    elif what == "argument":
        args = (*item.args[:key], value, *item.args[key + 1 :])
        items[name] = dataclasses.replace(item, args=args)
    else:
        items[name] = dataclasses.replace(item, **{what: value})
    return items


def resizing(sketch: Sketch, sizes: Mapping[int, int]) -> list[Edit]:
    """Return the edits that replace sizes in shapes, in lists of sizes and in layers' settings."""

    def changed(value: Any) -> Any:
        is_list = isinstance(value, list | tuple) and all(type(each) is int for each in value)
        return type(value)(sizes.get(each, each) for each in value) if is_list else value

    edits = [Edit(name, "shape", changed(leaf.shape)) for name, leaf in sketch.each(Leaf)]
    for name, call in sketch.each(Call):
        for at, (parameter, value) in enumerate(
            zip(schemas.parameters(call), call.args, strict=False)
        ):
            if "size" in parameter.name or "shape" in parameter.name:
                edits.append(Edit(name, "argument", changed(value), at))
    for name, layer in sketch.each(Layer):
        numbers = ((key, n) for key, n in layer.settings.items() if type(n) is int and n in sizes)
        edits += [Edit(name, "setting", sizes[number], key) for key, number in numbers]
    return edits


def reductions(sketch: Sketch, values: Mapping[str, Any]) -> Iterator[Mutation]:
    """Yield the edits that make a sketch smaller by one output or one op."""
    for name in sketch.outputs if len(sketch.outputs) > 1 else ():
        yield Mutation("", "", [Edit(name, "output", False)])
    for name, call in reversed(list(sketch.each(Call))):
        computed = [each for each in call.operands if isinstance(sketch.items[each], Call)]
        for source in computed:
            yield Mutation("", "", [Edit(name, "redirect", source)])
        if torch.is_tensor(value := values[name]) and name not in sketch.outputs:
            low, high = value.double().aminmax() if value.numel() else (0, 0)
            leaf = Leaf(tuple(value.shape), value.dtype, bounds=(float(low), float(high)))
            new = unused("x", sketch.items)
            yield Mutation("", "", [Edit(new, "add", leaf), Edit(name, "redirect", new)])
