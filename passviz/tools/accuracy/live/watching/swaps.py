"""Keeps the float version of each module that is quantized before the model is exported.

There are many ways to do that: torchao's `quantize_`, its older quantizer classes, the source
transformations of ExecuTorch, or the user's own loop. All of them replace a float weight, or a
module that has one, with a low-bit one. So this watches for such replacements, whoever makes them.
"""

from __future__ import annotations

import copy
import dataclasses
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any, Literal
from weakref import WeakKeyDictionary

import torch
from torch import nn

from passviz.capture.locations import frames_from
from passviz.capture.patches import Patches
from passviz.diagnostics import log
from passviz.ownership import is_users_file
from passviz.tools.accuracy.live.copying import shared_copy
from passviz.tools.accuracy.live.evidence import (
    has_float_matrix,
    has_low_bit_weights,
    is_fake_quantizer,
    is_low_bit,
)

_TORCHAO = "torchao.quantization."


@dataclass(frozen=True)
class Statement:
    """A statement of the user's that calls a library to quantize a model."""

    at: str  # its file and line
    variable: str  # the variable that holds the model
    # If it calls `quantize_` itself, whether it gives a layer's config directly or in a table.
    placement: Literal["config", "config-entry"] | None


@dataclass(frozen=True, eq=False)
class Swap:
    """The float version of one quantized module, and how it came to be quantized."""

    float_module: nn.Module
    config: Any = None  # torchao's, if `quantize_` did it
    statement: Statement | None = None
    path: str = ""  # of the module, in the statement's model


class SwapWatcher:
    """Notes each replacement. `swaps` has them by quantized module, and by every copy of one."""

    def __init__(self, patches: Patches) -> None:
        self.has_seen_any = False
        self.swaps: WeakKeyDictionary[nn.Module, Swap] = WeakKeyDictionary()
        hooks = nn.modules.module
        for name, hook in (
            ("_global_parameter_registration_hooks", self._weight_set),
            ("_global_module_registration_hooks", self._module_set),
        ):
            patches.set_item(getattr(hooks, name), self, partial(_harmlessly, hook))
        patches.intercept(copy._reconstruct, self._copied)  # type: ignore[attr-defined]

    def within(self, model: nn.Module) -> dict[str, Swap]:
        """Return the swaps of a model's modules by path, leaving out those inside another one."""
        found: dict[str, Swap] = {}
        for path, module in model.named_modules() if self.swaps else ():
            is_inner = any(path.startswith(f"{outer}.") or not outer for outer in found)
            if not is_inner and module in self.swaps and has_low_bit_weights(module):
                found[path] = self.swaps[module]
        return found

    def _weight_set(self, module: nn.Module, name: str, new: Any) -> None:
        if module._parameters.get(name) is not None and is_low_bit(new):
            self._note(module, module)

    def _module_set(self, parent: nn.Module, name: str, new: nn.Module | None) -> None:
        old = parent._modules.get(name)
        if old is not None and new is not None and new is not old and has_low_bit_weights(new):
            self._note(old, new)

    def _note(self, old: nn.Module, new: nn.Module) -> None:
        if old in self.swaps and has_low_bit_weights(old):
            self.swaps[new] = self.swaps[old]
        elif new is not old and new in self.swaps:
            self._note_rebuilt(old, new)
        elif has_float_matrix(old) and not (new is not old and self.within(new)):
            self.has_seen_any = True
            frames = list(frames_from(sys._getframe(3)))
            self.swaps[new] = Swap(_float_copy(old), _config(frames), *_statement(frames, old))

    def _note_rebuilt(self, old: nn.Module, new: nn.Module) -> None:
        """Handle a library that builds a new layer and then gives it a quantized weight, as AWQ and
        SmoothQuant do. The weight that this replaced was only the new layer's random one."""
        swap, (statement, path) = self.swaps[new], _statement([*frames_from(sys._getframe(4))], old)
        is_same_call = statement and swap.statement and statement.at == swap.statement.at
        if is_same_call and _shapes(old) == _shapes(swap.float_module) and has_float_matrix(old):
            swap.float_module._parameters = _float_copy(old)._parameters
            self.swaps[new] = dataclasses.replace(swap, statement=statement, path=path)

    def _copied(self, reconstruct: Any, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = reconstruct(original, *args, **kwargs)
        if self.swaps and isinstance(original, nn.Module) and original in self.swaps:
            self.swaps[result] = self.swaps[original]
        return result


def _harmlessly(hook: Callable[..., None], *arguments: Any) -> None:
    """Run a hook, whose failure must not stop the user's program. That module is then unknown."""
    if not torch.compiler.is_compiling():
        try:
            hook(*arguments)
        except Exception:
            log.exception("noting a quantized module failed")


def _float_copy(module: nn.Module) -> nn.Module:
    """Copy a module and its weights, but not its other attributes, which may not be copyable.

    The fake quantizers of quantization-aware training are left out, which its modules allow.
    """
    shell = nn.Module()
    shell._parameters, shell._buffers = module._parameters, module._buffers
    own, twin = shared_copy(shell), object.__new__(type(module))
    fields = {"_parameters": own._parameters, "_buffers": own._buffers}
    children = {
        name: None if is_fake_quantizer(child) else child for name, child in module._modules.items()
    }
    vars(twin).update(vars(module), **fields, _modules=children)
    return twin


def _shapes(module: nn.Module) -> dict[str, torch.Size]:
    return {name: each.shape for name, each in module.named_parameters(recurse=False)}


def _module_name(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _config(frames: list[FrameType]) -> Any:
    """Return the config that the innermost function of torchao's is applying."""
    configs = (f.f_locals.get("config") for f in frames if _module_name(f).startswith(_TORCHAO))
    return next(filter(dataclasses.is_dataclass, configs), None)


def _statement(frames: list[FrameType], module: nn.Module) -> tuple[Statement | None, str]:
    """Return the user's statement that is quantizing a module, and the module's path there."""
    own = (i for i, f in enumerate(frames) if is_users_file(_module_name(f), f.f_code.co_filename))
    index = next(own, None)
    library = [f for f in frames[:index] if not _module_name(f).startswith("torch.")]
    if index is None or not library:  # the user's own code makes the replacement
        return None, ""
    frame, called = frames[index], library[-1]
    paths = [
        (name, path)
        for name, value in frame.f_locals.items()
        if isinstance(value, nn.Module)
        for path, each in value.named_modules()
        if each is module
    ]
    variable, path = max(paths, key=lambda pair: len(pair[1]), default=("", ""))
    is_quantize = _module_name(called).startswith(_TORCHAO) and called.f_code.co_name == "quantize_"
    given = called.f_locals.get("config") if is_quantize else None
    at = f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
    if hasattr(given, "fqn_to_config"):
        return Statement(at, variable, "config-entry"), path
    return Statement(at, variable, "config" if given and given is _config(frames) else None), path
