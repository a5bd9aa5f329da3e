"""Derives more accurate options from those that `export_llm` was given, and applies them."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from passviz.tools.accuracy.live.copying import ModuleCopier, cloned_call, shared_copy
from passviz.tools.accuracy.live.fixes.configs import smaller_group
from passviz.tools.accuracy.live.watching.exports import ModuleExport
from passviz.tools.accuracy.result import FixKind

_PT2E = "pt2e_quantize"
_OTHER_BACKENDS = ("qnn", "vgf", "tosa", "ethosu", "coreml", "vulkan", "mlx")
# By its name as an argument of `_get_source_transforms`, each option's place in the config file.
_KEYS = {
    _PT2E: ("quantization", _PT2E),  # the only one that is not such an argument
    "quantization_mode": ("quantization", "qmode"),
    "group_size": ("quantization", "group_size"),
    "embedding_quantize": ("quantization", "embedding_quantize"),
    "quantize_kv_cache": ("model", "quantize_kv_cache"),
}
_DEFAULT_GROUPS = {"8da4w": 128, "4w": 256}


def better_options(options: Mapping[str, Any]) -> Iterator[tuple[FixKind, dict[str, Any]]]:
    """Yield changes to the options that should improve accuracy, one change at a time."""
    mode, group = str(options.get("quantization_mode")), options.get("group_size")
    if mode.endswith("4w"):
        if "8da" in mode and _is_accepted(wider := mode.replace("4w", "8w")):
            # Kernels for 8 bits take one scale for each channel, which a group size of 0 asks for.
            yield "8-bit", {"quantization_mode": wider, "group_size": 0}
        elif "8da" in mode and not any(map(options.get, _OTHER_BACKENDS)):
            yield "8-bit", {"quantization_mode": None, _PT2E: "xnnpack_dynamic"}
        else:
            yield "8-bit", {"quantization_mode": "int8"}
        group = _DEFAULT_GROUPS.get(mode) if group is None else group
        if size := smaller_group(group or 2**20):
            yield "smaller-groups", {"group_size": size}
    if embedding := options.get("embedding_quantize"):
        library, colon, numbers = embedding.rpartition(":")
        if not numbers.startswith("8"):
            yield "8-bit", {"embedding_quantize": f"{library}{colon}8,0"}
        yield "float", {"embedding_quantize": None}
    if options.get("quantize_kv_cache"):
        yield "float", {"quantize_kv_cache": False}


def with_options(changes: Mapping[str, Any], export: ModuleExport) -> nn.Module:
    """Return the model that export_llm would lower if some options were changed."""
    from executorch.backends.transforms.duplicate_dynamic_quant_chain import (
        DuplicateDynamicQuantChainPass,
    )
    from executorch.extension.llm.export import quantizer_lib

    assert export.llm and export.llm.transforms_for
    model, options = shared_copy(export.llm.model), {**export.llm.options, **changes}
    pt2e = options.pop(_PT2E, None)
    for transform in export.llm.transforms_for(**options):
        model = transform(model)
    if not pt2e:
        return model
    # These are the steps of `LLMEdgeManager.pt2e_quantize`, for a dynamic quantizer.
    [quantizer] = quantizer_lib.get_pt2e_quantizers(
        quantizer_lib.get_pt2e_quantization_params(pt2e)
    )
    program = export.exported(model).run_decompositions({})
    prepared = prepare_pt2e(ModuleCopier().copy(program.module(check_guards=False)), quantizer)
    args, kwargs = cloned_call(program.example_inputs)
    prepared(*args, **kwargs)
    return DuplicateDynamicQuantChainPass()(convert_pt2e(prepared)).graph_module


def _is_accepted(mode: str) -> bool:
    """Return whether a config may name a mode. The transformations know some that it may not."""
    from executorch.extension.llm.export.config.llm_config import QuantizationConfig

    try:
        QuantizationConfig(qmode=mode)
    except ValueError:
        return False
    return True


def options_text(options: Mapping[str, Any]) -> str:
    """Write options as they go into the YAML file. Those of one change share their section."""
    lines = [f"  {_KEYS[name][1]}: {json.dumps(value)}" for name, value in options.items()]
    return "\n".join([f"{_KEYS[next(iter(options))][0]}:", *lines])
