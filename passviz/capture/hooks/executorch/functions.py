"""Lists upstream's passes that are plain functions, and what each returns when switched off."""

from __future__ import annotations

from typing import Any

from passviz.capture.pass_objects import IdleResult, nothing, same, unmodified


def _with_signature(program: Any) -> Any:
    return program.graph_module, program.graph_signature


_EXIR = "executorch.exir.passes"
PROGRAM_PASS = "executorch.exir.pass_base:ExportedProgramPassBase"
PROGRAM_MANAGER = "executorch.exir.pass_manager:ExportedProgramPassManager.__call__"
_BACKENDS = "executorch.backends"
PT2E = "torchao.quantization.pt2e"
# ExecuTorch and torchao call these directly, so no pass class or manager reveals them. The value is
# None for a function that cannot be switched off.
FUNCTIONS: dict[str, IdleResult] = {
    f"{_EXIR}:dead_code_elimination_pass": unmodified,
    f"{_EXIR}.remove_unused_parameters_pass:remove_unused_parameters_pass": same,
    f"{_EXIR}.constant_prop_pass:constant_prop_pass": same,
    f"{_EXIR}.convert_constant_dim_order_pass:convert_constant_dim_order_pass": same,
    f"{_EXIR}.weights_to_outputs_pass:weights_to_outputs_pass": same,
    f"{_EXIR}.insert_write_back_for_buffers_pass:insert_write_back_for_buffers_pass": (
        _with_signature
    ),
    f"{_EXIR}.external_constants_pass:external_constants_pass": unmodified,
    f"{_EXIR}.external_constants_pass:external_mutable_weights_pass": unmodified,
    f"{_EXIR}.quant_fusion_pass:quant_fusion_and_const_prop_pass": same,
    f"{_EXIR}.reinplace:reinplace_pass": same,
    "executorch.exir.program._program:lift_constant_tensor_pass": same,
    "executorch.exir.program._program:unsafe_remove_auto_functionalized_pass": same,
    f"{_BACKENDS}.xnnpack.quantizer.xnnpack_quantizer_utils:_convert_scalars_to_attrs": same,
    f"{_BACKENDS}.vulkan.quantizer.vulkan_quantizer_utils:_convert_scalars_to_attrs": same,
    f"{_BACKENDS}.vulkan._passes.insert_prepack_nodes:insert_prepack_nodes": same,
    f"{_BACKENDS}.vulkan._passes.remove_asserts:remove_asserts": same,
    f"{PT2E}.quantize_pt2e:_fuse_conv_bn_": nothing,
    f"{PT2E}.quantize_pt2e:_fold_conv_bn_qat": same,
    f"{PT2E}.quantize_pt2e:_fuse_conv_bn_qat": same,
    f"{PT2E}.quantize_pt2e:constant_fold": nothing,
    f"{PT2E}.quantize_pt2e:prepare": None,
    f"{PT2E}.quantize_pt2e:_convert_to_reference_decomposed_fx": None,
}
NEWER_FUNCTIONS: dict[str, IdleResult] = {f"{PT2E}.quantize_pt2e:_fuse_linear_bn_": nothing}
