"""Arm's Ethos-U NPUs: the TOSA flow, then the Vela compiler."""

from typing import Any

# Import Vela now to fail early. ExecuTorch would only notice its absence after all the passes.
import ethosu.vela  # type: ignore[import-untyped]  # noqa: F401
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config

from passviz.backends.arm_tosa import lower_with
from passviz.backends.backend import Backend, Programs


def _backend(target: str) -> Backend:
    def lower(program: Programs, passes: Any) -> Any:
        return lower_with(EthosUPartitioner(EthosUCompileSpec(target)), program, passes)

    def quantizer() -> EthosUQuantizer:
        config = get_symmetric_quantization_config()
        return EthosUQuantizer(EthosUCompileSpec(target)).set_global(config)

    return Backend(lower, quantizer, needs_quantized=True, takes_methods=True)


U55 = _backend("ethos-u55-128")
U85 = _backend("ethos-u85-256")
