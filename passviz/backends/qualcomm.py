"""Qualcomm's HTP. Its quantizer and graph passes are plain Python; partitioning needs the SDK."""

import os
from functools import partial
from typing import Any

# Without this, ExecuTorch downloads the SDK, on import or on first use depending on the release.
os.environ["EXECUTORCH_BUILDING_WHEEL"] = "1"

from executorch.backends.qualcomm._passes.qnn_pass_manager import get_qnn_pass_manager_cls
from executorch.backends.qualcomm.partition.qnn_partitioner import QnnPartitioner
from executorch.backends.qualcomm.quantizer.quantizer import QnnQuantizer
from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset
from executorch.backends.qualcomm.utils import utils
from executorch.backends.qualcomm.utils.qnn_manager_lifecycle import QnnManagerContext
from executorch.exir import to_edge_transform_and_lower
from torch.export import ExportedProgram

from passviz.backends.backend import Backend, is_quantized
from passviz.backends.dynamic import export_again
from passviz.backends.sequence import followed_by, run_passes
from passviz.errors import SdkMissing

_HAS_SDK = bool(os.environ.get("QNN_SDK_ROOT"))


def lower(program: ExportedProgram, passes: Any) -> Any:
    """Follow the steps of `to_edge_transform_and_lower_to_qnn`, which takes no ExportedProgram."""
    if program.example_inputs is not None and program.dialect != "EDGE":
        # Passes such as AnnotateAvgPool1D match on `source_fn_stack`, which only a strict export
        # records.
        module = program.module(check_guards=False)
        program = export_again(module, program, program.example_inputs, strict=True)
    options = utils.generate_htp_compiler_spec(use_fp16=not is_quantized(program))
    specs = utils.generate_qnn_executorch_compiler_spec(QcomChipset.SM8750, options)
    manager = get_qnn_pass_manager_cls(options.backend_type)()
    program = manager.transform_for_export_pipeline(program)
    own = manager.get_to_edge_transform_passes(program, compiler_specs=specs)
    lowered_by = partial(
        to_edge_transform_and_lower,
        program,
        followed_by(passes, partial(run_passes, own)),
        compile_config=utils.qnn_edge_config(),
    )
    if not _HAS_SDK:
        lowered_by([_WithoutSdk(specs)])
    with QnnManagerContext({"forward": specs}):
        edge = lowered_by([QnnPartitioner(specs)])
    return edge.to_executorch()


class _WithoutSdk(QnnPartitioner):
    """Preserves the same operators as QnnPartitioner, and stops where the SDK is first needed."""

    def partition(self, edge_program: ExportedProgram) -> Any:
        raise SdkMissing(
            "Partitioning needs Qualcomm's QNN SDK, so the recording ends here. Install it, then "
            "set QNN_SDK_ROOT and LD_LIBRARY_PATH to record the rest."
        )


BACKEND = Backend(lower, QnnQuantizer, forks=not _HAS_SDK)
