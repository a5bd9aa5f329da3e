"""Vulkan, the GPU delegate. Lowering needs no GPU."""

from typing import Any

from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner
from executorch.backends.vulkan.quantizer.vulkan_quantizer import (
    VulkanQuantizer,
    get_symmetric_quantization_config,
)
from executorch.exir import to_edge_transform_and_lower
from torch.export import ExportedProgram

from passviz.backends.backend import Backend


def lower(program: ExportedProgram, passes: Any) -> Any:
    return to_edge_transform_and_lower(program, passes, [VulkanPartitioner()]).to_executorch()


def quantizer() -> VulkanQuantizer:
    return VulkanQuantizer().set_global(get_symmetric_quantization_config())


BACKEND = Backend(lower, quantizer)
