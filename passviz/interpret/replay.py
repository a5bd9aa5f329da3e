"""Runs a plan and keeps each node's value. It changes neither weights nor inputs."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensor

from passviz.interpret.frozen import Delegate, FrozenGraph, Op
from passviz.interpret.kernels import call_op
from passviz.interpret.semantics.base import BackendSemantics, NotComparable
from passviz.interpret.semantics.choice import semantics_of
from passviz.interpret.text import error_text

Steer = Callable[[Op, Any], Any]  # may swap a node's value for another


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
    untaken: dict[int | None, FrozenGraph] = field(
        default_factory=dict
    )  # by cond: its other branch


def replay(
    plan: FrozenGraph,
    inputs: Sequence[Any],
    first: FrozenGraph | None = None,
    steer: Steer | None = None,
    state: Mapping[Op, torch.Tensor] | None = None,
) -> Replay:
    """Raises Stuck or NotComparable. `first` is the graph as it appeared, and `state` holds
    weights to use instead of the plan's own."""
    run = Replay(plan, inputs)
    semantics = semantics_of(plan)
    machine = _Interpreter(run, semantics, steer, state or {})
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
        state: Mapping[Op, torch.Tensor],
    ) -> None:
        self._run, self._semantics, self._steer, self._state = run, semantics, steer, state
        self._writes = any(map(_may_write, run.plan.walk()))

    def call(self, plan: FrozenGraph, *inputs: Any) -> Any:
        if len(inputs) != len(plan.inputs):
            raise NotComparable("the values of some placeholders are not known")
        values: dict[Op, Any] = dict(zip(plan.inputs, inputs, strict=True))
        write_backs = _write_backs(plan)
        for op in plan.ops[:-1]:
            if op not in values:
                values[op] = self._value(op, values, op in write_backs)
            if op not in self._run.values:
                if self._steer:
                    values[op] = self._steer(op, values[op])
                self._run.values[op] = _copied(values[op]) if self._writes else values[op]
        return plan.ops[-1].arguments(values.__getitem__)[0][0]

    def _value(self, op: Op, values: dict[Op, Any], is_write_back: bool) -> Any:
        if op.kind in ("placeholder", "get_attr"):
            return self._held(op)
        try:
            if is_write_back:
                return values[op.inputs[0]].clone().copy_(values[op.inputs[1]])
            if isinstance(op.held, FrozenGraph):
                return self.call(op.held, *op.arguments(values.__getitem__)[0])
            if op.target is torch.ops.higher_order.cond:
                self._try_other_branch(op, values)
            return self._semantics.run(op, values.__getitem__, partial(call_op, op))
        except (OpFailed, NotComparable):
            raise
        except (NotImplementedError, MemoryError) as error:
            raise NotComparable(f"eager cannot run {op.label}: {error_text(error)}") from None
        except Exception as error:
            raise OpFailed(op, error) from None

    def _held(self, op: Op) -> Any:
        held = self._state.get(op, op.held)
        if isinstance(held, FrozenGraph):
            return partial(self.call, held)
        if isinstance(held, Delegate):
            return lambda *operands: replay(held.plan, operands).outputs
        if isinstance(held, FakeTensor):
            held = held.constant
        if held is None or getattr(held, "is_meta", False):
            raise NotComparable(f"{op.name} holds no data")
        return _copied(held) if self._writes else held

    def _try_other_branch(self, op: Op, values: dict[Op, Any]) -> None:
        """A pass can break the branch that these inputs do not take."""
        taken, *_, operands = op.arguments(values.__getitem__)[0]
        other = op.args[2 if taken else 1].held
        with suppress(OpFailed, NotComparable):
            self.call(other, *_copied(operands))
            self._run.untaken[op.id] = other


def _write_backs(plan: FrozenGraph) -> set[Op]:
    """The copies by which `to_executorch` stores new state. They stand for what the outputs
    meant before, so here they leave the old state to whoever still reads it."""
    last = takewhile(lambda op: op.operator == "aten::copy_", reversed(plan.ops[:-1]))
    copies = {op for op in last if len(op.inputs) == 2 and op.inputs[0].kind == "placeholder"}
    # A graph that still has views is as its author wrote it, and means what it says.
    return (
        set() if copies and any(op.overload and op.overload.is_view for op in plan.ops) else copies
    )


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
