"""Watches PT2E quantization, and keeps what is needed to measure it and to repeat it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from passviz.capture.observer import LiveGraph
from passviz.capture.patches import Patches
from passviz.capture.snapshots.constants import is_real, outside_modes, version_of
from passviz.interpret.frozen import FrozenGraph, freeze
from passviz.interpret.text import error_text
from passviz.trace import GraphInfo

Call = tuple[tuple[Any, ...], dict[str, Any]]

_MODULE = "torchao.quantization.pt2e.quantize_pt2e"
_CALLS_KEPT = 32


class ModuleCopier:
    """Deep-copies modules. Successive copies share the weights that have not changed."""

    def __init__(self) -> None:
        self._clones: dict[tuple[int, int], tuple[torch.Tensor, torch.Tensor]] = {}

    def copy(self, module: fx.GraphModule) -> fx.GraphModule:
        held = [attrgetter(node.target)(module) for node in module.graph.find_nodes(op="get_attr")]
        memo = {}
        with outside_modes():
            for tensor in filter(is_real, (*module.parameters(), *module.buffers(), *held)):
                key = id(tensor), version_of(tensor)
                if key not in self._clones:
                    # deepcopy refuses a buffer that a call under autograd has written to.
                    clone = tensor.detach().clone()
                    if isinstance(tensor, torch.nn.Parameter):
                        clone = torch.nn.Parameter(clone, tensor.requires_grad)
                    self._clones[key] = tensor, clone
                memo[id(tensor)] = self._clones[key][1]
            return deepcopy(module, memo)


@dataclass(eq=False)
class Quantization:
    """One model's quantization, from `prepare_pt2e` to `convert_pt2e`, as private copies."""

    copier: ModuleCopier = field(default_factory=ModuleCopier)
    original: fx.GraphModule | None = None
    quantizer: Any = None  # a copy from before it annotated the model
    is_trained: bool = False
    example: Call | None = None
    calls: list[Call] = field(default_factory=list)  # the first calibration calls
    call_count: int = 0
    # Serves as the float model, since replay ignores observers.
    prepared: fx.GraphModule | None = None
    converted: fx.GraphModule | None = None
    convert_options: Call = ((), {})
    error: str = ""  # why a part of it could not be copied
    stop_watching: Callable[[], None] = lambda: None


class QuantizationWatcher:
    """Hooks torchao's three entry points, and reports each model once it is converted.

    The hooks are never removed, because the recorder patches the same functions and its patches
    outlive every observer.
    """

    def __init__(self, on_converted: Callable[[Quantization, fx.GraphModule], None]) -> None:
        self.is_watching = True
        self._on_converted = on_converted
        self._examples: WeakKeyDictionary[Any, Call] = WeakKeyDictionary()
        self._open: list[tuple[fx.GraphModule, Quantization]] = []
        self._patches = Patches()
        self._patches.intercept(ExportedProgram.module, self._unlift)
        self._patches.after_import(_MODULE, self._install)

    def example_of(self, module: fx.GraphModule) -> Call | None:
        return self._examples.get(module)

    def _install(self, module: ModuleType) -> None:
        for function, hook in (
            (module.prepare_pt2e, partial(self._prepare, False)),
            (module.prepare_qat_pt2e, partial(self._prepare, True)),
            (module.convert_pt2e, self._convert),
        ):
            self._patches.intercept(function, partial(self._outermost, hook))

    def _unlift(self, original: Any, program: ExportedProgram, /, *args: Any, **kwargs: Any) -> Any:
        module = original(program, *args, **kwargs)
        if self.is_watching and program.example_inputs is not None:
            self._examples[module] = program.example_inputs
        return module

    def _outermost(self, hook: Any, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Run the hook only for the outermost call. These functions recurse into loops."""
        model = args[0] if args else kwargs.get("model")
        if not self.is_watching or not isinstance(model, fx.GraphModule):
            return original(*args, **kwargs)
        rest = args[1:], {name: value for name, value in kwargs.items() if name != "model"}
        self.is_watching = False
        try:
            return hook(partial(original, *args, **kwargs), model, rest)
        finally:
            self.is_watching = True

    def _prepare(
        self, is_trained: bool, prepare: Callable[[], Any], model: fx.GraphModule, rest: Call
    ) -> Any:
        each = Quantization(is_trained=is_trained, example=self.example_of(model))
        if not is_trained:
            each.original = _try_copy(each, each.copier.copy, model)
            each.quantizer = _try_copy(
                each, deepcopy, rest[0][0] if rest[0] else rest[1].get("quantizer")
            )
        prepared = prepare()
        hook = prepared.register_forward_pre_hook(partial(_remember, each), with_kwargs=True)
        each.stop_watching = hook.remove
        self._open.append((prepared, each))
        return prepared

    def _convert(self, convert: Callable[[], Any], model: fx.GraphModule, rest: Call) -> Any:
        each = self._quantization_of(model)
        each.convert_options = rest
        each.prepared = _try_copy(each, each.copier.copy, model)
        converted = convert()
        each.converted = _try_copy(each, each.copier.copy, converted)
        each.copier = ModuleCopier()  # releases the user's weights
        self._on_converted(each, converted)
        return converted

    def _quantization_of(self, model: fx.GraphModule) -> Quantization:
        """Find the model's `prepare_pt2e` call. A script may convert a copy of what it prepared."""
        names = [node.name for node in model.graph.nodes]
        same = [entry for entry in self._open if entry[0] is model]
        alike = [e for e in self._open if [node.name for node in e[0].graph.nodes] == names]
        if not (same or alike):
            return Quantization(error="passviz did not see its prepare_pt2e call")
        entry = (same or alike)[-1]
        self._open.remove(entry)
        entry[1].stop_watching()
        return entry[1]


def _try_copy(each: Quantization, copy: Callable[[Any], Any], thing: Any) -> Any:
    """Return a copy, or note the error. A failed copy must not stop the user's quantization."""
    try:
        return copy(thing)
    except Exception as error:
        each.error = f"copying the {type(thing).__name__} raised {error_text(error)}"
        return None


def _remember(each: Quantization, module: Any, args: tuple[Any, ...], kwargs: Any) -> None:
    tensors = [leaf for leaf in pytree.tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
    if torch.compiler.is_compiling() or not all(map(is_real, tensors)):
        return  # the module is being traced, not calibrated
    each.call_count += 1
    if len(each.calls) < _CALLS_KEPT:
        each.calls.append(cloned((args, kwargs)))


def cloned(call: Call) -> Call:
    return pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), call)


def flattened(module: fx.GraphModule, call: Call) -> list[Any]:
    """Return a call's inputs in the order of the module's placeholders."""
    bound = inspect.signature(module.forward).bind(*call[0], **call[1])
    bound.apply_defaults()
    return list(module.graph.process_inputs(*bound.arguments.values()))


def frozen(module: fx.GraphModule, ids: Mapping[str, int | None] | None = None) -> FrozenGraph:
    """Freeze a module for replay. `ids` maps its node names to their ids in the trace."""
    id_of = (ids or {}).get
    return freeze(LiveGraph(GraphInfo(0, ""), module, None, {}, lambda node: id_of(node.name)))
