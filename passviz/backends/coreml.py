"""Apple's Core ML, following ExecuTorch's FP16 and static int8 recipes. Lowering needs no Mac."""

from typing import Any

import coremltools as ct  # type: ignore[import-untyped]
import torch
from coremltools.optimize.torch import quantization  # type: ignore[import-untyped]
from executorch.backends.apple.coreml.compiler import CoreMLBackend
from executorch.backends.apple.coreml.partition import CoreMLPartitioner
from executorch.backends.apple.coreml.quantizer import CoreMLQuantizer
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower

from passviz.backends.backend import Backend, Programs, has_torchao_operators, is_quantized


def lower(program: Programs, passes: Any) -> Any:
    oldest = ct.target.iOS17 if is_quantized(program) else None
    if has_torchao_operators(program):
        oldest = ct.target.iOS18
    partitioner = CoreMLPartitioner(
        compile_specs=CoreMLBackend.generate_compile_specs(minimum_deployment_target=oldest),
        take_over_mutable_buffer=oldest != ct.target.iOS17,  # mutable state needs iOS 18
    )
    config = EdgeCompileConfig(_check_ir_validity=False)
    edge = to_edge_transform_and_lower(program, passes, [partitioner], compile_config=config)
    return edge.to_executorch()


def quantizer() -> CoreMLQuantizer:
    config = quantization.ModuleLinearQuantizerConfig(
        quantization_scheme="symmetric",
        activation_dtype=torch.quint8,
        weight_dtype=torch.qint8,
        weight_per_channel=True,
    )
    return CoreMLQuantizer(quantization.LinearQuantizerConfig(global_config=config))


BACKEND = Backend(lower, quantizer, takes_methods=True)
