"""No delegate: every operator runs on ExecuTorch's portable kernels."""

from typing import Any

from executorch.exir import ExecutorchBackendConfig, to_edge_transform_and_lower

from passviz.backends.backend import Backend, Programs, has_torchao_operators


def lower_to(partitioners: list[Any] | None, program: Programs, passes: Any) -> Any:
    """Lower with the standard flow, which several delegates share."""
    config = ExecutorchBackendConfig(do_quant_fusion_and_const_prop=has_torchao_operators(program))
    return to_edge_transform_and_lower(program, passes, partitioners).to_executorch(config)


def lower(program: Programs, passes: Any) -> Any:
    return lower_to(None, program, passes)


BACKEND = Backend(lower, takes_methods=True)
