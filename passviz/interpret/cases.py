"""Derives more sets of inputs from a method's example.

They are later calls of a model with state, both ends of its dynamic sizes, inputs that reach its
other branches, and other values if the example's results prove little.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import torch
from torch.utils import _pytree as pytree

from passviz.capture.snapshots.calls import describe_origin
from passviz.interpret.closeness import RTOL, Tolerance, gap
from passviz.interpret.comparison import results
from passviz.interpret.frozen import FrozenGraph, Op
from passviz.interpret.replay import OpFailed, Replay, replay
from passviz.interpret.semantics.base import NotComparable
from passviz.interpret.sizes import Sizes, concrete, end_sizes, symbolic_sizes
from passviz.interpret.tensors import is_plain
from passviz.interpret.text import value_text
from passviz.interpret.value_types import described, differ
from passviz.trace import Origin
from passviz.trace.coverage import Check

LATER_CALLS = ("second", "third")
_CONSTANT = (
    "its outputs are constant on every input that was tried, so comparing them proves little"
)

_BRANCH_TRIES, _BRANCH_CASES = 40, 4
_Change = Callable[[torch.Tensor], torch.Tensor]
# The mildest come first. Each pair has a function for floats and one for integers.
_CHANGES: dict[str, tuple[_Change, _Change]] = {
    "negated": (torch.neg, lambda x: 1 - x.clamp(0, 1)),
    "made positive": (lambda x: x.abs() + 1, lambda x: x + 1),
    "made negative": (lambda x: -x.abs() - 1, lambda x: (x - 1).clamp(min=0)),
    "shrunk": (lambda x: x / 64, lambda x: x // 2),
    "zeroed": (torch.zeros_like, torch.zeros_like),
    "enlarged": (lambda x: (x.abs() + 1) * 16, lambda x: (x + 1) * 8),
    "made far negative": (lambda x: (x.abs() + 1) * -16, lambda x: -x - 1),
    "made very large": (lambda x: (x.abs() + 1) * 1024, lambda x: (x + 1) * 128),
}


@dataclass(frozen=True, eq=False)
class InputCase:
    """The inputs of one call, and the state that it starts from."""

    inputs: Sequence[Any]
    label: str = ""  # such as "on a second call"; empty for the example
    state: Mapping[str, torch.Tensor] = field(default_factory=dict)  # if not the saved buffers
    follows: bool = False  # that state is what the case before it left
    ids: Sequence[int | None] | None = None  # of the placeholders, if passes may drop or move them

    def of(self, plan: FrozenGraph) -> Sequence[Any]:
        """Return the inputs for one version of the graph. Raises NotComparable."""
        if self.ids is None:
            return self.inputs
        by_id = dict(zip(self.ids, self.inputs, strict=True))
        if any(op.id not in by_id for op in plan.inputs):
            raise NotComparable("it has gained an input")
        return [by_id[op.id] for op in plan.inputs]


def more_cases(
    example: Replay, ranges: Mapping[Any, Any], is_users: bool
) -> tuple[list[InputCase], list[tuple[Check, str]]]:
    """Return more cases that the model accepts, and what none of the cases can show.

    `is_users` says that the user chose the example, so other values are not tried without need.
    """
    later, resized = list(later_calls(example)), list(_other_sizes(example, ranges))
    found = [*later, *resized]
    plan = example.plan
    unreached = {op.held for op in plan.bodies} - example.entered
    unreached.difference_update(*(run.entered for _, run in found))
    found += _into_branches(example, unreached)
    gaps: list[tuple[Check, str]] = [
        ("branches", f"{never_run(op, plan)}. Give --inputs that do")
        for op in plan.bodies
        if op.held in unreached
    ]
    if not resized and any(symbolic_sizes(op.meta.get("val")) for op in plan.inputs):
        gaps.append(("sizes", "no inputs of another size could be made that the model takes"))
    if not found:
        varied, is_constant = _vary_results(example)
        found += [] if is_users else varied
        gaps += [("inputs", _CONSTANT)] * is_constant
    return [case for case, _ in found], gaps


def _vary_results(example: Replay) -> tuple[list[tuple[InputCase, Replay]], bool]:
    """Return a case to add if the example proves little, and whether the results are constant."""
    tried = 0
    for case in islice(_changed_inputs(example), _BRANCH_TRIES):
        run = _taken(case, example)
        if run and _differ(example, run):
            return [(case, run)] * (tried > 1 or is_trivial(example)), False
        tried += run is not None
    # A method may only read the state that another one writes.
    buffers = {key: example.starts[key] for key in example.plan.buffers.values()}
    state = {
        key: _changed(value, *_CHANGES["made positive"])
        for key, value in buffers.items()
        if is_plain(value)
    }
    run = _taken(InputCase(example.inputs, state=state), example) if state else None
    return [], tried > 0 and not (run and _differ(example, run))


def is_trivial(run: Replay) -> bool:
    """Return whether the results hold only zeros and NaNs, which most wrong graphs preserve."""
    values = [*(result.value for result in results(run).values()), *run.written.values()]
    floats = [value for value in values if is_plain(value) and value.dtype in RTOL]
    return len(floats) == len(values) > 0 and not any(each.nan_to_num().any() for each in floats)


def _differ(example: Replay, other: Replay) -> bool:
    was, now = ([run.outputs, list(run.written.values())] for run in (example, other))
    try:
        return gap(was, now, Tolerance(0.0, 0.0)) is not None
    except NotComparable:
        return True


def later_calls(example: Replay) -> Iterator[tuple[InputCase, Replay]]:
    """Yield further calls with other inputs. Equal inputs would hide a cache that is lost."""
    state = example.new_state
    for turn, word in enumerate(LATER_CALLS if state else (), 1):
        ways = ((turn, turn), (turn, -turn), (turn, 0), (0, turn), (0, 0))
        tries = [[_varied(value, turn, *way) for value in example.inputs] for way in ways]
        for inputs in (*tries, example.inputs):
            case = InputCase(inputs, f"on a {word} call", state, follows=True)
            if run := _taken(case, example):
                yield case, run
                state = {**state, **run.new_state}
                break
        else:
            return


def _varied(value: Any, turn: int, rolls: int, offset: int) -> Any:
    """Vary an input. Floats stay within their range, and integers advance as positions do."""
    if not isinstance(value, torch.Tensor) or value.dtype == torch.bool or not value.numel():
        return value
    if value.dtype in (torch.int32, torch.int64):
        # Eager reads a negative index from the end, which other kernels need not.
        return value if int(value.min()) + offset < 0 else value + offset
    rolled = torch.empty_like(value).copy_(value.flatten().roll(rolls).view(value.shape))
    return rolled * (1 - turn / 4) if value.is_floating_point() else rolled


def _other_sizes(example: Replay, ranges: Mapping[Any, Any]) -> Iterator[tuple[InputCase, Replay]]:
    placeholders = example.plan.inputs
    for tries in end_sizes(example.plan, ranges):
        for sizes in tries:
            pairs = list(zip(example.inputs, placeholders, strict=True))
            inputs = [_resized(value, op.meta.get("val"), sizes) for value, op in pairs]
            told = [
                f"{op.name} is {value_text(new)}"
                for (old, op), new in zip(pairs, inputs, strict=True)
                if value_text(old) != value_text(new)
            ]
            if not told:
                break  # the user's own inputs lie at this end
            case = InputCase(inputs, f"where {' and '.join(told)}")
            run = _taken(case, example)
            if run and (1 not in sizes.values() or _keeps_its_shapes(run, sizes)):
                yield case, run
                break


def _resized(value: Any, val: Any, sizes: Sizes) -> Any:
    """Resize an input, using only the example's own values, which the model is known to take."""
    if isinstance(val, torch.SymInt):
        return concrete(val, sizes)
    if not (isinstance(val, torch.Tensor) and value.numel()):
        return value
    generator = torch.Generator().manual_seed(0)
    for axis, size in enumerate(val.shape):
        have, wanted = value.shape[axis], concrete(size, sizes)
        if wanted is None or wanted <= have:
            value = value.narrow(axis, 0, have if wanted is None else wanted).clone()
        elif _counts_up(value, axis):
            steps = torch.ones_like(value.narrow(axis, 0, 1)).repeat_interleave(wanted, axis)
            value = (value.narrow(axis, 0, 1) + steps.cumsum(axis) - 1).to(value.dtype)
        else:
            more = torch.randint(have, (wanted - have,), generator=generator)
            value = value.index_select(axis, torch.cat([torch.arange(have), more]))
    return value


def _counts_up(value: torch.Tensor, axis: int) -> bool:
    """Positions must stay distinct, or a cache is written twice in one place."""
    is_index = value.dtype in (torch.int32, torch.int64) and value.dim() == 1
    return is_index and bool((value.diff(dim=axis) == 1).all())


def _keeps_its_shapes(run: Replay, sizes: Sizes) -> bool:
    """Export reasons as if no size were 1, so at 1 a squeeze can mean something else."""
    stated = ((op.meta["val"], value) for op, value in run.values.items() if "val" in op.meta)
    return not any(differ(described(val, sizes), described(value, {})) for val, value in stated)


def _into_branches(example: Replay, unreached: set[FrozenGraph]) -> list[tuple[InputCase, Replay]]:
    """Return cases that enter other branches, and remove those branches from `unreached`."""
    found: list[tuple[InputCase, Replay]] = []
    for case in islice(_changed_inputs(example), _BRANCH_TRIES):
        if not unreached or len(found) == _BRANCH_CASES:
            break
        if (run := _taken(case, example)) and run.entered & unreached:
            unreached -= run.entered
            found.append((case, run))
    return found


def _changed_inputs(example: Replay) -> Iterator[InputCase]:
    inputs, names = example.inputs, [op.name for op in example.plan.inputs]
    tensors = [i for i, value in enumerate(inputs) if is_plain(value)]
    groups = [[i] for i in tensors] + [tensors] * (len(tensors) > 1)
    for word, changes in _CHANGES.items():
        for group in groups:
            changed = [_changed(v, *changes) if i in group else v for i, v in enumerate(inputs)]
            yield InputCase(changed, f"with {', '.join(names[i] for i in group)} {word}")


def _changed(value: torch.Tensor, floats: _Change, integers: _Change) -> torch.Tensor:
    if value.is_floating_point():
        return floats(value) if value.dtype in RTOL else value
    return value if value.is_complex() else integers(value.long()).to(value.dtype)


def _taken(case: InputCase, example: Replay) -> Replay | None:
    """Run a case. Returns None if the model fails, or newly gives NaN or infinity."""
    try:
        run = replay(example.plan, case.inputs, state=case.state)
    except (OpFailed, NotComparable):
        return None
    return run if _is_finite(run) or not _is_finite(example) else None


def _is_finite(run: Replay) -> bool:
    values = pytree.tree_leaves([run.outputs, list(run.new_state.values())])
    return all(
        bool(each.isfinite().all()) for each in values if is_plain(each) and each.dtype in RTOL
    )


def never_run(body: Op, plan: FrozenGraph) -> str:
    user = next((op for op in plan.walk() if body in op.inputs), body)
    which = f"the body of {user.name}"
    if user.target is torch.ops.higher_order.cond:
        which = f"the {'true' if user.args[1] is body else 'false'} branch of {user.name}"
    source = describe_origin(user.meta, Origin(), None).source.partition(": ")[0]
    return (
        f"{which} ({', '.join(filter(None, (str(body.target), source)))}) was never run, "
        "since no input that was tried leads there"
    )
