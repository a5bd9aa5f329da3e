"""Describes the export of a model whose modules are quantized, so that it can be done again."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram

from passviz.interpret.frozen import FrozenGraph
from passviz.tools.accuracy.live.copying import Call, shared_copy
from passviz.tools.accuracy.live.watching.llm import LlmSource
from passviz.tools.accuracy.live.watching.swaps import Swap


@dataclass(eq=False)
class ModuleExport:
    """One call of `torch.export.export`, with private copies of its model and its result."""

    model: nn.Module
    rest: Call  # the other arguments
    grad_enabled: bool
    swaps: dict[str, Swap]  # by path
    llm: LlmSource | None
    plan: FrozenGraph
    example: list[Any]
    program: ExportedProgram  # the user's own, which passes may change

    @cached_property
    def _dtypes(self) -> dict[str, torch.dtype]:
        """The dtype of the last float value that each module computes, by path."""
        return {
            path: value.dtype
            for op in self.plan.ops
            if isinstance(value := op.meta.get("val"), torch.Tensor) and value.is_floating_point()
            if op.kind == "call_function"
            for path, _ in (("", ""), *op.meta.get("nn_module_stack", {}).values())
        }

    def exported(self, model: nn.Module) -> ExportedProgram:
        """Export another version of the model in the same way."""
        with torch.set_grad_enabled(self.grad_enabled):
            return torch.export.export(model, *self.rest[0], **self.rest[1])

    def with_layers(self, layers: Mapping[str, nn.Module]) -> nn.Module:
        """Return a copy of the model with other modules at some paths.

        A script may change its model's mode or dtype after quantizing, so these are changed too.
        """
        replaced = {}
        for path, layer in layers.items():
            own = self.model.get_submodule(path)
            replaced[own] = layer.train(own.training).to(dtype=self._dtypes.get(path))
        return shared_copy(self.model, replaced)

    def float_model(self) -> nn.Module:
        return self.with_layers(
            {path: shared_copy(s.float_module) for path, s in self.swaps.items()}
        )

    def loaded_model(self) -> nn.Module:
        """Return the model from before export_llm's transformations, in a dtype that is no less
        precise than the one it ends up in."""
        assert self.llm
        model = shared_copy(self.llm.model)
        own = next(each.dtype for each in model.parameters() if each.is_floating_point())
        return model.to(torch.promote_types(own, self._dtypes.get("", own)))
