"""Finds two live tensors in the same bytes, from the plan alone, in every branch and loop body.

Lifetimes are computed here from the graph, in the order in which the emitter lays it out, since
the planner's own lifetimes may be what is wrong.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import getitem
from typing import Any

from executorch.exir import memory
from executorch.exir.tensor import TensorSpec
from torch.utils import _pytree as pytree

from passviz.capture.observer import LiveStep
from passviz.interpret.frozen import FrozenGraph, Op
from passviz.interpret.text import step_text, tensor_text
from passviz.trace import Finding
from passviz.trace.finding import Severity

_FOREVER = float("inf")


@dataclass(eq=False)
class _PlannedTensor:
    spec: TensorSpec
    op: Op
    place: str  # the branch or body that it is made in
    sides: Mapping[Op, int]  # the branch of each cond around it
    start: float
    end: float = 0
    reader: Op | None = None  # the last
    span: range = field(init=False)

    def __post_init__(self) -> None:
        self.span = range(self.spec.mem_offset, self.spec.mem_offset + self.spec.nbytes())

    def __str__(self) -> str:
        return f"{self.op.name} ({tensor_text(self.spec.dtype, self.spec.shape)}{self.place})"


# For each tensor that a node gives, those whose memory it may be. A cond's is either branch's.
_Value = list[list[_PlannedTensor]]


def overlap_finding(plan: FrozenGraph, planner: LiveStep, moves: bool) -> Finding | None:
    """Return the first overlap. With `moves`, a cond's result stays where its branch put it."""
    lifetimes = _Lifetimes(moves)
    lifetimes.use(lifetimes.walk(plan, [], "", {}), None, _FOREVER)
    overlaps = sorted(_overlaps(list(lifetimes.tensors.values())), key=lambda p: _is_in_place(*p))
    if not overlaps:
        return None
    old, new = overlaps[0]
    shared = _shared(old, new)
    needed = f"by {old.reader.name}" if old.end < _FOREVER and old.reader else "when the call ends"
    lines = [
        f"{step_text(planner)} puts two live tensors in the same bytes: {new} overwrites {old}.",
        f"Both lie at bytes {shared.start:,} to {shared.stop:,} of arena {old.spec.mem_id}, and "
        f"{old.op.name} is still needed {needed}.",
    ]
    if len(overlaps) > 1:
        lines.append(f"Also: {overlaps[1][1]} overwrites {overlaps[1][0]}.")
        lines[-1] += f" There are {len(overlaps)} such pairs." * (len(overlaps) > 2)
    if old.sides and old.sides.keys() - new.sides.keys():
        lines.append(
            "A cond's result stays in its branch's memory, which all branches and loop bodies "
            "share. Copy it with `result * 1`, straight after the cond."
        )
    allowed = getattr(planner.subject, "allow_lifetime_and_storage_overlap", False)
    allowed = allowed and _is_in_place(old, new)
    if allowed:
        lines.append("The planner was told to allow overlaps, and the op may work in place.")
    severity: Severity = "warning" if allowed else "error"
    place = (planner.id, planner.culprit, new.op.id)
    return Finding("memory-plan", severity, "\n".join(lines), *place)


class _Lifetimes:
    """Walks a method with its branches and bodies laid in line, one tick for each node."""

    def __init__(self, moves: bool) -> None:
        self.tensors: dict[int, _PlannedTensor] = {}  # by the identity of the spec
        self._moves, self._now = moves, 0

    def walk(
        self, plan: FrozenGraph, bound: Sequence[_Value | None], place: str, sides: Mapping[Op, int]
    ) -> _Value:
        """`bound` has what each placeholder of a body stands for, or None for its own tensor."""
        given = dict(zip(plan.inputs, bound, strict=False))
        values: dict[Op, _Value] = {}
        entry = self._now
        for op in plan.ops[:-1]:
            self._now += 1
            if op.kind == "placeholder":
                values[op] = given.get(op) or self._own(op, place, sides, entry)
                if op.held is not None:  # a buffer in planned memory lasts from call to call
                    self.use(values[op], None, _FOREVER)
            elif op.kind == "call_function" and op.target is not memory.alloc:
                values[op] = self._call(op, values, place, sides)
            else:
                values[op] = []
        self._now += 1
        results = [_one(self._value(op, values, place, sides)) for op in plan.outputs]
        self.use(results, plan.ops[-1])
        return results

    def use(self, value: _Value, reader: Op | None, until: float | None = None) -> None:
        for tensor in _one(value):
            if (until or self._now) >= tensor.end:
                tensor.end, tensor.reader = until or self._now, reader

    def _value(self, op: Any, values: dict[Op, _Value], place: str, sides: Any) -> _Value:
        if not isinstance(op, Op):
            return []
        if op.target is memory.alloc and not values[op]:
            values[op] = self._own(op, place, sides)
        return values[op]

    def _call(self, op: Op, values: dict[Op, _Value], place: str, sides: Any) -> _Value:
        def value(source: Any) -> _Value:
            return self._value(source, values, place, sides)

        if op.target is getitem:
            return value(op.args[0])[op.args[1] :][:1] if isinstance(op.args[1], int) else []
        if op.target is memory.view:
            return value(op.args[0])
        bodies = [source.held for source in op.inputs if isinstance(source.held, FrozenGraph)]
        kind = op.target.name() if bodies else ""
        if kind == "cond":
            self.use(value(op.args[0]), op)
            return self._cond(op, bodies, list(map(value, op.args[3])), place, sides)
        in_place = op.is_in_place and op.inputs
        result = value(op.inputs[0]) if in_place else self._own(op, place, sides)
        if kind in ("map_impl", "scan"):
            carried = [[each] for each in result[: len(op.args[1])]] if kind == "scan" else []
            bound = [*carried, *[None] * len(op.args[-2]), *map(value, op.args[-1])]
            self.use([_one(value(each)) for each in op.args[1]] if carried else [], op)
            self.walk(bodies[0], bound, f", in the body of {op.name}", sides)
            # Every iteration reads these again, and writes the result.
            operands = pytree.tree_leaves(op.args[-2:])
        else:
            operands = list(op.inputs)
        for each in (result, *map(value, operands)):
            self.use(each, op)
        return result

    def _cond(
        self, op: Op, branches: list[FrozenGraph], operands: list[_Value], place: str, sides: Any
    ) -> _Value:
        own = None if self._moves else self._own(op, place, sides)
        true, false = (
            self.walk(branch, operands, f", in the {word} branch of {op.name}", {**sides, op: side})
            for side, (word, branch) in enumerate(zip(("true", "false"), branches, strict=True))
        )
        self.use(own or [], op)
        return own or [[*a, *b] for a, b in zip(true, false, strict=True)]

    def _own(self, op: Op, place: str, sides: Any, start: int | None = None) -> _Value:
        found: _Value = []
        for spec in pytree.tree_leaves(op.meta.get("spec")):
            if not isinstance(spec, TensorSpec) or spec.mem_offset is None:
                found.append([])
                continue
            if id(spec) not in self.tensors:
                begins = self._now if start is None else start
                self.tensors[id(spec)] = _PlannedTensor(spec, op, place, sides, begins, begins)
            found.append([self.tensors[id(spec)]])
        return found


def _one(value: _Value) -> list[_PlannedTensor]:
    return [tensor for choices in value for tensor in choices]


def _overlaps(tensors: list[_PlannedTensor]) -> Iterator[tuple[_PlannedTensor, _PlannedTensor]]:
    alive: list[_PlannedTensor] = []
    for new in sorted(tensors, key=lambda tensor: tensor.start):
        alive = [old for old in alive if old.end >= new.start]
        for old in alive:
            if old.spec.mem_id == new.spec.mem_id and _shared(old, new):
                exclusive = any(
                    old.sides.get(cond, side) != side for cond, side in new.sides.items()
                )
                if not (exclusive or _lies_in(old.spec, new.spec) or _lies_in(new.spec, old.spec)):
                    yield old, new
        alive.append(new)


def _is_in_place(old: _PlannedTensor, new: _PlannedTensor) -> bool:
    """Return whether an op's result lies exactly on an operand that nothing reads afterwards."""
    return old.end == new.start and old.span == new.span


def _shared(a: _PlannedTensor, b: _PlannedTensor) -> range:
    return range(max(a.span.start, b.span.start), min(a.span.stop, b.span.stop))


def _lies_in(spec: Any, base: Any) -> bool:
    """A pass may ask for one tensor to be placed inside another."""
    while spec is not None and spec is not base:
        spec = getattr(spec, "storage_base", None)
    return spec is base
