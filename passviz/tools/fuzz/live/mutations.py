"""The ways in which a variant can differ from its seed.

Each comes from the graph's structure or from an op's schema, and none knows of any pass. Many give
a model that eager mode rejects, which is then not tried.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from operator import getitem
from typing import Any, NamedTuple

import torch

from passviz.tools.fuzz.jobs import STRUCTURE
from passviz.tools.fuzz.live import schemas
from passviz.tools.fuzz.live.edits import Edit, Mutation, resizing
from passviz.tools.fuzz.live.labels import label_of, op_name, op_text, value_text, with_article
from passviz.tools.fuzz.live.schemas import DTYPES, REQUIRED, Parameter, Vocabulary
from passviz.tools.fuzz.live.sketch import Call, Layer, Leaf, Ref, Sketch, unused

_LIKEWISE = ", and other tensors likewise"
_BOUNDS = {
    "positive": (0.5, 2.0),
    "negative": (-2.0, -0.5),
    "of both signs": (-2.0, 2.0),
    "large": (-16.0, 16.0),
    "tiny": (1e-4, 1e-3),
    "all zero": (0.0, 0.0),
    "all one": (1.0, 1.0),
}


class _Slot(NamedTuple):
    """One argument of a call, whether it is given or left at its default."""

    name: str  # of the call, or of a layer
    parameter: Parameter
    value: Any
    edits: Callable[[Any], list[Edit]]  # gives it another value
    label: str
    rank: int = 0


@dataclass
class Mutator:
    """Lists the mutations of one sketch. Each public method is one family of them."""

    sketch: Sketch
    values: Mapping[str, Any]  # from running it
    vocabulary: Vocabulary
    is_functional: bool  # no variant may have an in-place op
    takes_scalars: bool  # a number can stand where the schema has a tensor

    def readers(self) -> Iterator[Mutation]:
        for name, call in self._tensor_calls():
            if readers := self.sketch.readers(name):
                if name not in self.sketch.outputs:
                    text = f"{self._label(name)} is also an output"
                    yield Mutation("sharing", text, [Edit(name, "output", True)])
                for after in (name, None):
                    edits = self._returned(self._unary(name), after)
                    yield Mutation("sharing", f"{self._label(name)} has a second reader", edits)
                for reader in readers:
                    text = f"a second {op_name(self.sketch, reader)} reads {self._label(name)}"
                    yield Mutation("sharing", text, self._returned(self._call(reader), None))
            for source in call.operands:
                if isinstance(self.sketch.items[source], Leaf):
                    text = f"{self._label(source)} has a second reader"
                    yield Mutation("sharing", text, self._returned(self._unary(source), None))

    def copies(self) -> Iterator[Mutation]:
        """Repeat the whole seed, with and without sharing its inputs and its weights."""
        items = self.sketch.items
        weights = [name for name, item in items.items() if not isinstance(item, Call)]
        inputs = [name for name in weights if getattr(items[name], "role", "") == "input"]
        weights = [name for name in weights if name not in inputs]
        ways = {"the same weights": weights, "the same inputs": inputs, "other tensors": []}
        for words, shared in ways.items():
            if not shared and words != "other tensors":
                continue
            new = {name: name if name in shared else self._new(f"{name}_b") for name in items}
            edits = []
            for name, item in items.items():
                if isinstance(item, Call):
                    item = item.rewired(lambda old, new=new: Ref(new[old]))  # type: ignore[misc]
                    if isinstance(item.target, Ref):
                        item = dataclasses.replace(item, target=Ref(new[item.target.name]))
                edits += [Edit(new[name], "add", item)] * (name not in shared)
            edits += [Edit(new[name], "output", True) for name in self.sketch.outputs]
            yield Mutation("sharing", f"the ops occur twice, with {words}", edits)
        for name, call in self._tensor_calls():
            text = f"{self._label(name)} occurs twice, side by side"
            yield Mutation("sharing", text, self._returned(call, None))

    def arguments(self) -> Iterator[Mutation]:
        slots = [slot for slot in self._slots() if not _has_refs(slot.value)]
        slots = [s for s in slots if s.parameter.name != "inplace" or not self.is_functional]
        for slot in slots:
            name, numbers = slot.parameter.name, self.vocabulary.numbers
            alike = [s for s in slots if (s.parameter.name, s.value) == (name, slot.value)]
            for new in schemas.other_values(slot.parameter, slot.value, slot.rank, numbers):
                change = f"{name}={value_text(new)} instead of {value_text(slot.value)}"
                edits = slot.edits(new)
                is_dropped = edits[0].what == "args"
                what = f"leaves `{name}` at its default" if is_dropped else f"has {change}"
                yield Mutation(name, f"{slot.label} {what}", edits)
                if slot is alike[0] and len(alike) > 1:
                    edits = [edit for each in alike for edit in each.edits(new)]
                    yield Mutation(name, f"every op has {change}", edits)
                if (slot.value, new) == (1, 2):  # such as a number of groups, which divides a size
                    for halved in self._halved(slot.name):
                        edits = [*slot.edits(new), halved]
                        yield Mutation(name, f"{slot.label} has {change}", edits)

    def operands(self) -> Iterator[Mutation]:
        for slot in self._slots():
            for words, new, added in self._other_operands(slot):
                text = f"{slot.label} has {words} as `{slot.parameter.name}`"
                topic = "sharing" if isinstance(new, Ref) and not added else STRUCTURE
                yield Mutation(topic, text, [*added, *slot.edits(new)])
        for name, call in self.sketch.each(Call):
            for a, b in combinations(range(len(call.args)), 2):
                if isinstance(call.args[a], Ref) and (b == 1 or isinstance(call.args[b], Ref)):
                    edits = [Edit(name, "argument", call.args[i], j) for i, j in ((a, b), (b, a))]
                    text = f"operands {a + 1} and {b + 1} of {self._label(name)} are swapped"
                    yield Mutation(STRUCTURE, text, edits)
        for name, leaf in self.sketch.each(Leaf):
            for role in ("input", "parameter", "buffer"):
                if role != leaf.role:
                    new, old = with_article(role), with_article(leaf.role)
                    text = f"{self._label(name)} is {new}, not {old}"
                    yield Mutation(STRUCTURE, text, [Edit(name, "role", role)])

    def shapes(self) -> Iterator[Mutation]:
        leaves = dict(self.sketch.each(Leaf))
        sizes = sorted({size for leaf in leaves.values() for size in leaf.shape})
        for old, new in product(sizes, dict.fromkeys((0, 1, 2, 5, *sizes))):
            if old not in (1, new):
                name, leaf = next(each for each in leaves.items() if old in each[1].shape)
                text = self._reshaped(name, [new if size == old else size for size in leaf.shape])
                text += _LIKEWISE * (sum(old in each.shape for each in leaves.values()) > 1)
                yield Mutation("shape", text, resizing(self.sketch, {old: new}))
        inputs = {name: leaf for name, leaf in leaves.items() if leaf.role == "input"}
        groups = [{name: leaf} for name, leaf in leaves.items()]
        groups += [each for each in (inputs, leaves) if len(each) > 1]
        for group in groups:
            rank = max(len(leaf.shape) for leaf in group.values())
            for change in _shape_changes(rank):
                changed = {
                    name: change(leaf.shape)
                    for name, leaf in group.items()
                    if len(leaf.shape) == rank and change(leaf.shape) != leaf.shape
                }
                if not changed:
                    continue
                (name, shape), *others = changed.items()
                text = self._reshaped(name, shape) + _LIKEWISE * bool(others)
                edits = [Edit(name, "shape", shape) for name, shape in changed.items()]
                yield Mutation("shape", text, edits)
                if len(shape) < rank and others and (shorter := self._shorter_lists()):
                    yield Mutation("shape", text, [*edits, *shorter])
        for name, leaf in leaves.items():  # shapes that broadcast against what it is combined with
            calls = map(self._call, self.sketch.readers(name))
            peers = (self.values[each] for call in calls for each in call.operands if each != name)
            whole = [tuple(each.shape) for each in peers if torch.is_tensor(each)]
            parts = (part for s in whole for at in range(len(s)) for part in _broadcasts(s, at))
            for shape in (each for each in dict.fromkeys(parts) if each != leaf.shape):
                yield Mutation("shape", self._reshaped(name, shape), [Edit(name, "shape", shape)])
        for name, leaf in inputs.items():
            dims = tuple(range(len(leaf.shape)))
            for order in {(0, *dims[2:], 1), dims[::-1], dims} - {leaf.order or dims}:
                text = f"{self._label(name)} has its dims in the order {list(order)} in memory"
                if len(dims) > 1:
                    yield Mutation("layout", text, [Edit(name, "order", order)])

    def dtypes(self) -> Iterator[Mutation]:
        leaves = dict(self.sketch.each(Leaf))
        floats = [name for name, leaf in leaves.items() if leaf.dtype.is_floating_point]
        floats += [name for name, _ in self.sketch.each(Layer)]
        for dtype in DTYPES:
            for name in (name for name, leaf in leaves.items() if leaf.dtype != dtype):
                new, old = value_text(dtype), value_text(leaves[name].dtype)
                text = f"{self._label(name)} is {new}, not {old}"
                yield Mutation("dtype", text, [Edit(name, "dtype", dtype)])
            if len(floats) > 1 and self.sketch.items[floats[0]].dtype != dtype:  # type: ignore[union-attr]
                edits = [Edit(name, "dtype", dtype) for name in floats]
                yield Mutation("dtype", f"the model is in {value_text(dtype)}", edits)

    def values_and_modes(self) -> Iterator[Mutation]:
        for (name, leaf), (words, bounds) in product(self.sketch.each(Leaf), _BOUNDS.items()):
            if leaf.dtype.is_floating_point and bounds != leaf.bounds:
                edits = [Edit(name, "bounds", bounds), Edit(name, "values", None)]
                yield Mutation("values", f"the values of {self._label(name)} are {words}", edits)
        for name, layer in self.sketch.each(Layer):
            text = (
                f"{self._label(name)} is in {'evaluation' if layer.training else 'training'} mode"
            )
            yield Mutation("mode", text, [Edit(name, "training", not layer.training)])

    def replacements(self) -> Iterator[Mutation]:
        for name, call in self._tensor_calls():
            label, operands = self._label(name), call.operands
            if not operands:
                continue
            yield Mutation(STRUCTURE, f"{label} is left out", [Edit(name, "redirect", operands[0])])
            if call.args[0] == Ref(operands[0]):
                again = dataclasses.replace(call, args=(Ref(name), *call.args[1:]))
                has_weights = isinstance(call.target, Ref) or any(map(self._is_weight, operands))
                topic = "sharing" if has_weights else STRUCTURE
                yield Mutation(topic, f"{label} is applied twice", self._after(name, again))
            own = [call.function.rstrip("_")]
            own += [f"{own[0]}_"] * (not self.is_functional)
            for target in (t for each in (*own, *self.vocabulary.names) for t in self._ops(each)):
                if target != call.target and not isinstance(call.target, Ref):
                    text = f"{label} is {op_text(target)}, not {op_text(call.target)}"
                    yield Mutation(STRUCTURE, text, [Edit(name, "target", target)])
            if not isinstance(call.target, torch._ops.OpOverload | Ref) and len(call.args) > 1:
                last = schemas.parameters(call)[len(call.args) - 1]
                if not _has_refs(call.args[-1]):
                    edits = [Edit(name, "args", call.args[:-1])]
                    edits += [Edit(name, "argument", call.args[-1], last.name)]
                    yield Mutation("keyword", f"{label} gets `{last.name}` by keyword", edits)

    def insertions(self) -> Iterator[Mutation]:
        """Put an op after a value: one that the pass names, or one that it is unlikely to know."""
        used = (call.function for _, call in self.sketch.each(Call))
        names = dict.fromkeys(("sigmoid", *used, *self.vocabulary.names))
        tensors = [name for name in self.sketch.items if torch.is_tensor(self.values[name])]
        for name, function in product(tensors, names):
            text = f"{self._label(name)} goes through {with_article(function)} first"
            if name in self.sketch.outputs:
                text = f"{with_article(function)} follows {self._label(name)}"
            for call, added in self._new_calls(function, name):
                yield Mutation(STRUCTURE, text, [*added, *self._after(name, call)])

    def writes(self) -> Iterator[Mutation]:
        """Write to a value in place once everything else has run."""
        if not self.is_functional:
            target = self._ops("sigmoid_")[0]
            for name, _ in self._tensor_calls():
                text = f"{self._label(name)} is later changed in place"
                yield Mutation("write", text, self._returned(Call(target, (Ref(name),)), None))

    def _slots(self) -> Iterator[_Slot]:
        for name, call in self.sketch.each(Call):
            if call.target is getitem or isinstance(call.target, Ref):
                continue
            found = schemas.parameters(call)
            rank = max((getattr(self.values[each], "ndim", 0) for each in call.operands), default=0)
            for at, parameter in enumerate(found):
                value = call.kwargs.get(parameter.name, parameter.default)
                value = call.args[at] if at < len(call.args) else value
                setter = _setter(name, call, found, at)
                if value is not REQUIRED:
                    yield _Slot(name, parameter, value, setter, self._label(name), rank)
        for name, layer in self.sketch.each(Layer):
            for parameter in schemas.signature_parameters(layer.kind):

                def setting(new: Any, name: str = name, key: str = parameter.name) -> list[Edit]:
                    return [Edit(name, "setting", new, key)]

                value = layer.settings.get(parameter.name, parameter.default)
                yield _Slot(name, parameter, value, setting, self._label(name))

    def _other_operands(self, slot: _Slot) -> Iterator[tuple[str, Any, list[Edit]]]:
        """Yield other values for an argument that is or may be a tensor, with the new leaves."""
        value, kind, result = slot.value, slot.parameter.kind, self.values[slot.name]
        if isinstance(value, Ref):
            earlier = list(self.sketch.items)
            for other in earlier[: earlier.index(slot.name)]:
                is_alike = getattr(self.values[other], "ndim", -1) == self._rank(value.name)
                is_alike &= self._is_weight(other) == self._is_weight(value.name)
                if other != value.name and is_alike:
                    yield self._label(other), Ref(other), []
            for number in (2, 0.5) if self.takes_scalars else ():
                yield f"the number {number}", number, []
            if "Optional" in kind:
                yield "None", None, []
        elif isinstance(value, list | tuple) and _has_refs(value):
            first = self.values[value[0].name] if isinstance(value[0], Ref) else None
            yield "the tensors in reverse", list(reversed(value)), []
            yield "one tensor fewer", list(value[1:]), []
            yield "one tensor twice", [*value, value[0]], []
            for words, shape in (
                ("one more tensor", getattr(first, "shape", ())),
                ("an empty tensor too", (0,)),
            ):
                new = self._new("x")
                yield words, [*value, Ref(new)], [Edit(new, "add", Leaf(tuple(shape)))]
        elif "Tensor" in kind or "number" in kind or (not kind and type(value) in (int, float)):
            result = result[0] if isinstance(result, tuple | list) and result else result
            if not torch.is_tensor(result):
                return
            shapes = dict.fromkeys([(), tuple(result.shape), *((size,) for size in result.shape)])
            for shape, role in product(shapes, ("input", "parameter")):
                leaf, new = Leaf(shape, result.dtype, role, (0.5, 2.0)), self._new(role[0])
                yield (
                    f"{with_article(role)} of shape {list(shape)}",
                    Ref(new),
                    [Edit(new, "add", leaf)],
                )

    def _new_calls(self, function: str, operand: str) -> Iterator[tuple[Call, list[Edit]]]:
        tensor, other = self.values[operand], self._new("x")
        if (kind := schemas.layer_class(function)) and not self._is_aten:
            required = [p for p in schemas.signature_parameters(kind) if p.default is REQUIRED]
            for size in tensor.shape[1:] if required else (0,):
                settings = {p.name: 1 if "kernel" in p.name else size for p in required}
                layer = self._new(f"{function.lower()}_layer")
                yield Call(Ref(layer), (Ref(operand),)), [Edit(layer, "add", Layer(kind, settings))]
        for overload in schemas.overloads(function):
            if overload._schema.is_mutable and self.is_functional:
                continue
            target = overload if self._is_aten else next(iter(schemas.spellings(function)), None)
            first, *rest = (p for p in schemas.schema_parameters(overload) if p.default is REQUIRED)
            if target is None or len(rest) > 3 or any(p.is_keyword for p in rest):
                continue
            for turn in range(3 if any(p.kind != "Tensor" for p in rest) else 1):
                args = [
                    Ref(other)
                    if p.kind == "Tensor"
                    else schemas.plausible_value(p, tensor.shape, turn)
                    for p in rest
                ]
                head = [Ref(operand), Ref(other)] if "List" in first.kind else Ref(operand)
                leaf = Leaf(tuple(tensor.shape), tensor.dtype)
                yield Call(target, (head, *args)), [Edit(other, "add", leaf)]

    def _halved(self, name: str) -> Iterator[Edit]:
        call = self.sketch.items[name]
        for source in call.operands if isinstance(call, Call) else ():
            if isinstance(leaf := self.sketch.items[source], Leaf):
                for dim, size in enumerate(leaf.shape):
                    if size % 2 == 0:
                        yield Edit(source, "shape", _with_size(leaf.shape, dim, size // 2))

    def _shorter_lists(self) -> list[Edit]:
        lists = (s for s in self._slots() if isinstance(s.value, list | tuple) and len(s.value) > 1)
        return [edit for s in lists if not _has_refs(s.value) for edit in s.edits(s.value[:-1])]

    @property
    def _is_aten(self) -> bool:
        calls = self.sketch.each(Call)
        return any(isinstance(call.target, torch._ops.OpOverload) for _, call in calls)

    def _ops(self, name: str) -> Sequence[Any]:
        if name.endswith("_") and self.is_functional:
            return ()
        return schemas.overloads(name) if self._is_aten else schemas.spellings(name)

    def _unary(self, name: str) -> Call:
        return Call(self._ops("sigmoid")[0], (Ref(name),))

    def _call(self, name: str) -> Any:
        return self.sketch.items[name]

    def _is_weight(self, name: str) -> bool:
        return getattr(self.sketch.items[name], "role", "input") != "input"

    def _rank(self, name: str) -> int | None:
        return getattr(self.values[name], "ndim", None)

    def _tensor_calls(self) -> list[tuple[str, Call]]:
        return [each for each in self.sketch.each(Call) if torch.is_tensor(self.values[each[0]])]

    def _new(self, name: str) -> str:
        return unused(name.strip("_") or "layer", {*self.sketch.items, *dir(torch.nn.Module)})

    def _returned(self, call: Call, after: str | None) -> list[Edit]:
        name = self._new(call.function)
        return [Edit(name, "add", call, after), Edit(name, "output", True)]

    def _after(self, name: str, call: Call) -> list[Edit]:
        new = self._new(call.function)
        return [Edit(new, "add", call, name), Edit(name, "redirect", new)]

    def _reshaped(self, name: str, shape: Sequence[int]) -> str:
        return f"{self._label(name)} has the shape {[*shape]}, not {[*self.values[name].shape]}"

    def _label(self, name: str) -> str:
        return label_of(self.sketch, name)


FAMILIES: tuple[Callable[[Mutator], Iterator[Mutation]], ...] = (
    Mutator.readers,
    Mutator.copies,
    Mutator.arguments,
    Mutator.arguments,  # it is the largest family, and so is drawn twice as often
    Mutator.operands,
    Mutator.shapes,
    Mutator.dtypes,
    Mutator.values_and_modes,
    Mutator.replacements,
    Mutator.insertions,
    Mutator.writes,
)


def _setter(
    name: str, call: Call, found: Sequence[Parameter], at: int
) -> Callable[[Any], list[Edit]]:
    """Return a function that gives one argument a new value, in the way that export would."""
    parameter, is_aten = found[at], isinstance(call.target, torch._ops.OpOverload)

    def edits(new: Any) -> list[Edit]:
        by_keyword = parameter.is_keyword or parameter.name in call.kwargs
        if by_keyword or (at >= len(call.args) and not is_aten):
            return [Edit(name, "argument", new, parameter.name)]
        if new == parameter.default and at == len(call.args) - 1:
            return [Edit(name, "args", call.args[:-1])]
        values = {i: found[i].default for i in range(len(call.args), at)} | {at: new}
        lists = {i: list(each) for i, each in values.items() if isinstance(each, tuple) and is_aten}
        return [Edit(name, "argument", value, i) for i, value in (values | lists).items()]

    return edits


def _shape_changes(rank: int) -> Iterator[Callable[[tuple[int, ...]], tuple[int, ...]]]:
    yield from (lambda s: (1, *s), lambda s: (2, *s), lambda s: (*s, 1), lambda s: (*s, *s[-1:]))
    yield from (lambda s: s[1:], lambda s: s[:-1], lambda s: s[-1:], lambda s: ())
    yield from (lambda s: s[-1:] * len(s), lambda s: (*s[:1], *s))
    for dim, size in product(range(rank), (0, 1, 3)):
        yield lambda s, dim=dim, size=size: _with_size(s, dim, size)  # type: ignore[misc]


def _broadcasts(shape: tuple[int, ...], dim: int) -> list[tuple[int, ...]]:
    return [shape[dim:], (shape[dim], *[1] * len(shape[dim + 1 :]))]


def _with_size(shape: tuple[int, ...], dim: int, size: int) -> tuple[int, ...]:
    return (*shape[:dim], size, *shape[dim + 1 :])


def _has_refs(value: Any) -> bool:
    values = value if isinstance(value, list | tuple) else [value]
    return any(isinstance(each, Ref) for each in values)
