"""XNNPACK, the CPU delegate."""

from typing import Any

from executorch.backends.xnnpack.partition.graphs import bilinear_2d, sdpa
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import (
    XNNPACKQuantizer,
    get_symmetric_quantization_config,
)

from passviz.backends.backend import Backend, Programs
from passviz.backends.portable import lower_to


def lower(program: Programs, passes: Any) -> Any:
    return lower_to([XnnpackPartitioner()], program, passes)


def quantizer() -> XNNPACKQuantizer:
    return XNNPACKQuantizer().set_global(get_symmetric_quantization_config(is_per_channel=True))


def lower_patterns() -> None:
    """Build the patterns that two passes export and lower on first use, which takes seconds."""
    bilinear_2d.get_graphs()
    sdpa.get_graphs()


BACKEND = Backend(lower, quantizer, warm_up=lower_patterns, takes_methods=True)
