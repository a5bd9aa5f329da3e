"""Cortex-M55. There is no delegate: passes replace quantized operators with CMSIS-NN kernels."""

from typing import Any

import torch
from executorch.backends.cortex_m.passes.cortex_m_pass_manager import CortexMPassManager
from executorch.backends.cortex_m.quantizer.quantizer import CortexMQuantizer
from executorch.exir import EdgeCompileConfig, to_edge
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from passviz.backends.backend import Backend, Programs
from passviz.backends.dynamic import export_again
from passviz.backends.sequence import followed_by

try:
    from executorch.backends.cortex_m.edge_compile_config import cortex_m_edge_compile_config
except ModuleNotFoundError:

    def cortex_m_edge_compile_config() -> EdgeCompileConfig:
        """Return the config for ExecuTorch 1.4, which has no function for it."""
        names = ("linear", "hardsigmoid", "hardsigmoid_", "hardswish", "hardswish_", "silu")
        kept = [getattr(torch.ops.aten, name).default for name in names]
        return EdgeCompileConfig(preserve_ops=kept, _check_ir_validity=False)


def channels_last(program: ExportedProgram) -> ExportedProgram:
    """Convert 4-D inputs and weights to channels-last.

    CMSIS-NN's convolutions are NHWC, so the quantizer skips any convolution that is not.
    """

    def converted(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor

    values = [node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")]
    if not any(getattr(value, "ndim", 0) == 4 for value in values):
        return program
    module = program.module(check_guards=False)
    for weight in (*module.parameters(), *module.buffers()):
        weight.data = converted(weight.data)
    inputs = pytree.tree_map_only(torch.Tensor, converted, program.example_inputs)
    return export_again(module, program, inputs)


def lower(program: Programs, passes: Any) -> Any:
    edge = to_edge(program, compile_config=cortex_m_edge_compile_config())
    edge = edge.transform(followed_by(passes, lambda each: CortexMPassManager(each).transform()))
    return edge.to_executorch()


BACKEND = Backend(
    lower,
    CortexMQuantizer,
    needs_quantized=True,
    takes_methods=True,
    before_quantizing=channels_last,
)
