"""Arm's TOSA flow: the integer profile for a quantized model, else the float one."""

from typing import Any

from executorch.backends.arm.quantizer import TOSAQuantizer, get_symmetric_quantization_config
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower
from torch.export import ExportedProgram

from passviz.backends.backend import Backend, is_quantized

_INTEGER, _FLOAT = "TOSA-1.0+INT", "TOSA-1.0+FP"


def lower_with(partitioner: Any, program: ExportedProgram, passes: Any) -> Any:
    """The flow that all of Arm's targets share."""
    config = EdgeCompileConfig(_check_ir_validity=not is_quantized(program))
    edge = to_edge_transform_and_lower(program, passes, [partitioner], compile_config=config)
    return edge.to_executorch(ExecutorchBackendConfig(extract_delegate_segments=False))


def lower(program: ExportedProgram, passes: Any) -> Any:
    spec = TosaCompileSpec(_INTEGER if is_quantized(program) else _FLOAT)
    return lower_with(TOSAPartitioner(spec), program, passes)


def quantizer() -> TOSAQuantizer:
    return TOSAQuantizer(TosaCompileSpec(_INTEGER)).set_global(get_symmetric_quantization_config())


BACKEND = Backend(lower, quantizer)
