"""The interpreter. It runs a frozen graph without changing its weights or its inputs."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import count
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from passviz.capture.snapshots.constants import version_of
from passviz.interpret.closeness import RTOL
from passviz.interpret.frozen import Delegate, FrozenGraph, Fusion, Holder, Op
from passviz.interpret.kernels import allocates, call_op, in_evaluation_mode, rounds
from passviz.interpret.semantics.base import NotComparable, RunOptions
from passviz.interpret.semantics.choice import semantics_of
from passviz.interpret.tensors import cloned, copied_inputs, is_plain, output_gradient, storage_of
from passviz.interpret.text import error_text

Steer = Callable[[Op, Any], Any]  # may replace a node's value with another

_FIRST_SEED = 7919  # small seeds would draw the same numbers that a test's inputs are made of
_OTHER_SEEDS = 1 << 20
_ALWAYS_NEW = {"aten::conv1d", "aten::conv2d", "aten::conv3d", "aten::linear", "aten::matmul"}


class OpFailed(Exception):
    """An op raised an exception while its graph was being run."""

    def __init__(self, op: Op, error: Exception) -> None:
        super().__init__(f"{op.label} raises {error_text(error)}")
        self.op = op


@dataclass(eq=False)
class Replay:
    """One run of a frozen graph: all that a caller could observe, and every node's value."""

    plan: FrozenGraph
    inputs: Sequence[Any]
    first: FrozenGraph  # the graph before any step changed it
    state: Mapping[Any, torch.Tensor] = field(default_factory=dict)  # as given to `replay`
    options: RunOptions = field(default_factory=RunOptions)
    outputs: list[Any] = field(default_factory=list)
    values: dict[Op, Any] = field(default_factory=dict)  # in a loop, those of the first iteration
    written: dict[Holder, Any] = field(default_factory=dict)  # new values of inputs and buffers
    storages: dict[Holder, int | None] = field(default_factory=dict)  # their memory during the run
    gradients: dict[Holder, Any] = field(default_factory=dict)  # if the interface asks for them
    untaken: dict[int | None, FrozenGraph] = field(default_factory=dict)  # each cond's other branch
    entered: set[FrozenGraph] = field(default_factory=set)  # the subgraphs that the inputs reach
    draws: dict[Op, int] = field(default_factory=dict)  # the seed of each op that drew numbers

    @cached_property
    def starts(self) -> dict[Holder, Any]:
        """The value of each buffer and input when the run began."""
        given = dict(zip(self.plan.inputs, self.inputs, strict=False))
        holders = self.plan.holders.items()
        return {
            key: given[op] if op in given else self.state.get(key, op.held) for op, key in holders
        }

    @property
    def returned(self) -> list[Any]:
        """The outputs that a caller gets, without those that update a buffer or an input."""
        return [each for i, each in enumerate(self.outputs) if i not in (self.plan.updates or {})]

    @property
    def new_state(self) -> dict[str, Any]:
        """The buffers that the run wrote, by name."""
        return {key: self.written[key] for key in self.plan.buffers.values() if key in self.written}

    @cached_property
    def precision(self) -> torch.dtype:
        """The least precise floating-point type that the run computed in."""
        computed = (value for op, value in self.values.items() if op.kind.startswith("call_"))
        dtypes = {value.dtype for value in computed if isinstance(value, torch.Tensor)}
        return max(dtypes & RTOL.keys(), key=RTOL.__getitem__, default=torch.float64)

    def keep_only_results(self) -> None:
        """Release the inputs and the nodes' values. The run can be compared, but not repeated."""
        _ = self.precision
        self.inputs, self.starts, self.values, self.written = (), {}, {}, {}

    def again(self, steer: Steer | None = None, **options: bool) -> Replay:
        """Run the same graph on the same inputs and random numbers, with other options."""
        changed = replace(self.options, **options)
        return replay(
            self.plan, self.inputs, self.first, steer, self.state, self.draws, None, changed
        )


def replay(
    plan: FrozenGraph,
    inputs: Sequence[Any],
    first: FrozenGraph | None = None,
    steer: Steer | None = None,
    state: Mapping[Any, torch.Tensor] | None = None,
    draws: Mapping[Op, int] | None = None,
    known: Mapping[Op, Any] | None = None,
    options: RunOptions | None = None,
) -> Replay:
    """Run a graph in eager mode. Raises OpFailed or NotComparable.

    `first` is the graph before any step changed it. `state` holds weights to use instead of the
    graph's own, by Op or by a buffer's name. Given the `draws` of a run of an earlier version of
    the graph, each random op draws the same numbers as it did then. `known` holds results that are
    certain to come again, so that their ops need not run.
    """
    run = Replay(plan, inputs, first or plan, state or {}, options or RunOptions())
    with _isolated(plan, inputs) as generators:
        _Interpreter(run, steer, draws or {}, known or {}, generators).run()
    return run


def observe_call(
    plan: FrozenGraph, inputs: Sequence[Any], function: Callable[[list[Any]], Any]
) -> Replay:
    """Call compiled code in place of its graph, on copies of the inputs, and record the results."""
    run, copies = Replay(plan, inputs, plan), copied_inputs(inputs)
    with _isolated(plan, inputs):
        run.outputs = pytree.tree_leaves(function(list(copies)))
    if len(run.outputs) != len(plan.outputs):
        raise NotComparable(f"it has {len(run.outputs)} outputs, and its graph {len(plan.outputs)}")
    _note_writes(run, dict(zip(plan.inputs, copies, strict=True)), True)
    return run


@contextmanager
def _isolated(plan: FrozenGraph, inputs: Sequence[Any]) -> Iterator[list[torch.Generator]]:
    """Isolate a run from the program's modes and random state. Yields the generators."""
    gpus = {v.device.index for v in inputs if isinstance(v, torch.Tensor) and v.is_cuda}
    autocast = plan.interface.autocast if plan.interface else None
    with ExitStack() as stack:
        stack.enter_context(torch.no_grad())
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        stack.enter_context(torch.random.fork_rng(devices=gpus))
        # Leaving these also undoes an autocast region that a failing graph has entered.
        for device in ("cpu", "cuda") if gpus else ("cpu",):
            stack.enter_context(torch.autocast(device, autocast, autocast is not None, False))
        tensors = (*inputs, *(op.held for op in plan.ops))
        if any(map(is_traceable_wrapper_subclass, tensors)):
            stack.enter_context(_subclass_functions())
        yield [torch.default_generator, *(torch.cuda.default_generators[i] for i in gpus)]


@contextmanager
def _subclass_functions() -> Iterator[None]:
    """Enable `__torch_function__` for tensor subclasses, but not the modes of a running trace."""
    modes = [torch.overrides._pop_mode() for _ in range(torch._C._len_torch_function_stack())]
    try:
        with torch._C._EnableTorchFunction():
            yield
    finally:
        for mode in reversed(modes):
            torch.overrides._push_mode(mode)


def _note_writes(run: Replay, held: Mapping[Op, Any], may_write: bool) -> None:
    """Record what the run left in its inputs and buffers, in place or through its outputs."""
    holders = run.plan.holders
    for op, key in holders.items():
        run.storages[key] = storage_of(held.get(op))
        if may_write and _was_written(held.get(op), run.starts[key]):
            run.written[key] = held[op].detach()
    for index, op in (run.plan.updates or {}).items():
        if op in holders:
            run.written[holders[op]] = run.outputs[index]


class _Interpreter:
    def __init__(
        self,
        run: Replay,
        steer: Steer | None,
        draws: Mapping[Op, int],
        known: Mapping[Op, Any],
        generators: Sequence[torch.Generator],
    ) -> None:
        self._run, self._steer, self._generators = run, steer, generators
        self._semantics = semantics_of(run.plan)
        self._semantics.options = run.options
        self._known = {op: value for op, value in known.items() if _only_computes(op)}
        self._writes = any(map(_may_write, run.plan.walk()))
        self._at_risk = _at_risk(run.plan) if self._writes else set()
        self._copies: dict[Any, Any] = {}  # two nodes that read one buffer must see one tensor
        self._in_untaken_branch = False
        self._noise = torch.Generator().manual_seed(0)
        earlier = {op.id: seed for op, seed in draws.items() if op.id is not None}
        self._seeds = {op: earlier[op.id] for op in run.plan.walk() if op.id in earlier}

    def run(self) -> None:
        run, plan = self._run, self._run.plan
        inputs = copied_inputs(run.inputs)
        differentiated = plan.interface.differentiated if plan.interface else ()
        leaves = {}
        for index, op in enumerate(plan.inputs[: len(inputs)]):
            if op.id in differentiated:
                torch.set_grad_enabled(True)
                leaves[plan.holders[op]] = inputs[index].requires_grad_()
                inputs[index] = inputs[index].clone()  # a leaf cannot be written to
        values = self._values(plan, inputs)
        results = pytree.tree_leaves(_returned(plan, values))
        if len(results) != len(plan.outputs):
            raise NotComparable("an output is a collection of values")
        if plan.interface and len(results) != len(plan.interface.outputs):
            raise NotComparable("the number of its outputs has changed")
        if leaves:
            self._differentiate(results, leaves)
            results, run.values = map(_detached, (results, run.values))
        firsts = dict(enumerate(run.first.outputs))
        for index, (op, value) in enumerate(zip(plan.outputs, results, strict=True)):
            is_node = isinstance(op, Op)
            run.outputs.append(
                self._semantics.result(op, value, firsts.get(index)) if is_node else value
            )
        _note_writes(run, values, self._writes)

    def call(self, plan: FrozenGraph, *inputs: Any) -> Any:
        return _returned(plan, self._values(plan, inputs))

    def _values(self, plan: FrozenGraph, inputs: Sequence[Any]) -> dict[Op, Any]:
        if len(inputs) != len(plan.inputs):
            raise NotComparable("the values of some placeholders are not known")
        if not self._in_untaken_branch:
            self._run.entered.add(plan)
        values: dict[Op, Any] = dict(zip(plan.inputs, inputs, strict=True))
        for op in plan.ops[:-1]:
            if op not in values:
                values[op] = self._value(op, values)
            if op not in self._run.values:
                if self._steer:
                    values[op] = self._steer(op, values[op])
                self._run.values[op] = cloned(values[op]) if op in self._at_risk else values[op]
        return values

    def _value(self, op: Op, values: dict[Op, Any]) -> Any:
        if op.kind in ("placeholder", "get_attr"):
            return self._held(op)
        if op in self._known:
            return cloned(self._known[op]) if op in self._at_risk else self._known[op]
        try:
            if isinstance(op.held, FrozenGraph):
                args, kwargs = op.arguments(values.__getitem__)
                names = (each.target for each in op.held.inputs[len(args) :])
                named = (kwargs[name] for name in names if name in kwargs)
                return self.call(op.held, *args, *named)
            if isinstance(op.held, Fusion):
                if op.held.plan is None:
                    raise NotComparable(f"only Inductor can run the pattern {op.held.pattern}")
                return self.call(op.held.plan, *(values[source] for source in op.inputs))
            if op.target is torch.ops.higher_order.cond:
                self._try_other_branch(op, values)
            called = in_evaluation_mode(op) if self._run.options.evaluating else op
            work = partial(
                self._semantics.run, called, values.__getitem__, partial(call_op, called)
            )
            return self._disturbed(op, self._seeded(op, work) if op.may_draw else work(), values)
        except (OpFailed, NotComparable):
            raise
        except (NotImplementedError, MemoryError) as error:
            raise NotComparable(f"eager cannot run {op.label}: {error_text(error)}") from None
        except Exception as error:
            raise OpFailed(op, error) from None

    def _seeded(self, op: Op, work: Callable[[], Any]) -> Any:
        """Run an op with its own seed. A new op takes the first free one, which is the seed of
        the op that it replaced."""
        taken = set(self._seeds.values())
        seed = self._seeds.get(op, next(n for n in count() if n not in taken))
        actual = _FIRST_SEED + seed + _OTHER_SEEDS * self._run.options.reseeded
        states = [each.manual_seed(actual).get_state() for each in self._generators]
        value = work()
        if not all(map(torch.equal, states, (each.get_state() for each in self._generators))):
            self._seeds[op] = self._run.draws[op] = seed
        return value

    def _disturbed(self, op: Op, value: Any, values: dict[Op, Any]) -> Any:
        options = self._run.options
        if not ((options.poisoned or options.noisy) and is_plain(value)):
            return value
        if options.poisoned and allocates(op):
            return value.fill_(torch.nan if value.is_floating_point() else 1)
        if not (options.noisy and value.dtype in RTOL and rounds(op)):
            return value
        if storage_of(value) in (storage_of(values[source]) for source in op.inputs):
            return value
        noise = torch.randn(value.shape, generator=self._noise, dtype=torch.float64)
        moved = value * (1 + noise.to(value.device) * RTOL[value.dtype] / 4)
        # A whole number is exact, and may be about to become an index.
        return value.clone().copy_(moved.where(value != value.round(), value))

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
            self._copies[key or op] = cloned(held)
        return self._copies[key or op]

    def _try_other_branch(self, op: Op, values: dict[Op, Any]) -> None:
        """Run the branch that these inputs do not take, since a pass can break that one too."""
        taken, *_, operands = op.arguments(values.__getitem__)[0]
        other = op.args[2 if taken else 1].held
        was, self._in_untaken_branch = self._in_untaken_branch, True
        with suppress(OpFailed, NotComparable):
            self.call(other, *cloned(operands))
            self._run.untaken[op.id] = other
        self._in_untaken_branch = was

    def _differentiate(self, results: Sequence[Any], leaves: Mapping[Holder, Any]) -> None:
        """Compute the inputs' gradients with eager autograd. If that fails, there are none."""
        roots = {i: value for i, value in enumerate(results) if getattr(value, "grad_fn", None)}
        with suppress(RuntimeError), torch._C._DisableAutocast():
            given = [output_gradient(value.shape, value, index) for index, value in roots.items()]
            found = torch.autograd.grad(
                [*roots.values()], [*leaves.values()], given, materialize_grads=True
            )
            self._run.gradients = dict(zip(leaves, _detached(found), strict=True))


def _returned(plan: FrozenGraph, values: Mapping[Op, Any]) -> Any:
    return plan.ops[-1].arguments(values.__getitem__)[0][0]


def _detached(values: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, values)


def _was_written(copy: Any, original: Any) -> bool:
    if copy is original or not (is_plain(copy) and is_plain(original)):
        return False
    if version_of(copy) > 0:
        return True
    # Batch norm and generated code write to tensors without raising their version.
    with suppress(RuntimeError):
        return not (torch.equal(copy, original) or torch.allclose(copy, original, 0, 0, True))
    return False


def _at_risk(plan: FrozenGraph) -> set[Op]:
    """Return the ops whose values a write could reach. The rest, such as most weights, need no
    copy."""
    found = set(plan.buffers)
    for op in plan.walk():
        is_weight = isinstance(op.held, torch.Tensor)
        if not (is_weight or _only_computes(op)):
            found.update((op, *op.inputs))
    return found


def _only_computes(op: Op) -> bool:
    """Return whether an op has no side effect, and returns memory that nothing else shares."""
    if op.overload is None or op.may_draw or _may_write(op):
        return False
    # A composite op, such as dropout, may return its operand without its schema saying so.
    is_new = op.operator in _ALWAYS_NEW or op.quantizes or op.dequantizes
    is_composite = op.overload._can_decompose() and not is_new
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
