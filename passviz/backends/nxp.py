"""NXP's Neutron NPU. Its quantizer, partitioner and most passes import the eIQ Neutron SDK."""

from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from executorch.backends.nxp.edge_passes.convert_reshaping_nodes_to_view import (
    ConvertReshapingNodesToViewPass,
)
from executorch.backends.nxp.edge_passes.remove_as_strided_copy_nodes import (
    RemoveUselessAsStridedCopyNodes,
)
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower
from torch.export import ExportedProgram

from passviz.backends.backend import Backend
from passviz.backends.sequence import followed_by, run_passes
from passviz.errors import InputError, SdkMissing

_TARGET = "imxrt700"
_HAS_SDK = find_spec("eiq_neutron_sdk") is not None
_SDK = "NXP's eIQ Neutron SDK (the eiq_neutron_sdk package), which is not installed"


def lower(program: ExportedProgram, passes: Any) -> Any:
    backend = _nxp("nxp_backend")
    manager = _nxp("edge_passes.neutron_edge_pass_manager").NeutronEdgePassManager
    clusters = _nxp("edge_passes.remove_additional_quantize_dequantize_nodes_pass")
    aten = torch.ops.aten
    partitioner = _nxp("neutron_partitioner").NeutronPartitioner(
        backend.generate_neutron_compile_spec(_TARGET),
        _target_spec(),
        post_quantization_state_dict=program.state_dict,
        preserve_ops=[aten.prelu.default, aten.pad.default, aten.hardswish.default],
    )
    edge = to_edge_transform_and_lower(
        program,
        followed_by(passes, partial(run_passes, [manager()])),
        [partitioner],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    edge = edge.transform(manager([clusters.RemoveAdditionalQDQClustersPass()]))
    return edge.to_executorch(ExecutorchBackendConfig(extract_delegate_segments=False))


def lower_without_sdk(program: ExportedProgram, passes: Any) -> None:
    importable = [RemoveUselessAsStridedCopyNodes(), ConvertReshapingNodesToViewPass()]
    to_edge_transform_and_lower(
        program,
        followed_by(passes, partial(run_passes, importable)),
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    raise SdkMissing(
        f"Only two of Neutron's edge passes ran, once each. Their manager, the other passes and "
        f"partitioning need {_SDK}."
    )


def quantizer() -> Any:
    if not _HAS_SDK:
        raise InputError(f"The nxp quantizer needs {_SDK}. Install it, or drop --quantize.")
    return _nxp("quantizer.neutron_quantizer").NeutronQuantizer(_target_spec())


def _target_spec() -> Any:
    return _nxp("backend.neutron_target_spec").NeutronTargetSpec(_TARGET)


def _nxp(module: str) -> Any:
    return import_module(f"executorch.backends.nxp.{module}")


BACKEND = (
    Backend(lower, quantizer, needs_quantized=True, forks=False)
    if _HAS_SDK
    else Backend(lower_without_sdk, quantizer)
)
