"""Cortex-M55: no delegate, but passes that swap quantized operators for CMSIS-NN kernels."""

from typing import Any

import torch
from executorch.backends.cortex_m.passes.cortex_m_pass_manager import CortexMPassManager
from executorch.backends.cortex_m.quantizer.quantizer import CortexMQuantizer
from executorch.exir import EdgeCompileConfig, to_edge
from torch.export import ExportedProgram

from passviz.backends.backend import Backend
from passviz.backends.sequence import followed_by

try:
    from executorch.backends.cortex_m.edge_compile_config import cortex_m_edge_compile_config
except ModuleNotFoundError:

    def cortex_m_edge_compile_config() -> EdgeCompileConfig:
        """Before 1.5, each script spelt this out."""
        names = ("linear", "hardsigmoid", "hardsigmoid_", "hardswish", "hardswish_", "silu")
        kept = [getattr(torch.ops.aten, name).default for name in names]
        return EdgeCompileConfig(preserve_ops=kept, _check_ir_validity=False)


def lower(program: ExportedProgram, passes: Any) -> Any:
    edge = to_edge(program, compile_config=cortex_m_edge_compile_config())
    edge = edge.transform(followed_by(passes, lambda each: CortexMPassManager(each).transform()))
    return edge.to_executorch()


BACKEND = Backend(lower, CortexMQuantizer, needs_quantized=True)
