"""Finds the values that a compile's graphs are run on, and names their inputs and outputs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from passviz.capture.hooks.inductor.lineage import input_index
from passviz.capture.observer import LiveGraph
from passviz.interpret.cases import InputCase
from passviz.interpret.comparison import gradient_name, results
from passviz.interpret.frozen import Interface, Op, Output
from passviz.interpret.replay import Replay
from passviz.interpret.semantics.base import NotComparable
from passviz.interpret.sizes import hint_of
from passviz.interpret.tensors import dense_parts, output_gradient, storage_of, with_strides

_KEY = re.compile(r"\['?([^]']*)'?\]")
_MODULE_TABLES = re.compile(r"\._(modules|parameters|buffers)\b")


@dataclass(frozen=True)
class GraphInputs:
    """The inputs of one graph of a compile."""

    interface: Interface
    values: dict[int | None, Any]  # by the id of each placeholder
    why_missing: str = ""  # why a placeholder has no value
    is_made_up: bool = False  # a value is not the one that the earlier graph had in its place
    # It takes a gradient for something other than the model's outputs, such as their common base.
    has_other_gradients: bool = False

    def case(self) -> InputCase:
        if self.why_missing:
            raise NotComparable(self.why_missing)
        return InputCase(list(self.values.values()), ids=list(self.values))

    def released(self) -> GraphInputs:
        return replace(self, values={}, why_missing="its compile is over")


class CompileInputs:
    """The real inputs of one compile, and the values that only its later graphs take."""

    def __init__(self, given: Sequence[Any]) -> None:
        self._given = list(given)
        self._names = [str(index) for index in range(len(given))]
        self._module: Any = None
        self._saved: dict[str, Any] = {}  # the forward graph's outputs, by their nodes' names
        self._shapes: dict[str, Sequence[int]] = {}  # of the outputs of Dynamo's graph
        self._invented: dict[int | None, Any] = {}
        self._trains = torch.is_grad_enabled()
        modes = (each for each in ("cuda", "cpu") if torch.is_autocast_enabled(each))
        self._autocast = next(map(torch.get_autocast_dtype, modes), None)

    def keep_only_saved(self) -> None:
        """Release the program's tensors, which it will change before the backward graph comes."""
        self._given, self._module = [], None

    def awaits_backward(self, graph: LiveGraph) -> bool:
        return graph.info.role == "forward" and self._trains

    def of(self, graph: LiveGraph) -> GraphInputs:
        nodes = graph.module.graph.find_nodes(op="placeholder")
        is_first = graph.info.role == "pre-grad"
        if is_first and len(nodes) == len(self._given):
            names = list(map(_source_name, nodes))
            self._names = [
                n if names.count(n) == 1 else x.name for n, x in zip(names, nodes, strict=True)
            ]
            self._module = graph.module
        # AOTInductor puts the weights back into the graph, and keeps the inputs in their order.
        is_ahead = graph.compile is not None and graph.compile.ahead_of_time
        in_order = (is_first or is_ahead) and len(nodes) == len(self._given)
        held, values, why_missing, is_made_up = {}, {}, "", False
        for place, node in enumerate(nodes):
            key, index = graph.id_of(node), place if in_order else input_index(node)
            described = node.meta.get("desc")
            name = self._names[index] if index is not None and index < len(self._names) else ""
            if name or getattr(described, "target", ""):
                # The backward graph gets what the forward graph left in it, which is another value.
                held[key] = node.name if graph.info.role == "backward" else name or described.target
            try:
                values[key], is_real = self._value(node, index, graph, name)
                is_made_up |= not is_real
            except NotComparable as reason:
                why_missing = why_missing or str(reason)
        trains = is_first and self._trains and not is_ahead
        interface = Interface(
            held,
            self._outputs(graph.module.graph),
            self._autocast if is_first else None,
            frozenset(k for k in held if trains and getattr(values.get(k), "requires_grad", False)),
        )
        outputs = (getattr(node.meta.get("desc"), "output", None) for node in nodes)
        has_others = any(type(each).__name__ != "PlainAOTOutput" for each in outputs if each)
        return GraphInputs(interface, values, why_missing, is_made_up, has_others)

    def learn_from(self, graph: LiveGraph, run: Replay) -> None:
        """Keep what later graphs need of this graph's first run."""
        if graph.info.role == "pre-grad":
            self._shapes = {name: getattr(r.value, "shape", ()) for name, r in results(run).items()}
        elif graph.info.role == "forward":
            # AOTAutograd writes returned values into the inputs before the backward graph runs.
            updated = {run.storages[key]: key for key in run.written}
            for op, value in zip(run.plan.outputs, run.outputs, strict=True):
                if isinstance(op, Op):
                    key = updated.get(storage_of(value)) if op.kind == "placeholder" else None
                    self._saved[op.name] = value if key is None else run.written[key]

    def _outputs(self, graph: fx.Graph) -> list[Output]:
        node = graph.output_node()
        count = len(pytree.tree_leaves(node.args))
        described = pytree.tree_leaves(node.meta.get("desc", ()))
        if len(described) != count:
            return [Output(f"output {index}", is_returned=True) for index in range(count)]
        return [self._output(each, index) for index, each in enumerate(described)]

    def _output(self, described: Any, index: int) -> Output:
        kind = type(described).__name__
        if kind == "PlainAOTOutput":
            return Output(f"output {described.idx}", is_returned=True)
        if kind == "GradAOTOutput":
            return Output(gradient_name(self._name(described.grad_of)))
        if kind == "InputMutationAOTOutput":
            name = self._name(described.mutated_input)
            return Output(f"the new value of {name}", updates=name)
        name = described.expr() if described else str(index)
        return Output(f"the value saved for the backward graph as {name}")

    def _name(self, described: Any) -> str:
        if type(described).__name__ == "PlainAOTInput" and described.idx < len(self._names):
            return self._names[described.idx]
        return getattr(described, "target", described.expr())

    def _value(
        self, node: fx.Node, index: int | None, graph: LiveGraph, name: str
    ) -> tuple[Any, bool]:
        """Return a placeholder's value, and whether the earlier graph had that same value."""
        val = node.meta.get("val", node.meta.get("example_value"))
        for value in map(hint_of, self._candidates(node, index, graph)):
            if _fits(value, val):
                return value, True
        if name and isinstance(val, torch.Tensor):
            raise NotComparable(f"the compile was given no real tensor for {name}")
        key, described = graph.id_of(node), node.meta.get("desc")
        output = described.output if type(described).__name__ == "TangentAOTInput" else None
        if key not in self._invented:
            # The size of an output may depend on the data, and then so does that of its gradient.
            shape = self._shapes.get(self._output(output, 0).name) if output else None
            self._invented[key] = _invented(node.name, val, getattr(output, "idx", key or 0), shape)
        value = self._invented[key]
        return value, output is not None or not storage_of(value)

    def _candidates(self, node: fx.Node, index: int | None, graph: LiveGraph) -> Iterator[Any]:
        described = node.meta.get("desc")
        if graph.info.role == "backward":
            yield self._saved.get(node.name)
            if state := re.fullmatch(r".*rng_state.*_(\d+)", node.name):
                # The two halves give the generator state of a checkpointed draw different names.
                states = list(filter(_is_generator_state, self._saved.values()))
                yield from states[int(state[1]) :][:1]
        if index is not None and index < len(self._given):
            yield self._given[index]
        elif target := getattr(described, "target", None):  # one of the module's weights
            with suppress(AttributeError):
                yield attrgetter(target)(self._module)
        elif (view := getattr(getattr(described, "base_of", None), "idx", None)) is not None:
            # AOTAutograd replaces overlapping inputs with their base if one of them is written to.
            for given in self._given[view : view + 1]:
                yield given._base
                yield given.detach().new_empty(0).set_(given.untyped_storage())
        elif base := getattr(described, "base", None):  # an inner tensor of a tensor subclass
            with suppress(AttributeError, IndexError):
                yield getattr(self._given[base.idx], described.attr)


def _source_name(node: fx.Node) -> str:
    """Return the user's name for an input of Dynamo's graph, such as `x` or `layers.0.weight`."""
    source = getattr(getattr(node.meta.get("grapharg"), "source", None), "name", None)
    if not (isinstance(source, str) and source.startswith(("L[", "G["))):
        return node.name
    name = _KEY.sub(r".\1", _MODULE_TABLES.sub("", source))[2:]
    # A weight is named as in its module's state dict, without the variable that holds the module.
    return name.partition(".")[2] if _MODULE_TABLES.search(source) else name


def _fits(value: Any, val: Any) -> bool:
    if not isinstance(value, torch.Tensor):
        return value is not None and not isinstance(val, torch.Tensor)
    if not value.is_mkldnn and dense_parts(value) is None:
        return False
    if not isinstance(val, torch.Tensor):
        return val is None
    sizes = zip(map(hint_of, val.shape), value.shape, strict=False)
    is_alike = (val.dtype, val.dim()) == (value.dtype, value.dim())
    return is_alike and all(size in (None, actual) for size, actual in sizes)


def _is_generator_state(value: Any) -> bool:
    state = torch.default_generator.get_state()
    return isinstance(value, torch.Tensor) and (value.dtype, value.shape) == (
        state.dtype,
        state.shape,
    )


def _invented(name: str, val: Any, position: int, known: Sequence[int] | None) -> Any:
    """Make up a value, usually an output's gradient. Integers are zeros, which are safe indices."""
    if not isinstance(val, torch.Tensor):
        if isinstance(value := hint_of(val), int | float) or val is None:
            return value
        raise NotComparable(f"there is no value for {name}")
    shape, strides = ([hint_of(each) for each in sizes] for sizes in (val.shape, val.stride()))
    if None in shape or None in strides:
        if known is None:
            raise NotComparable(f"the size of {name} depends on the data")
        shape, strides = list(known), list(torch.empty(known, device="meta").stride())
    if not (val.dtype.is_floating_point or val.dtype.is_complex):
        return torch.zeros(shape, dtype=val.dtype, device=val.device)
    return with_strides(output_gradient(shape, val, position), strides)
