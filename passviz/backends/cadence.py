"""Cadence's Xtensa DSPs. There is no delegate: passes replace operators with Cadence's own."""

from typing import Any

import torch
from executorch.backends.cadence.aot import compiler
from executorch.backends.cadence.aot.quantizer.quantizer import CadenceDefaultQuantizer
from torch._inductor.decomposition import remove_decompositions
from torch.export import ExportedProgram

from passviz.backends.backend import Backend, is_quantized
from passviz.backends.dynamic import export_again


def decomposed(program: ExportedProgram) -> ExportedProgram:
    """Decompose everything except the ops that the quantizer matches, as `compiler.trace` does."""
    if program.example_inputs is not None:
        # The patterns are found by `source_fn_stack`, which only a strict export records.
        module = program.module(check_guards=False)
        program = export_again(module, program, program.example_inputs, strict=True)
    kept = CadenceDefaultQuantizer().get_ops_to_preserve_from_decomposition()
    table = torch.export.default_decompositions()
    remove_decompositions(table, [*kept, torch.ops.aten._safe_softmax.default])
    result = program.run_decompositions(table)
    result.example_inputs = program.example_inputs
    return result


def lower(program: ExportedProgram, passes: Any) -> Any:
    """Follow the steps of `export_model`, which itself has no way to add the user's passes."""
    if is_quantized(program):
        program = compiler.apply_pre_edge_transform_passes(program, CadenceDefaultQuantizer())
    edge = compiler._lower_ep_to_edge(program)
    if passes is not None:
        edge = edge.transform(passes)
    mode = compiler.CompileMode.DEFAULT
    planner = compiler.CadenceMemoryPlanning(
        compiler.get_default_memory_config(), mode=mode, mem_algo=0
    )
    config = compiler.ExecutorchBackendConfig(
        memory_planning_pass=planner,
        to_out_var_pass=compiler.ToOutVarPass(),
        extract_delegate_segments=False,
        sym_shape_eval_pass=compiler.ConstraintBasedSymShapeEvalPass(),
    )
    return compiler.apply_exir_ops_passes(mode, edge).to_executorch(config)


BACKEND = Backend(lower, CadenceDefaultQuantizer, before_quantizing=decomposed)
