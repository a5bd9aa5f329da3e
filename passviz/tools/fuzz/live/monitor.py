"""Watches a lowering, and cuts a seed out of each place where a target pass or pattern fired."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from operator import getitem
from pathlib import Path
from typing import Any

import torch
from msgspec import json
from torch import fx, nn

from passviz.capture.failures import is_stop
from passviz.capture.monitor import Monitor, MonitorContext
from passviz.capture.observer import LiveGraph, LivePart, LiveStep
from passviz.interpret.frozen import BrokenGraph, FrozenGraph, Op, freeze
from passviz.interpret.method_inputs import MethodInputs
from passviz.interpret.replay import OpFailed, replay
from passviz.interpret.semantics.base import NotComparable, is_tosa
from passviz.interpret.sizes import hint_of
from passviz.tools.fuzz.jobs import CutSeeds, SeedFile
from passviz.tools.fuzz.live.sketch import Call, Item, Layer, Leaf, Ref, Role, Sketch, dumps, unused
from passviz.tools.reduce.live import NotExpressible, module_settings

_PLACES = 40  # distinct ones that are kept for each target and setting
_MOST_OPS = 32  # in a match. A step that touches more has no single match, and is taken apart.
_CONTEXT_OPS = (0, 4, 12, 40)  # the larger two are for a pass that does not fire with less
_DESCRIPTIONS = ("val", "example_value", "tensor_meta")

Seed = list[Sketch]  # the same place with ever more context


@dataclass
class _Firing:
    """One run of a target that changed a graph."""

    target: str
    step: int
    setting: str
    plan: FrozenGraph  # the graph before the step
    places: list[set[int | None]]  # the ids of the nodes that each rewrite touched
    graph: LiveGraph


@dataclass
class _Group:
    step: int
    seeds: dict[Any, Seed] = field(default_factory=dict)  # by their form, which ignores sizes


class SeedCutter(Monitor):
    """Writes the seeds when the recording ends."""

    def __init__(self, context: MonitorContext) -> None:
        task = context.request.task(CutSeeds)
        assert task
        self._task, self._inputs = task, MethodInputs(task.inputs)
        self._before: FrozenGraph | None = None
        self._subjects: dict[str, Any] = {}  # the passes that have begun in the current step
        self._groups: dict[tuple[str, str, bool], _Group] = {}
        self._failed: set[str] = set()  # the targets that raised
        self._waiting: list[_Firing] = []  # for a call of the graph, which will show its shapes
        self._modules: dict[int, list[Any]] = {}  # by graph, every module that has held it

    def pass_begins(self, step: LiveStep, graph: LiveGraph) -> None:
        self._before, self._subjects = None, {step.name: step.subject}
        with suppress(BrokenGraph, AttributeError):
            self._before = freeze(graph)
            if not _has_shapes(self._before):
                self._before = freeze(graph, copy=True)
                self._modules.setdefault(graph.info.id, []).append(graph.module)

    def inner_pass_begins(self, name: str, run: int, subject: Any) -> None:
        self._subjects[name] = subject

    def step_ends(
        self, step: LiveStep, graph: LiveGraph, changed: bool, error: BaseException | None
    ) -> None:
        plan, self._before = self._before, None
        if plan is None or not (changed or error) or (error and is_stop(error)):
            return
        self._modules.get(graph.info.id, []).append(graph.module)
        for target in self._task.targets:
            is_pass = target in self._subjects
            parts = [part for part in step.parts if is_pass or part.step.pattern == target]
            if not (places := list(_places(parts))):
                continue
            self._failed.update([target] if error else [])
            stage = "compile" if graph.compile else step.stage
            setting = f"{stage} {_plain_attributes(self._subjects.get(target))}"
            firing = _Firing(target, step.id, setting, plan, places, graph)
            if _has_shapes(plan):
                self._cut(firing, _description)
            else:
                self._waiting.append(firing)

    def recording_ends(self, error: BaseException | None) -> None:
        for firing in self._waiting:
            modules, plan = self._modules[firing.graph.info.id], firing.plan
            inputs = self._inputs.of(firing.graph, plan) or self._inputs.of_a_call(modules, plan)
            with suppress(OpFailed, NotComparable):
                if inputs is not None:
                    self._cut(firing, replay(plan, inputs).values.get)
        self._inputs.close()
        answer, files = Path(self._task.answer), []
        for number, ((target, setting, is_quantized), group) in enumerate(self._groups.items()):
            path = answer.with_suffix(f".{number}.seeds")
            path.write_bytes(dumps(list(group.seeds.values())))
            facts = group.step, setting, is_quantized, target in self._failed
            files.append(SeedFile(target, str(path), *facts))
        answer.write_bytes(json.encode(files))

    def _cut(self, firing: _Firing, value_of: Callable[[Op], Any]) -> None:
        cutter = _Cutter(firing.plan, value_of, self._task.keep_values)
        is_quantized = any(op.dequantizes for op in firing.plan.walk())
        key = firing.target, firing.setting, is_quantized
        for core in cutter.cores(firing.places):
            if seed := cutter.seed(core):
                group = self._groups.setdefault(key, _Group(firing.step))
                if len(group.seeds) == _PLACES:
                    return
                group.seeds.setdefault(_form(seed[:2][-1]), seed)


class _Cutter:
    """Cuts sketches out of one graph. Nothing of the user's names or values gets into them."""

    def __init__(self, plan: FrozenGraph, value_of: Callable[[Op], Any], keep_values: bool) -> None:
        self._plan, self._value_of, self._keep_values = plan, value_of, keep_values
        self._ops = list(plan.walk())
        self._users: dict[Op, list[Op]] = {op: [] for op in self._ops}
        for op in self._ops:
            for source in op.inputs:
                self._users[source].append(op)
        self._bounds: dict[Op, tuple[float, float]] = {}  # reading a large weight takes time
        self._calls = set(filter(self._can_be_cut, self._ops))

    def cores(self, places: Iterable[set[int | None]]) -> Iterator[set[Op]]:
        """Yield the ops of each place. A weight that was touched stands for its readers."""
        by_id = {op.id: op for op in self._ops}
        for ids in places:
            touched = [op for key in sorted(filter(None, ids)) if (op := by_id.get(key))]
            core = [op for op in touched if op in self._calls]
            core = core or [u for op in touched for u in self._users[op] if u in self._calls]
            if len(core) > _MOST_OPS:
                yield from ({op} for op in core)
            elif core:
                yield set(core)

    def seed(self, core: set[Op]) -> Seed:
        sketches: dict[int, Sketch] = {}
        for context in _CONTEXT_OPS:
            ops = self._with_context(core, context)
            with suppress(NotExpressible):
                sketches.setdefault(len(ops), self._sketch(ops))
        return list(sketches.values())

    def _can_be_cut(self, op: Op) -> bool:
        if not op.kind.startswith("call_") or is_tosa(op):
            return False
        if op.kind == "call_module":
            return type(op.held).__module__.startswith("torch.") and not any(op.held.children())
        if op.target is getitem and not _is_tensor(self._value_of(op.inputs[0])):
            return self._can_be_cut(op.inputs[0])
        value = self._value_of(op)
        results = value if isinstance(value, tuple | list) and not _is_tensor(value) else [value]
        takes_graph = any(i.kind == "get_attr" and not _is_tensor(i.held) for i in op.inputs)
        is_lowering_call = isinstance(op.target, partial)
        return any(map(_is_tensor, results)) and not (takes_graph or is_lowering_call)

    def _with_context(self, core: set[Op], extra: int) -> set[Op]:
        """Add the nearest ops, and then whatever keeps each tuple together with its items."""
        ops, frontier = set(core), [op for op in self._ops if op in core]
        for op in frontier:
            for near in (*op.inputs, *self._users[op]):
                if near in self._calls and near not in ops and len(ops) < len(core) + extra:
                    ops.add(near)
                    frontier.append(near)
        tuples = {i for op in ops for i in (op, *op.inputs) if not _is_tensor(self._value_of(i))}
        tuples &= self._calls
        items = {user for op in tuples for user in self._users[op] if user.target is getitem}
        return ops | tuples | (items & self._calls)

    def _sketch(self, ops: set[Op]) -> Sketch:
        items: dict[str, Item] = {}
        made: dict[Any, Any] = {}

        def add(key: Any, name: str, item: Item) -> Ref:
            name = unused(name.strip("_") or "op", {*items, *dir(fx.GraphModule)})
            items[name], made[key] = item, Ref(name)
            return made[key]

        def operand(op: Op) -> Any:
            key = op.target if op.kind == "get_attr" else op
            if key in made:
                return made[key]
            value = op.held if op.held is not None else self._value_of(op)
            if not _is_tensor(value):
                return fx.node.map_aggregate(value, _concrete)
            leaf = self._leaf(op, value)
            return add(key, {"input": "x", "parameter": "w", "buffer": "c"}[leaf.role], leaf)

        for op in filter(ops.__contains__, self._ops):
            target, name = op.overload or op.target, op.function
            if op.kind == "call_module":
                name = type(op.held).__name__.lower()
                target = made.get(op.target) or add(op.target, f"{name}_layer", _layer(op.held))
            args, kwargs = fx.node.map_aggregate(op.arguments(operand), _concrete)
            add(op, name, Call(target, tuple(args), dict(kwargs)))
        outputs = [
            made[op].name
            for op in filter(ops.__contains__, self._ops)
            if _is_tensor(self._value_of(op)) and not ops.issuperset(self._users[op])
        ]
        if not outputs:
            raise NotExpressible("a part with no result")
        return Sketch(items, tuple(outputs)).pruned()

    def _leaf(self, op: Op, value: Any) -> Leaf:
        shape, strides = tuple(map(_concrete, value.shape)), value.stride
        strides = tuple(map(_concrete, strides() if callable(strides) else strides))
        order = sorted(range(len(shape)), key=lambda dim: -strides[dim])
        is_permuted = 0 not in strides and [d for d in order if shape[d] > 1] != [
            d for d in range(len(shape)) if shape[d] > 1
        ]
        # A small integer is a valid index into almost anything.
        bounds = (-2.0, 2.0) if value.dtype.is_floating_point else (0.0, 1.0)
        if value.dtype in (torch.int8, torch.uint8):
            bounds = float(torch.iinfo(value.dtype).min), float(torch.iinfo(value.dtype).max)
        role: Role = "input"
        kept = None
        if type(op.held) is torch.Tensor:
            key = self._plan.buffers.get(op, "") + op.name
            is_literal = "tensor_constant" in key or "lifted_tensor" in key
            role = "buffer" if is_literal or op in self._plan.buffers else "parameter"
            bounds = self._bounds[op] = self._bounds.get(op) or _bounds(op.held, is_literal)
            kept = op.held.detach().cpu().clone() if self._keep_values else None
        return Leaf(shape, value.dtype, role, bounds, tuple(order) if is_permuted else (), kept)


def _bounds(weight: torch.Tensor, is_literal: bool) -> tuple[float, float]:
    """Return a range that shares only its magnitude and its signs with the weight.

    A tensor of zeros or ones stays what it is, and so does a number from the model's source.
    """
    values = weight.detach().real if weight.is_complex() else weight.detach()
    values = values if values.dtype in (torch.float32, torch.int64) else values.double()
    low, high = (float(values.min()), float(values.max())) if values.numel() else (0.0, 0.0)
    if low == high and (is_literal or low in (0, 1)):
        return low, high
    if not weight.is_floating_point():
        return min(low, 0), max(high, 0)
    scale = 2.0 ** math.ceil(math.log2(float(values.nan_to_num(0, 0, 0).abs().max()) or 1))
    return (-scale if low < 0 else scale / 2), scale


def _layer(module: nn.Module) -> Layer:
    dtype = next((each.dtype for each in module.parameters()), torch.float32)
    return Layer(type(module), module_settings(module), module.training, dtype)


def _places(parts: Sequence[LivePart]) -> Iterator[set[int | None]]:
    """Yield the nodes of each rewrite or, if the step has none, all that it touched."""
    rewrites = [part for part in parts if part.step.kind == "rewrite"]
    for group in [[part] for part in rewrites] or [list(parts)] * bool(parts):
        ids: set[int | None] = set()
        for part in group:
            step = part.step
            ids.update(step.match.nodes if step.match else (), [step.current_node])
            ids.add(step.error.node if step.error else None)
            for delta in part.deltas:
                ids.update(delta.removed, delta.moved, (node.id for node in delta.put))
        yield ids


def _form(sketch: Sketch) -> Any:
    ranks = [(len(leaf.shape), leaf.dtype, leaf.role) for _, leaf in sketch.each(Leaf)]
    calls = [(name, str(call.target), *call.operands) for name, call in sketch.each(Call)]
    return tuple(ranks), tuple(calls), sketch.outputs


def _plain_attributes(subject: Any) -> list[tuple[str, Any]]:
    attributes = getattr(subject, "__dict__", {}).items()
    return [(key, value) for key, value in attributes if isinstance(value, bool | float | str)]


def _description(op: Op) -> Any:
    return next((op.meta[key] for key in _DESCRIPTIONS if op.meta.get(key) is not None), None)


def _has_shapes(plan: FrozenGraph) -> bool:
    return any(_description(op) is not None for op in plan.ops)


def _is_tensor(value: Any) -> bool:
    """Return whether this is a tensor, or the `tensor_meta` of one."""
    return isinstance(getattr(value, "dtype", None), torch.dtype)


def _concrete(value: Any) -> Any:
    hint = hint_of(value)
    return 2 if hint is None and value is not None else hint  # a size that depends on data


MONITOR = SeedCutter
