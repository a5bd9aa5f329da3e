"""Derives more accurate options from those that `export_llm` was given."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from passviz.tools.accuracy.live.fixes.configs import smaller_group
from passviz.tools.accuracy.result import FixKind

# By its name as an argument of `_get_source_transforms`, each option's place in the config file.
_KEYS = {
    "quantization_mode": ("quantization", "qmode"),
    "group_size": ("quantization", "group_size"),
    "embedding_quantize": ("quantization", "embedding_quantize"),
    "quantize_kv_cache": ("model", "quantize_kv_cache"),
}
_DEFAULT_GROUPS = {"8da4w": 128, "4w": 256}


def better_options(options: Mapping[str, Any]) -> Iterator[tuple[FixKind, dict[str, Any]]]:
    """Yield changes to the options, each for one respect."""
    mode, group = str(options.get("quantization_mode")), options.get("group_size")
    if mode.endswith("4w"):
        if "8da" in mode and _is_accepted(wider := mode.replace("4w", "8w")):
            # Kernels for 8 bits take one scale for each channel, which a group size of 0 asks for.
            yield "8-bit", {"quantization_mode": wider, "group_size": 0}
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
