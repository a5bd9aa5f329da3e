"""Vulkan, the GPU delegate. Lowering needs no GPU."""

from typing import Any

from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner
from executorch.backends.vulkan.quantizer.vulkan_quantizer import (
    VulkanQuantizer,
    get_symmetric_quantization_config,
)

from passviz.backends.backend import Backend, Programs
from passviz.backends.portable import lower_to


def lower(program: Programs, passes: Any) -> Any:
    return lower_to([VulkanPartitioner()], program, passes)


def quantizer() -> VulkanQuantizer:
    return VulkanQuantizer().set_global(get_symmetric_quantization_config())


BACKEND = Backend(lower, quantizer, takes_methods=True)
