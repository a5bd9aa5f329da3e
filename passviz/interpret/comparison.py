"""Compares two runs of a graph by everything that a caller could observe.

That is the outputs, the gradients, what is left in inputs and buffers, which results share memory,
and which depend on uninitialized memory.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, Literal, NamedTuple

import torch

from passviz.interpret.closeness import RTOL, Difference, Tolerance, distance, gap
from passviz.interpret.frozen import FrozenGraph, Holder, Op, Output
from passviz.interpret.kernels import allocates
from passviz.interpret.replay import OpFailed, Replay
from passviz.interpret.semantics.base import NotComparable
from passviz.interpret.tensors import is_plain, storage_of

Alias = tuple[str, str]  # an output, and the input, buffer or output that it shares memory with

_NOISE_MARGIN = 3.0
_EXACT = Tolerance(0.0, 0.0)


@dataclass(frozen=True)
class Mismatch:
    """One way in which a caller could tell two runs apart."""

    kind: Literal["values", "rounding", "write", "alias", "uninitialized"]
    result: str  # the name of the result that differs
    difference: Difference | None = None
    other: str = ""  # the input that is now written to, or what the result shares memory with
    op: Op | None = None  # the first node that differs, or the one that allocates the memory
    op_difference: Difference | None = None
    old_op: Op | None = None  # the node that `op` took the place of

    @property
    def effect(self) -> str:
        """What a step that introduces it does, as a phrase to follow the step's name."""
        if self.kind == "alias":
            return f"makes {self.result} alias {self.other}"
        if self.kind == "uninitialized":
            return f"makes {self.result} depend on uninitialized memory"
        if self.kind == "write":
            return f"makes the graph write to its {self.other}"
        return f"changes {self.result}"


class _Result(NamedTuple):
    op: Any  # the Op that computes it, a constant, or None
    value: Any


def find_mismatch(
    before: Replay,
    after: Replay,
    tolerance: Tolerance,
    allowed: Collection[Alias] | None = None,
    ignored: Collection[str] = (),
) -> Mismatch | None:
    """Return how two runs differ, or None if they are the same.

    Aliasing is compared only if `allowed` is given, which is the aliasing of the eager model.
    `ignored` names results to leave out. A mismatch of the kind "rounding" is returned only if
    there is no other. Raises NotComparable if nothing differs but a result could not be compared.
    """
    found = _uninitialized_read(before, after)
    found = found or _value_mismatch(before, after, tolerance, ignored)
    if allowed is not None and (found is None or found.kind == "rounding"):
        for result, other in sorted(aliases(after) - aliases(before) - set(allowed)):
            return Mismatch("alias", result, other=other)
    return found


def results(run: Replay) -> dict[str, _Result]:
    """Return a run's outputs and gradients by name, without the new values of its buffers."""
    named = zip(_outputs(run), run.plan.outputs, run.outputs, strict=True)
    found = {each.name: _Result(op, value) for each, op, value in named if each.updates is None}
    return found | {gradient_name(key): _Result(None, v) for key, v in run.gradients.items()}


def gradient_name(key: Holder) -> str:
    return f"the gradient of {key}"


def written_name(key: Holder, run: Replay) -> str:
    return f"what a call leaves in {_holder_name(key, run)}"


def aliases(run: Replay) -> set[Alias]:
    """Return the outputs that share memory with an input, an output or a mutable buffer."""
    outputs = zip(_outputs(run), map(storage_of, run.outputs), strict=True)
    returned = [(each.name, storage) for each, storage in outputs if each.is_returned and storage]
    constant = set(run.plan.buffers.values()) - run.written.keys()
    owners = {storage: key for key, storage in run.storages.items() if key not in constant}
    found = {(name, _holder_name(owners[at], run)) for name, at in returned if at in owners}
    return found | {(b[0], a[0]) for a, b in combinations(returned, 2) if a[1] == b[1]}


def sensitive_results(run: Replay, **options: bool) -> list[str]:
    """Return the names of the results that change when the graph is run with other options."""
    with suppress(OpFailed, NotComparable):
        pairs = _pairs(run, run.again(None, **options))
        return [name for name, was, now in pairs if _differs(was.value, now.value, _EXACT)]
    return []


def first_lost_op(before: Replay, after: Replay, result: str, tolerance: Tolerance) -> Op | None:
    """Return the earliest op behind a result whose value the other graph computes nowhere.

    This is for graphs that have no nodes in common, such as a graph and its decomposition.
    """
    tolerance = replace(tolerance, precision=before.precision)
    candidates = {op: value for op, value in after.values.items() if is_plain(value)}

    def is_lost(op: Op) -> bool:
        was = before.values.get(op)
        if not (op.kind.startswith("call_") and is_plain(was)):
            return op.function == "getitem" or isinstance(was, tuple | list)
        alike = [
            new
            for new, now in candidates.items()
            if (now.dtype, now.shape) == (was.dtype, was.shape)
        ]
        # A part of an op's decomposition may be right while the whole is wrong.
        traced = [new for new in alike if _was_traced_from(new, op)]
        return all(_differs(was, candidates[new], tolerance) for new in traced[-1:] or alike)

    op = results(before).get(result, _Result(None, None)).op
    while isinstance(op, Op) and (source := next(filter(is_lost, op.inputs), None)):
        op = source
    return op if isinstance(op, Op) else None


def _was_traced_from(op: Op, source: Op) -> bool:
    names = [each.name for each in op.meta.get("from_node") or ()]
    return source.name in names and op.meta.get("partitioner_tag") != "is_backward"


def grid_step(op: Any, run: Replay) -> float:
    """Return the distance between neighbouring values of a quantized node, or else 0."""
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


def _outputs(run: Replay) -> list[Output]:
    plan, first = run.plan, run.first
    if plan.interface:
        return list(plan.interface.outputs)
    # Functionalization puts new state before the user's outputs, so these count from the end.
    offset = len(first.outputs) - len(first.updates or ()) - len(plan.outputs)
    if not _knows_its_outputs(run):
        where = " of its partition" if first.backend else ""
        names = (
            f"output {i}" if i >= 0 else f"new state {-i}"
            for i in range(offset, offset + len(plan.outputs))
        )
        return [Output(name + where) for name in names]
    updates = {index: plan.holders.get(op, op.name) for index, op in (plan.updates or {}).items()}
    numbers = iter(range(len(plan.outputs)))
    return [
        Output("", updates=updates[index])
        if index in updates
        else Output(f"output {next(numbers)}", True)
        for index in range(len(plan.outputs))
    ]


def _knows_its_outputs(run: Replay) -> bool:
    """Return whether it is known which outputs are the new values of buffers and inputs."""
    return bool(run.plan.interface) or not (run.first.backend or run.plan.updates is None)


def _holder_name(key: Holder, run: Replay) -> str:
    return f"the buffer {key}" if key in run.plan.buffers.values() else f"input {key}"


def _pairs(before: Replay, after: Replay) -> Iterator[tuple[str, _Result, _Result]]:
    old, new = results(before), results(after)
    yield from ((name, old[name], new[name]) for name in old if name in new)
    if _knows_its_outputs(before) and _knows_its_outputs(after) and not after.options.evaluating:
        for key in {**before.written, **after.written}:
            was, now = before.starts.get(key), after.starts.get(key)
            # If it is now stored in another form, only its readers can be compared.
            if is_plain(was) and is_plain(now) and (was.dtype, was.shape) == (now.dtype, now.shape):
                yield written_name(key, before), *_new_values(key, before, after)
    for cond in before.untaken.keys() & after.untaken.keys() - {None}:
        for a, b in zip(before.untaken[cond].outputs, after.untaken[cond].outputs, strict=False):
            pair = _Result(a, before.values.get(a)), _Result(b, after.values.get(b))
            yield "the branch that these inputs do not take", *pair


def _new_values(key: Holder, before: Replay, after: Replay) -> tuple[_Result, _Result]:
    old, new = _update_of(key, before), _update_of(key, after)
    # Once in-place ops store the new values, an output that merely names one stores nothing.
    is_lost = old and new and old.is_in_place and not new.is_in_place and not after.plan.interface
    now = after.starts[key] if is_lost else after.written.get(key, after.starts[key])
    return _Result(old, before.written.get(key, before.starts[key])), _Result(new, now)


def _update_of(key: Holder, run: Replay) -> Op | None:
    plan = run.plan
    sources = (
        plan.outputs[i] for i, op in (plan.updates or {}).items() if plan.holders.get(op) == key
    )
    return next((source for source in sources if isinstance(source, Op)), None)


def _uninitialized_read(before: Replay, after: Replay) -> Mismatch | None:
    """Return a result that has come to change with the contents of freshly allocated memory."""

    def allocations(run: Replay) -> list[Op]:
        return [op for op, value in run.values.items() if allocates(op) and storage_of(value)]

    if not (new := allocations(after)) or not (names := sensitive_results(after, poisoned=True)):
        return None
    known = sensitive_results(before, poisoned=True) if allocations(before) else []
    name = next((name for name in names if name not in known), None)
    old = {op.id for op in allocations(before)}
    return (
        Mismatch("uninitialized", name, op=min(new, key=lambda op: op.id in old)) if name else None
    )


def _value_mismatch(
    before: Replay, after: Replay, tolerance: Tolerance, ignored: Collection[str]
) -> Mismatch | None:
    tolerance = replace(tolerance, precision=before.precision)
    if not after.plan.interface and _knows_its_outputs(before) and _knows_its_outputs(after):
        was, now = len(results(before)), len(results(after))
        if now > was:
            raise NotComparable("it adds outputs to the graph")
        if now < was:
            return Mismatch(
                "values", "the number of outputs", Difference(f"{now} where it was {was}")
            )
    found, unreadable = [], None
    for name, old, new in _pairs(before, after):
        try:
            if name not in ignored and (
                each := gap(old.value, new.value, _at(old.op, before, tolerance))
            ):
                found.append(Mismatch("values", name, each))
        except NotComparable as reason:
            unreadable = unreadable or NotComparable(f"in {name}, {reason}")
    mismatch = _explained(found, before, after, tolerance) if found else None
    if unreadable and (mismatch is None or mismatch.kind == "rounding"):
        raise unreadable
    for key in after.written.keys() - before.written.keys():
        if mismatch and mismatch.kind == "values" and mismatch.result == written_name(key, before):
            return replace(
                mismatch, kind="write", other=_holder_name(key, after).removeprefix("the ")
            )
    return mismatch


def _explained(
    found: list[Mismatch], before: Replay, after: Replay, tolerance: Tolerance
) -> Mismatch:
    """Return the first mismatch that rounding does not explain, or else mark the first as such."""
    shares_nodes = after.values and before.plan.id == after.plan.id and not after.gradients
    try:
        explain = _by_steering if shares_nodes else _by_noise
        return explain(found, before, after, tolerance) or replace(found[0], kind="rounding")
    except (OpFailed, NotComparable):
        return found[0]


def _by_steering(
    found: list[Mismatch], before: Replay, after: Replay, tolerance: Tolerance
) -> Mismatch | None:
    steering = _Steering(before, after.plan, tolerance)
    by_name = {each.result: each for each in reversed(found)}
    for name, old, new in _pairs(before, after.again(steering)):
        if name in by_name and _differs(old.value, new.value, _at(old.op, before, tolerance)):
            op = steering.origin(new.op) if isinstance(new.op, Op) else None
            old_op, difference = steering.gaps.get(op, (None, None))
            return replace(by_name[name], op=op, op_difference=difference, old_op=old_op)
    return None


def _by_noise(
    found: list[Mismatch], before: Replay, after: Replay, tolerance: Tolerance
) -> Mismatch | None:
    """Accept errors no larger than those that exaggerated rounding in each op would cause."""
    if tolerance.is_explicit:
        return found[0]
    run = after if after.values else before
    noise = {name: distance(a.value, b.value) for name, a, b in _pairs(run, run.again(noisy=True))}
    errors = {name: distance(a.value, b.value) for name, a, b in _pairs(before, after)}
    for each in found:
        if not 0 < errors[each.result] <= _NOISE_MARGIN * noise.get(each.result, 0) < math.inf:
            return each
    return None


def _differs(expected: Any, actual: Any, tolerance: Tolerance) -> Difference | None:
    """Compare values as a clue only, where those that cannot be compared are of no interest."""
    with suppress(NotComparable):
        return gap(expected, actual, tolerance)
    return None


def _at(op: Any, run: Replay, tolerance: Tolerance) -> Tolerance:
    operand = run.values.get(op.inputs[0]) if isinstance(op, Op) and op.inputs else None
    scale = 1.0
    if is_plain(operand) and operand.dtype in RTOL and operand.numel():
        scale = float(operand.float().abs().nan_to_num().max())
    return replace(tolerance, step=grid_step(op, run), operand_scale=scale)


class _Steering:
    """Replaces each value that agrees with its counterpart in the earlier run by that counterpart.

    Rounding errors then cannot accumulate, or be amplified by a later argmax or quantizer.
    """

    def __init__(self, before: Replay, plan: FrozenGraph, tolerance: Tolerance) -> None:
        self._before, self._tolerance = before, tolerance
        self._counterparts = counterparts(before.plan, plan)
        self._agreed: set[Op] = set()
        self.gaps: dict[Op | None, tuple[Op, Difference]] = {}  # with each node's counterpart

    def __call__(self, op: Op, value: Any) -> Any:
        known = [old for old in self._counterparts.get(op, ()) if old in self._before.values]
        for old in known:
            was = self._before.values[old]
            if found := _differs(was, value, _at(old, self._before, self._tolerance)):
                self.gaps.setdefault(op, (old, found))
                continue
            self.gaps.pop(op, None)
            self._agreed.add(op)
            # A copy of what is then written in place would leave the original unwritten.
            is_held = op.kind in ("placeholder", "get_attr") or op.is_in_place
            is_dense = is_plain(value) and is_plain(was) and 0 not in value.stride()
            if is_dense and not is_held and _differs(was.reshape(value.shape), value, _EXACT):
                return torch.empty_like(value).copy_(was.reshape(value.shape))
            break
        return value

    def origin(self, op: Op) -> Op:
        """Return the earliest node with a wrong value that a wrong result is computed from."""
        seen, pending = {op}, _sources(op)
        while pending:
            source = pending.pop()
            is_branch = isinstance(source.held, FrozenGraph)
            if source in seen or (source in self._agreed and not is_branch):
                continue
            seen.add(source)
            if source in self.gaps and source.kind.startswith("call_"):
                op, pending = source, _sources(source)
            else:
                pending += _sources(source)
        return op


def _sources(op: Op) -> list[Op]:
    inner = op.held.outputs if isinstance(op.held, FrozenGraph) else ()
    return [source for source in reversed((*op.inputs, *inner)) if isinstance(source, Op)]


def counterparts(before: FrozenGraph, after: FrozenGraph) -> dict[Op, list[Op]]:
    """Map each node to the old nodes that it replaced as an operand, and to its earlier self."""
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
