"""Keeps the model that `export_llm` loads, from before its source transformations."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from torch import nn

from passviz.capture.patches import Patches
from passviz.diagnostics import log
from passviz.tools.accuracy.live.copying import shared_copy

_BUILDER = "executorch.extension.llm.export.builder"
_LLAMA = "executorch.examples.models.llama.export_llama_lib"


@dataclass(frozen=True, eq=False)
class LlmSource:
    """A model as it was loaded, and the options that chose its source transformations."""

    model: nn.Module
    options: dict[str, Any]  # empty if the script chose the transformations itself
    transforms_for: Callable[..., list[Any]] | None  # takes such options


class LlmWatcher:
    """Hooks the source transformations. `sources` has the result by transformed model."""

    def __init__(self, patches: Patches) -> None:
        self.sources: WeakKeyDictionary[nn.Module, LlmSource] = WeakKeyDictionary()
        self._patches = patches
        self._chosen: tuple[Any, dict[str, Any], Any] = None, {}, None
        patches.after_import(_BUILDER, self._hook_builder)
        patches.after_import(_LLAMA, self._hook_options)

    def _hook_builder(self, module: ModuleType) -> None:
        self._patches.intercept(module.LLMEdgeManager.source_transform, self._transform)

    def _hook_options(self, module: ModuleType) -> None:
        if function := getattr(module, "_get_source_transforms", None):
            self._patches.intercept(function, self._choose)

    def _choose(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        transforms = original(*args, **kwargs)
        options = inspect.signature(original).bind(*args, **kwargs).arguments
        self._chosen = transforms, dict(options), original
        return transforms

    def _transform(self, original: Any, /, manager: Any, transforms: Any) -> Any:
        source = self.sources.get(manager.model) or self._source(manager.model, transforms)
        result = original(manager, transforms)
        if source:
            self.sources[manager.model] = source
        return result

    def _source(self, model: nn.Module, transforms: Any) -> LlmSource | None:
        chosen, options, function = self._chosen
        try:
            before = shared_copy(model)
        except Exception:  # a failed copy must not stop the user's export
            log.exception("copying the model before its source transformations failed")
            return None
        return LlmSource(before, *((options, function) if transforms is chosen else ({}, None)))
