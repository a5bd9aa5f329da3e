"""Runs a plan and keeps each node's value. It changes neither weights nor inputs."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count, takewhile
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensor

from passviz.capture.snapshots.constants import is_real, version_of
from passviz.interpret.frozen import Delegate, FrozenGraph, Op
from passviz.interpret.kernels import call_op
from passviz.interpret.semantics.base import BackendSemantics, NotComparable
from passviz.interpret.semantics.choice import semantics_of
from passviz.interpret.text import error_text

Steer = Callable[[Op, Any], Any]  # may swap a node's value for another
Holder = str | int  # what a run can write to: a buffer by its name, or an input by its position

_FIRST_SEED = 7919  # small seeds would draw the very numbers that a test's inputs are made of
_ALWAYS_NEW = {"aten::conv1d", "aten::conv2d", "aten::conv3d", "aten::linear", "aten::matmul"}


class OpFailed(Exception):
    """An op raised while its graph was being run."""

    def __init__(self, op: Op, error: Exception) -> None:
        super().__init__(f"{op.label} raises {error_text(error)}")
        self.op = op


@dataclass(eq=False)
class Replay:
    """One run of a frozen graph, with every node's value."""

    plan: FrozenGraph
    inputs: Sequence[Any]
    outputs: list[Any] = field(default_factory=list)
    values: dict[Op, Any] = field(default_factory=dict)  # in a loop's body, of its first turn
    untaken: dict[int | None, FrozenGraph] = field(default_factory=dict)  # each cond's other branch
    state: Mapping[Any, torch.Tensor] = field(default_factory=dict)  # as `replay` was given it
    written: dict[Holder, Any] = field(default_factory=dict)  # the new values
    copied_back: set[Holder] = field(default_factory=set)  # by `to_executorch`'s own copies
    entered: set[FrozenGraph] = field(default_factory=set)  # the bodies that the inputs lead into
    draws: dict[Op, int] = field(default_factory=dict)  # the ops that drew, each with its seed

    @property
    def starts(self) -> dict[Holder, Any]:
        """What each buffer and input held as the run began."""
        buffers = self.plan.buffers.items()
        found: dict[Holder, Any] = {key: self.state.get(key, op.held) for op, key in buffers}
        return found | dict(enumerate(self.inputs))

    @property
    def new_state(self) -> dict[str, Any]:
        """The buffers that it wrote, by name."""
        return {key: value for key, value in self.written.items() if isinstance(key, str)}


def replay(
    plan: FrozenGraph,
    inputs: Sequence[Any],
    first: FrozenGraph | None = None,
    steer: Steer | None = None,
    state: Mapping[Any, torch.Tensor] | None = None,
    draws: Mapping[Op, int] | None = None,
    known: Mapping[Op, Any] | None = None,
) -> Replay:
    """Raises OpFailed or NotComparable. `first` is the graph as it appeared. `state` holds weights
    to use instead of the plan's own, by Op or by a buffer's name. With the `draws` of a run of an
    earlier graph, each random op draws what it drew then. `known` holds results that are sure to
    come again, which spares running their ops."""
    run = Replay(plan, inputs, state=state or {})
    semantics = semantics_of(plan)
    machine = _Interpreter(run, semantics, steer, draws or {}, known or {})
    with torch.no_grad(), torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        results = machine.call(plan, *map(_copied, inputs))
    values = torch.utils._pytree.tree_leaves(results)
    if len(values) != len(plan.outputs):
        raise NotComparable("an output is no single value")
    at_first = dict(enumerate(first.outputs if first else ()))
    for index, (op, value) in enumerate(zip(plan.outputs, values, strict=True)):
        is_node = isinstance(op, Op)
        run.outputs.append(semantics.result(op, value, at_first.get(index)) if is_node else value)
    return run


class _Interpreter:
    def __init__(
        self,
        run: Replay,
        semantics: BackendSemantics,
        steer: Steer | None,
        draws: Mapping[Op, int],
        known: Mapping[Op, Any],
    ) -> None:
        self._run, self._semantics, self._steer = run, semantics, steer
        self._known = {op: value for op, value in known.items() if _only_computes(op)}
        self._writes = any(map(_may_write, run.plan.walk()))
        self._at_risk = _at_risk(run.plan) if self._writes else set()
        self._copies: dict[Any, Any] = {}  # two nodes that read one buffer must see one tensor
        self._on_trial = False  # it is in a branch that the inputs do not take
        earlier = {op.id: seed for op, seed in draws.items() if op.id is not None}
        self._seeds = {op: earlier[op.id] for op in run.plan.walk() if op.id in earlier}

    def call(self, plan: FrozenGraph, *inputs: Any) -> Any:
        if len(inputs) != len(plan.inputs):
            raise NotComparable("the values of some placeholders are not known")
        if not self._on_trial:
            self._run.entered.add(plan)
        values: dict[Op, Any] = dict(zip(plan.inputs, inputs, strict=True))
        write_backs = _write_backs(plan)
        for op in plan.ops[:-1]:
            if op not in values:
                values[op] = self._value(op, values, op in write_backs)
            if op not in self._run.values:
                if self._steer:
                    values[op] = self._steer(op, values[op])
                self._run.values[op] = _copied(values[op]) if op in self._at_risk else values[op]
        if plan is self._run.plan:
            self._note_writes(values, write_backs)
        return plan.ops[-1].arguments(values.__getitem__)[0][0]

    def _note_writes(self, values: dict[Op, Any], write_backs: set[Op]) -> None:
        run, plan = self._run, self._run.plan
        holders: dict[Op, Holder] = {op: index for index, op in enumerate(plan.inputs)}
        holders |= plan.buffers
        starts = run.starts
        for op, key in holders.items() if self._writes else ():
            if _was_written(values[op], starts[key]):
                run.written[key] = values[op]
        for index, op in (plan.updates or {}).items():
            source = plan.outputs[index]
            if op in holders and isinstance(source, Op) and source not in write_backs:
                run.written[holders[op]] = values[source]
        for op in write_backs:
            if op.inputs[0] in holders:
                run.written[holders[op.inputs[0]]] = values[op]
                run.copied_back.add(holders[op.inputs[0]])

    def _value(self, op: Op, values: dict[Op, Any], is_write_back: bool) -> Any:
        if op.kind in ("placeholder", "get_attr"):
            return self._held(op)
        if op in self._known:
            return _copied(self._known[op]) if op in self._at_risk else self._known[op]
        try:
            if is_write_back:
                return values[op.inputs[0]].clone().copy_(values[op.inputs[1]])
            if isinstance(op.held, FrozenGraph):
                return self.call(op.held, *op.arguments(values.__getitem__)[0])
            if op.target is torch.ops.higher_order.cond:
                self._try_other_branch(op, values)
            work = partial(self._semantics.run, op, values.__getitem__, partial(call_op, op))
            return self._seeded(op, work) if op.may_draw else work()
        except (OpFailed, NotComparable):
            raise
        except (NotImplementedError, MemoryError) as error:
            raise NotComparable(f"eager cannot run {op.label}: {error_text(error)}") from None
        except Exception as error:
            raise OpFailed(op, error) from None

    def _seeded(self, op: Op, work: Callable[[], Any]) -> Any:
        """Each op has a seed of its own. A new one takes the first that is free, which is that of
        the op that it replaced."""
        taken = set(self._seeds.values())
        seed = self._seeds.get(op, next(n for n in count() if n not in taken))
        start = torch.default_generator.manual_seed(_FIRST_SEED + seed).get_state()
        value = work()
        if not torch.equal(start, torch.get_rng_state()):
            self._seeds[op] = self._run.draws[op] = seed
        return value

    def _held(self, op: Op) -> Any:
        key = self._run.plan.buffers.get(op)
        held = self._run.state.get(op, self._run.state.get(key, op.held))
        if isinstance(held, FrozenGraph):
            return partial(self.call, held)
        if isinstance(held, Delegate):
            return lambda *operands: replay(held.plan, operands).outputs
        if isinstance(held, FakeTensor):
            held = held.constant
        if held is None or getattr(held, "is_meta", False):
            raise NotComparable(f"{op.name} holds no data")
        if key in self._run.state and (held.dtype, held.shape) != (op.held.dtype, op.held.shape):
            raise NotComparable(f"the buffer {key} has another dtype or shape than it had")
        if op not in self._at_risk:
            return held
        if (key or op) not in self._copies:
            self._copies[key or op] = _copied(held)
        return self._copies[key or op]

    def _try_other_branch(self, op: Op, values: dict[Op, Any]) -> None:
        """A pass can break the branch that these inputs do not take."""
        taken, *_, operands = op.arguments(values.__getitem__)[0]
        other = op.args[2 if taken else 1].held
        was, self._on_trial = self._on_trial, True
        with suppress(OpFailed, NotComparable):
            self.call(other, *_copied(operands))
            self._run.untaken[op.id] = other
        self._on_trial = was


def _was_written(copy: Any, original: Any) -> bool:
    if not (is_real(copy) and is_real(original)):
        return False
    # Batch norm updates its statistics without raising their version.
    return version_of(copy) > 0 or not torch.equal(copy, original)


def _write_backs(plan: FrozenGraph) -> set[Op]:
    """The copies by which `to_executorch` stores new state. They stand for what the outputs
    meant before, so here they leave the old state to whoever still reads it."""
    last = takewhile(lambda op: op.operator == "aten::copy_", reversed(plan.ops[:-1]))
    copies = {op for op in last if len(op.inputs) == 2 and op.inputs[0].kind == "placeholder"}
    # A graph that still has views is as its author wrote it, and means what it says.
    return (
        set() if copies and any(op.overload and op.overload.is_view for op in plan.ops) else copies
    )


def _at_risk(plan: FrozenGraph) -> set[Op]:
    """The ops whose values a write could reach. The rest, such as most weights, need no copy."""
    found = set(plan.buffers)
    for op in plan.walk():
        is_weight = isinstance(op.held, torch.Tensor)
        if not (is_weight or _only_computes(op)):
            found.update((op, *op.inputs))
    return found


def _only_computes(op: Op) -> bool:
    """Its result is all that it brings about, and shares memory with nothing."""
    if op.overload is None or op.may_draw or _may_write(op):
        return False
    # A composite op, such as dropout, may hand its operand on without its schema saying so.
    is_composite = op.overload._can_decompose() and op.operator not in _ALWAYS_NEW
    return not (is_composite or any(each.alias_info for each in op.overload._schema.returns))


def _may_write(op: Op) -> bool:
    if op.overload is None:
        module = getattr(op.target, "__module__", None) or ""
        return op.kind in ("call_method", "call_module") or (
            op.kind == "call_function"
            and not isinstance(op.target, torch._ops.HigherOrderOperator)
            and not (module == "_operator" and not op.target.__name__.startswith(("i", "set")))
            and not module.startswith("executorch.")
        )
    # These update their running statistics, and their schemas do not say so.
    trains = op.operator.endswith(("batch_norm", "instance_norm"))
    return trains or (op.overload._schema.is_mutable and not op.outs)


def _copied(value: Any) -> Any:
    return fx.node.map_aggregate(value, lambda v: v.clone() if isinstance(v, torch.Tensor) else v)
