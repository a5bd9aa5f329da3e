"""Compares the runs before and after a step, and finds the first node where they part."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

from passviz.interpret.closeness import RTOL, Difference, Tolerance, gap
from passviz.interpret.frozen import FrozenGraph, Op
from passviz.interpret.replay import Holder, OpFailed, Replay, replay
from passviz.interpret.semantics.base import NotComparable


@dataclass(frozen=True)
class ValueDivergence:
    """Where the values after a step first differ from those before it."""

    result: str  # which result differs
    gap: Difference
    op: Op | None = None  # the first node whose value differs
    op_gap: Difference | None = None
    is_rounding: bool = False  # the ops agree on equal operands, and only amplify small errors


class _Result(NamedTuple):
    name: str
    old: Any  # the Op that gives it, or a constant
    new: Any
    was: Any
    now: Any


def find_divergence(
    before: Replay, after: Replay, tolerance: Tolerance, first: FrozenGraph
) -> ValueDivergence | None:
    """None where the results agree. `first` is the graph as it appeared."""
    tolerance = replace(tolerance, precision=precision(before))
    plain = _first_gap(before, after, tolerance, first)
    if plain is None:
        return None
    steering = _Steering(before, after.plan, tolerance)
    try:
        again = replay(after.plan, after.inputs, first, steering, after.state, after.draws)
    except (OpFailed, NotComparable):
        return ValueDivergence(plain[0].name, plain[1])
    steered = _first_gap(before, again, tolerance, first)
    if steered is None:
        return ValueDivergence(plain[0].name, plain[1], is_rounding=True)
    op = steering.origin(steered[0].new) if isinstance(steered[0].new, Op) else None
    return ValueDivergence(plain[0].name, plain[1], op, steering.gaps.get(op) if op else None)


def precision(run: Replay) -> torch.dtype:
    """The coarsest float that the run computed in."""
    computed = (value for op, value in run.values.items() if op.kind == "call_function")
    dtypes = {value.dtype for value in computed if isinstance(value, torch.Tensor)}
    return max(dtypes & RTOL.keys(), key=RTOL.__getitem__, default=torch.float64)


def grid_step(op: Any, run: Replay) -> float:
    """The distance between neighbouring values where a node's are quantized, or else 0."""
    while isinstance(op, Op):
        value = run.values.get(op)
        if op.dequantizes and len(op.args) > 1:
            scales = [run.values.get(a) if isinstance(a, Op) else a for a in op.args[1:3]]
            floats = (torch.as_tensor(s) for s in scales if isinstance(s, float | torch.Tensor))
            return max((float(s.max()) for s in floats if s.is_floating_point()), default=0.0)
        if op.quantizes or op.meta.get("output_qparams"):
            return float(isinstance(value, torch.Tensor) and not value.is_floating_point())
        moves_data = op.operator.endswith("_copy") or op.operator == "aten::clone"
        op = op.inputs[0] if moves_data and op.inputs else None
    return 0.0


def _results(before: Replay, after: Replay, first: FrozenGraph) -> Iterator[_Result]:
    # Functionalizing puts the new state before the user's outputs, so pair from the end.
    count = min(len(before.outputs), len(after.outputs))
    by_name = not first.backend and None not in (before.plan.updates, after.plan.updates)
    if by_name:
        count = min(len(run.outputs) - len(run.plan.updates or ()) for run in (before, after))
    for back in range(count, 0, -1):
        ops = (before.plan.outputs[-back], after.plan.outputs[-back])
        index = len(first.outputs) - len(first.updates or ()) - back
        name = f"output {index}" if index >= 0 else "the new value of a buffer or input"
        name += " of its partition" if first.backend else ""
        yield _Result(name, *ops, before.outputs[-back], after.outputs[-back])
    if by_name:
        yield from _new_states(before, after)
    for cond in before.untaken.keys() & after.untaken.keys() - {None}:
        pairs = zip(before.untaken[cond].outputs, after.untaken[cond].outputs, strict=False)
        for old, new in pairs:
            values = (before.values.get(old), after.values.get(new))
            yield _Result("the branch that these inputs do not take", old, new, *values)


def _new_states(before: Replay, after: Replay) -> Iterator[_Result]:
    """What the call leaves in each buffer and input that either run writes."""
    old_starts, new_starts = before.starts, after.starts
    for key in {**before.written, **after.written}:
        old, new = old_starts.get(key), new_starts.get(key)
        if not (isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor)):
            continue
        if (old.dtype, old.shape) != (new.dtype, new.shape):
            continue  # it is stored in another form now, so only its readers can tell
        sources = _update_of(key, before), _update_of(key, after)
        # Once copies store the new values, an output that merely names one stores nothing.
        lost = key in before.copied_back - after.copied_back and sources[0] and sources[1]
        stores = sources[1] and sources[1].is_in_place
        now = new if lost and not stores else after.written.get(key, new)
        name = f"the buffer {key}" if isinstance(key, str) else f"input {key}"
        yield _Result(f"what a call leaves in {name}", *sources, before.written.get(key, old), now)


def _update_of(key: Holder, run: Replay) -> Op | None:
    plan = run.plan
    for index, op in (plan.updates or {}).items():
        if plan.buffers.get(op) == key or (isinstance(key, int) and op is plan.inputs[key]):
            return source if isinstance(source := plan.outputs[index], Op) else None
    return None


def _first_gap(
    before: Replay, after: Replay, tolerance: Tolerance, first: FrozenGraph
) -> tuple[_Result, Difference] | None:
    for result in _results(before, after, first):
        if found := gap(result.was, result.now, _at(result.old, before, tolerance)):
            return result, found
    return None


def _at(op: Any, run: Replay, tolerance: Tolerance) -> Tolerance:
    operand = run.values.get(op.inputs[0]) if isinstance(op, Op) and op.inputs else None
    sized = isinstance(operand, torch.Tensor) and operand.is_floating_point() and operand.numel()
    scale = float(operand.float().abs().nan_to_num().max()) if sized else 1.0  # type: ignore[union-attr]
    return replace(tolerance, step=grid_step(op, run), operand_scale=scale)


class _Steering:
    """Gives each node that agrees with its counterpart that counterpart's very value, so that
    rounding cannot pile up, nor be blown up by an argmax or a quantizer further down."""

    def __init__(self, before: Replay, plan: FrozenGraph, tolerance: Tolerance) -> None:
        self._before, self._tolerance = before, tolerance
        self._counterparts = _counterparts(before.plan, plan)
        self._agreed: set[Op] = set()
        self.gaps: dict[Op, Difference] = {}

    def __call__(self, op: Op, value: Any) -> Any:
        known = [old for old in self._counterparts.get(op, ()) if old in self._before.values]
        for old in known:
            was = self._before.values[old]
            if found := gap(was, value, _at(old, self._before, self._tolerance)):
                self.gaps.setdefault(op, found)
                continue
            self.gaps.pop(op, None)
            self._agreed.add(op)
            # A copy of what is then written in place would leave the original unwritten.
            is_held = op.kind in ("placeholder", "get_attr") or op.is_in_place
            if isinstance(value, torch.Tensor) and not is_held and not torch.equal(was, value):
                return torch.empty_like(value).copy_(was.reshape(value.shape))
            break
        return value

    def origin(self, op: Op) -> Op:
        """Walk up from a wrong result, as far as there are wrong values."""
        seen, pending = {op}, _sources(op)
        while pending:
            source = pending.pop()
            is_branch = isinstance(source.held, FrozenGraph)
            if source in seen or (source in self._agreed and not is_branch):
                continue
            seen.add(source)
            if source in self.gaps and source.kind == "call_function":
                op, pending = source, _sources(source)
            else:
                pending += _sources(source)
        return op


def _sources(op: Op) -> list[Op]:
    inner = op.held.outputs if isinstance(op.held, FrozenGraph) else ()
    return [source for source in reversed((*op.inputs, *inner)) if isinstance(source, Op)]


def _counterparts(before: FrozenGraph, after: FrozenGraph) -> dict[Op, list[Op]]:
    """For each node, the old ones that it may stand for: those whose place it took as an
    operand, and its own earlier self."""
    old = {op.id: op for op in before.walk() if op.id is not None}
    readers = [(old[op.id], op) for op in after.walk() if op.id in old]
    found: dict[Op, list[Op]] = {}
    for was, now in (*readers, (before.ops[-1], after.ops[-1])):
        if len(was.inputs) == len(now.inputs):
            for old_input, new_input in zip(was.inputs, now.inputs, strict=True):
                if old_input.id != new_input.id:
                    found.setdefault(new_input, []).append(old_input)
    for was, now in readers:
        found.setdefault(now, []).append(was)
    return found
