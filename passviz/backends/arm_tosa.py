"""Arm's TOSA flow, with the integer profile for a quantized model and the float one otherwise."""

from typing import Any

from executorch.backends.arm.quantizer import TOSAQuantizer, get_symmetric_quantization_config
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.backends.cortex_m.passes.replace_quant_nodes_pass import ReplaceQuantNodesPass
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower

from passviz.backends.backend import Backend, Programs, is_quantized

_INTEGER, _FLOAT = "TOSA-1.0+INT", "TOSA-1.0+FP"


def lower_with(partitioner: Any, program: Programs, passes: Any) -> Any:
    """Lower with an Arm partitioner. All of Arm's targets share this flow."""
    quantized = is_quantized(program)
    config = EdgeCompileConfig(_check_ir_validity=not quantized)
    edge = to_edge_transform_and_lower(program, passes, [partitioner], compile_config=config)
    if quantized:  # the NPU's host Cortex-M quantizes the inputs, using its own kernels
        edge = edge.transform([ReplaceQuantNodesPass()])
    return edge.to_executorch(ExecutorchBackendConfig(extract_delegate_segments=False))


def lower(program: Programs, passes: Any) -> Any:
    spec = TosaCompileSpec(_INTEGER if is_quantized(program) else _FLOAT)
    return lower_with(TOSAPartitioner(spec), program, passes)


def quantizer() -> TOSAQuantizer:
    return TOSAQuantizer(TosaCompileSpec(_INTEGER)).set_global(get_symmetric_quantization_config())


BACKEND = Backend(lower, quantizer, takes_methods=True)
