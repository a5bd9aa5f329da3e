"""Watches PT2E quantization, and keeps what is needed to measure it and to repeat it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.utils import _pytree as pytree

from passviz.capture.patches import Patches
from passviz.capture.snapshots.constants import is_real
from passviz.interpret.frozen import FrozenGraph
from passviz.interpret.text import error_text
from passviz.tools.accuracy.live.copying import Call, ModuleCopier, are_equal, cloned_call
from passviz.tools.accuracy.live.watching.calls import CallLog, Lineage

_MODULE = "torchao.quantization.pt2e.quantize_pt2e"
# At least the first number of calibration calls are kept, and more if they are small.
_FEWEST_CALLS, _MOST_CALLS, _CALL_BYTES = 32, 256, 1 << 20


class PreparingStep(NamedTuple):
    """A step that changed the float graph while it was being prepared."""

    name: str
    id: int
    after: FrozenGraph


@dataclass(eq=False)
class Quantization:
    """One model's quantization, from `prepare_pt2e` to `convert_pt2e`, as private copies."""

    copier: ModuleCopier = field(default_factory=ModuleCopier)
    lineage: Lineage = field(default_factory=Lineage)
    original: fx.GraphModule | None = None
    quantizer: Any = None  # a copy from before it annotated the model
    is_trained: bool = False
    steps: list[PreparingStep] = field(default_factory=list)
    weights: dict[str, torch.Tensor] = field(default_factory=dict)  # as `prepare_pt2e` left them
    # The user's own modules, whose mode the script may change at any time.
    users_modules: list[fx.GraphModule] = field(default_factory=list)
    began_in_eval_mode: bool = False
    calls: list[Call] = field(default_factory=list)  # the first calibration calls
    call_count: int = 0
    # Replay ignores observers, so this is a float model whose ops match the quantized ones.
    prepared: fx.GraphModule | None = None
    # Set if the graph was then rewritten to the reference representation's integer arithmetic.
    before_rewriting: fx.GraphModule | None = None
    converted: fx.GraphModule | None = None
    convert_options: Call = ((), {})
    error: str = ""  # why a part of it could not be copied
    stop_watching: Callable[[], None] = lambda: None

    @property
    def result_id(self) -> int:
        """Identifies the user's converted module among the logged calls."""
        return id(self.users_modules[-1])

    @property
    def was_moved_to_eval(self) -> bool:
        """Whether the script switched off dropout and the like only after it had prepared."""
        return not self.began_in_eval_mode and any(map(_is_in_eval_mode, self.users_modules))

    @property
    def has_new_weights(self) -> bool:
        """Whether the script loaded or tuned weights between preparing and converting."""
        now = dict(self.prepared.named_parameters()) if self.prepared else {}
        return any(
            not are_equal(now[name], self.weights[name]) for name in now.keys() & self.weights
        )


class QuantizationWatcher:
    """Hooks torchao's three entry points, and reports each model once it is converted."""

    def __init__(
        self,
        patches: Patches,
        calls: CallLog,
        on_converted: Callable[[Quantization, fx.GraphModule], None],
    ) -> None:
        self.preparing: Quantization | None = None
        self._converting: Quantization | None = None
        self._patches, self._calls, self._on_converted = patches, calls, on_converted
        self._open: list[tuple[fx.GraphModule, Quantization]] = []
        patches.after_import(_MODULE, self._install)

    def _install(self, module: ModuleType) -> None:
        for function, hook in (
            (module.prepare_pt2e, partial(self._prepare, False)),
            (module.prepare_qat_pt2e, partial(self._prepare, True)),
            (module.convert_pt2e, self._convert),
        ):
            self._patches.intercept(function, partial(self._outermost, hook))
        self._patches.intercept(module.reference_representation_rewrite, self._rewrite)

    def _outermost(self, hook: Any, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Run the hook only for the outermost call. These functions recurse into loops."""
        model = args[0] if args else kwargs.get("model")
        if not self._calls.is_watching or not isinstance(model, fx.GraphModule):
            return original(*args, **kwargs)
        rest = args[1:], {name: value for name, value in kwargs.items() if name != "model"}
        self._calls.is_watching = False
        try:
            return hook(partial(original, *args, **kwargs), model, rest)
        finally:
            self._calls.is_watching, self.preparing, self._converting = True, None, None

    def _prepare(
        self, is_trained: bool, prepare: Callable[[], Any], model: fx.GraphModule, rest: Call
    ) -> Any:
        each = Quantization(is_trained=is_trained, lineage=self._calls.lineage_of(model))
        each.original = _try_copy(each, each.copier.copy, model)
        each.began_in_eval_mode = _is_in_eval_mode(model)
        if not is_trained:
            quantizer = rest[0][0] if rest[0] else rest[1].get("quantizer")
            each.quantizer, self.preparing = _try_copy(each, deepcopy, quantizer), each
        prepared = prepare()
        if not is_trained:
            each.weights = _try_copy(each, each.copier.parameters, prepared) or {}
        hook = prepared.register_forward_pre_hook(partial(_remember, each), with_kwargs=True)
        each.stop_watching = hook.remove
        self._open.append((prepared, each))
        return prepared

    def _convert(self, convert: Callable[[], Any], model: fx.GraphModule, rest: Call) -> Any:
        each = self._converting = self._quantization_of(model)
        each.convert_options = rest
        each.prepared = _try_copy(each, each.copier.copy, model)
        converted = convert()
        each.converted = _try_copy(each, each.copier.copy, converted)
        each.copier, each.users_modules = ModuleCopier(), [model, converted]
        self._calls.converted.add(converted)
        self._on_converted(each, converted)
        return converted

    def _rewrite(self, rewrite: Any, /, model: fx.GraphModule) -> Any:
        if each := self._converting:
            each.before_rewriting = _try_copy(each, each.copier.copy, model)
        return rewrite(model)

    def _quantization_of(self, model: fx.GraphModule) -> Quantization:
        """Find the model's `prepare_pt2e` call.

        A script may convert a copy of what it prepared, and go on to train and convert it again.
        """
        for entry in self._open:
            if entry[0] is model:
                self._open.remove(entry)
                entry[1].stop_watching()
                return entry[1]
        names = [node.name for node in model.graph.nodes]
        alike = [each for own, each in self._open if [n.name for n in own.graph.nodes] == names]
        if not alike:
            return Quantization(error="passviz did not see its prepare_pt2e call")
        each = replace(alike[-1], calls=list(alike[-1].calls))
        each.original = each.original and _try_copy(each, each.copier.copy, each.original)
        return each


def _is_in_eval_mode(module: fx.GraphModule) -> bool:
    """Return whether `move_exported_model_to_eval` was the last change of a module's mode."""
    return getattr(module, "_exported_training", None) is False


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
    room = min(_MOST_CALLS, _CALL_BYTES // max(1, sum(tensor.nbytes for tensor in tensors)))
    if len(each.calls) == each.call_count < max(_FEWEST_CALLS, room):
        each.calls.append(cloned_call((args, kwargs)))
    each.call_count += 1


def flattened(module: fx.GraphModule, call: Call) -> list[Any]:
    """Return a call's inputs in the order of the module's placeholders."""
    bound = inspect.signature(module.forward).bind(*call[0], **call[1])
    bound.apply_defaults()
    return list(module.graph.process_inputs(*bound.arguments.values()))
