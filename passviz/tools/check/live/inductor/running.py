"""Runs a version of a graph in eager, or its generated code, and keeps all that a caller could see:
the outputs, what is left in the inputs, and which of them share memory."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from passviz.interpret.closeness import RTOL
from passviz.interpret.semantics.base import NotComparable
from passviz.interpret.text import error_text
from passviz.tools.check.live.inductor import draws
from passviz.tools.check.live.inductor.inputs import (
    Input,
    Output,
    concrete_arguments,
    copied,
    is_plain,
    laid_out_as,
    left_in,
)
from passviz.tools.check.live.inductor.versions import GraphVersion, Instruction, MatchedOps

_aten = torch.ops.aten
_KERNEL_SEED = 104729
_SHIFT = 1 << 20
_UNSET = re.compile(r"(new_)?empty(_like|_strided|_permuted)?")
# The ops that round. One that only picks or moves values must stay exact, for a later `==`.
_ROUNDS = re.compile(
    r"(add|sub|rsub|mul|div|truediv|pow|mean|sum|cumsum|prod|var|std|exp|log|sqrt|rsqrt|erf|sin|cos"
    r"|tan|reciprocal|linear|matmul|einsum|conv|gelu|silu|sigmoid|fma)|.*(mm|norm|softmax|attention)"
)


class NodeFailed(Exception):
    """A node raised as its graph was run."""

    def __init__(self, instruction: Instruction, error: Exception) -> None:
        super().__init__(f"{instruction.label} raises {error_text(error)}")
        self.node_id = instruction.id


@dataclass(frozen=True, eq=False)
class RunOptions:
    """How a run departs from plain eager."""

    seeds: Mapping[int | None, int] = field(default_factory=dict)  # of an earlier run's draws
    noisy: bool = False  # each op's rounding is exaggerated, to see what later ops make of it
    unsettled: bool = False  # other random numbers, and other contents in unset memory
    as_kernels: bool = False  # dropout draws as generated code does
    keeps_values: bool = False


@dataclass(eq=False)
class GraphRun:
    """What came of one run."""

    results: dict[str, Any] = field(default_factory=dict)  # outputs and inputs, by name
    written: set[str] = field(default_factory=set)  # the names of the inputs' results that changed
    aliases: set[tuple[str, str]] = field(default_factory=set)  # an output, and what it shares with
    seeds: dict[int | None, int] = field(default_factory=dict)
    precision: torch.dtype = torch.float64  # the coarsest float that it computed in
    reshaped: set[str] = field(default_factory=set)  # those of `written` whose layout changed
    after_seeds: Any = None  # the generator's state once the kernels' seeds were drawn
    entered: set[GraphVersion] = field(default_factory=set)  # the subgraphs that ran
    values: dict[int | None, Any] = field(default_factory=dict)  # each node's, where asked for


@dataclass(frozen=True)
class GraphRunner:
    """Runs the versions of one graph on its inputs, which it never changes."""

    inputs: Mapping[int | None, Input]
    outputs: Sequence[Output]
    autocast: torch.dtype | None  # the program's, which only Dynamo's graph is still subject to

    def run(self, version: GraphVersion, options: RunOptions) -> GraphRun:
        """Raises MalformedGraph, NodeFailed or NotComparable."""
        run, given = GraphRun(), self._given(version)
        with self._apart() as generators:
            machine = _Interpreter(run, version, options, generators)
            values = copied([each.value for each in given], machine.storages)
            self._read(run, given, values, machine.call(version, *values))
            run.seeds = machine.draws.seeds
        return run

    def run_compiled(self, version: GraphVersion, code: Callable[[list[Any]], Any]) -> GraphRun:
        run, given = GraphRun(), self._given(version)
        vals = (node.meta.get("val") for node in version.placeholders)
        with self._apart():
            values = list(map(laid_out_as, copied([each.value for each in given], {}), vals))
            torch.default_generator.manual_seed(_KERNEL_SEED)
            self._read(run, given, values, code(list(values)))
            run.after_seeds = torch.default_generator.get_state()
        return run

    def _given(self, version: GraphVersion) -> list[Input]:
        try:
            return [self.inputs[version.instructions[node].id] for node in version.placeholders]
        except KeyError:
            raise NotComparable("it has gained an input") from None

    @contextmanager
    def _apart(self) -> Iterator[list[torch.Generator]]:
        with ExitStack() as stack:
            stack.enter_context(torch.no_grad())
            stack.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore")
            if self.autocast is None:
                stack.enter_context(torch._C._DisableAutocast())
            # This also undoes what a graph that fails halfway has entered.
            stack.enter_context(
                torch.autocast("cpu", self.autocast, self.autocast is not None, False)
            )
            yield stack.enter_context(draws.own_generators(i.value for i in self.inputs.values()))

    def _read(self, run: GraphRun, given: list[Input], values: list[Any], returned: Any) -> None:
        leaves = pytree.tree_leaves(returned)
        if len(leaves) != len(self.outputs):
            raise NotComparable(f"it has {len(leaves)} outputs where it had {len(self.outputs)}")
        pairs = zip(given, values, strict=True)
        held = [(each, now) for each, now in pairs if each.name and isinstance(now, torch.Tensor)]
        outputs = list(zip(self.outputs, leaves, strict=True))
        run.results = {output.name: value for output, value in outputs}
        for each, now in held:
            name, was = left_in(each.name), each.value
            is_same = now.shape == was.shape and torch.equal(now, was)
            # Where autograd must see a write, the graph returns the new value instead.
            run.results.setdefault(name, was if is_same else now)
            run.written.update(() if is_same else [name])
            if (now.shape, now.stride()) != (was.shape, was.stride()):
                run.reshaped.add(name)
        owners = {_storage(now): each.name for each, now in held}
        shown = [
            (o.name, _storage(value)) for o, value in outputs if o.is_returned and _storage(value)
        ]
        run.aliases = {(name, owners[storage]) for name, storage in shown if storage in owners}
        run.aliases |= {(b[0], a[0]) for a, b in combinations(shown, 2) if a[1] == b[1]}


class _Interpreter:
    def __init__(
        self,
        run: GraphRun,
        version: GraphVersion,
        options: RunOptions,
        generators: Sequence[torch.Generator],
    ) -> None:
        self._run, self._options = run, options
        self._noise = torch.Generator().manual_seed(0)
        self.storages: dict[int, Any] = {}
        present = {each.id for each in version.instructions.values()}
        self.draws = draws.Draws(options.seeds, present, generators, _SHIFT * options.unsettled)

    def call(self, version: GraphVersion, *inputs: Any) -> Any:
        self._run.entered.add(version)
        values = dict(zip(version.placeholders, inputs, strict=True))
        last_use = {n: node for node in version.order for n in version.instructions[node].operands}
        result = None
        for node in version.order:
            each = version.instructions[node]
            if each.op == "output":
                result = concrete_arguments(each.args, values)[0]
            elif each.op != "placeholder":
                values[node] = self._value(each, values)
            for operand in each.operands:
                if last_use[operand] is node:
                    del values[operand]
        return result

    def _value(self, each: Instruction, values: Mapping[fx.Node, Any]) -> Any:
        args, kwargs = concrete_arguments((each.args, each.kwargs), values)
        try:
            value = self._evaluate(each, args, kwargs)
        except (NodeFailed, NotComparable):
            raise
        except Exception as error:
            raise NodeFailed(each, error) from error
        if isinstance(value, torch.Tensor) and is_plain(value) and each.op != "get_attr":
            if RTOL.get(value.dtype, 0.0) > RTOL[self._run.precision]:
                self._run.precision = value.dtype
            self._disturb(each, value, args)
            if self._options.keeps_values:
                self._run.values.setdefault(each.id, value.clone())
        return value

    def _evaluate(self, each: Instruction, args: Any, kwargs: Any) -> Any:
        held, target = each.held, each.target
        if isinstance(held, Exception):
            raise held
        if isinstance(held, MatchedOps):
            return self._matched(held, (args, kwargs))
        if isinstance(held, GraphVersion):
            body = _as_module(held, partial(self.call, held))
            return body if each.op == "get_attr" else body(*args)
        if each.op == "get_attr":
            if isinstance(held, torch._subclasses.FakeTensor):
                raise NotComparable(f"{each.name} holds no real tensor")
            return copied([held], self.storages)[0]
        if each.op == "call_method":
            target, args = getattr(args[0], target), args[1:]
        elif each.op == "call_module":
            target = deepcopy(held)
        operator = target._schema.name if isinstance(target, torch._ops.OpOverload) else ""
        if "c10d" in operator or "c10d" in str(getattr(target, "__module__", "")):
            raise NotComparable(f"{each.label} would wait for other processes")
        if target in (_aten.view.default, _aten._unsafe_view.default):
            # Strides are Inductor's to choose, and it makes every view a reshape.
            return args[0].reshape(args[1])
        if operator in draws.SEED_OPS:
            torch.default_generator.manual_seed(_KERNEL_SEED)
            seeds = draws.kernel_seeds(args[0] if len(args) > 1 else None)
            self._run.after_seeds = torch.default_generator.get_state()
            return seeds.to(args[-1])
        as_kernel = operator == "prims::inductor_random" and self._options.as_kernels
        if as_kernel and args[2] == "rand" and args[1].is_cpu:
            return draws.kernel_rand(*args[:2])
        # Called as ops, these two draw twice, and so would not match the ops that they replace.
        if operator == "prims::inductor_random":
            options = {"dtype": torch.float32, "device": args[1].device}
            target, args, kwargs = getattr(torch, args[2]), args[:1], options
        elif operator == "prims::inductor_randint":
            target, args, kwargs = torch.randint, args[:3], {"device": args[3].device}
        if any(isinstance(argument, fx.GraphModule) for argument in args):
            return target(*args, **kwargs)  # the ops of its subgraphs draw for themselves
        with self.draws.of(each.id):
            return target(*args, **kwargs)

    def _matched(self, matched: MatchedOps, arguments: Any) -> Any:
        pairs = zip(*map(pytree.tree_leaves, (matched.arguments, arguments)), strict=True)
        values = {node: value for node, value in pairs if isinstance(node, fx.Node)}
        pending = [matched.result]
        while pending:
            each = matched.ops.get(pending[-1])
            if each is None:
                raise NotComparable(f"the pattern {matched.pattern} can be run only by Inductor")
            if missing := [node for node in each.operands if node not in values]:
                pending += missing
            elif (node := pending.pop()) not in values:
                values[node] = self._value(each, values)
        return values[matched.result]

    def _disturb(self, each: Instruction, value: torch.Tensor, args: Any) -> None:
        name = str(getattr(each.target, "__name__", each.target)).partition(".")[0]
        if _UNSET.fullmatch(name):
            value.fill_(self._options.unsettled)
        elif self._options.noisy and value.dtype in RTOL and _ROUNDS.match(name.lstrip("_")):
            if _storage(value) in map(_storage, pytree.tree_leaves(args)) or 0 in value.stride():
                return
            noise = torch.randn(value.shape, generator=self._noise, dtype=torch.float64)
            moved = value * (1 + noise.to(value.device) * RTOL[value.dtype] / 4)
            # A whole number is exact, and may be on its way to becoming an index.
            value.copy_(moved.where(value != value.round(), value))


def _as_module(version: GraphVersion, call: Callable[..., Any]) -> fx.GraphModule:
    """Higher-order ops insist on a GraphModule, and some of them interpret it."""
    graph = fx.Graph()
    inputs = tuple(graph.placeholder(f"input_{i}") for i in range(len(version.placeholders)))

    def subgraph(*inputs: Any) -> Any:
        return call(*inputs)

    graph.output(graph.call_function(subgraph, inputs))
    return fx.GraphModule({}, graph)


def _storage(value: Any) -> int | None:
    is_held = isinstance(value, torch.Tensor) and is_plain(value) and value.numel()
    return value.untyped_storage()._cdata if is_held else None
