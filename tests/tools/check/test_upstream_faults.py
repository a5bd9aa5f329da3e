"""Faults that ship in ExecuTorch. Each test first sees, without the checks, that its fault is
there, and is skipped on a release that has fixed it."""

import pytest
import torch

from passviz.backends import load_backend
from passviz.protocol.request import Numerics
from tests.tools.check import cases


def needs(fault_is_there):
    if not fault_is_there:
        pytest.skip("this release of ExecuTorch does not have the fault")


@pytest.fixture
def check_wrong_program(check, model_file, tmp_path):
    def check_wrong_program(model, backend):
        pte = tmp_path / "model.pte"
        result = check(model, backend, program=pte)
        program = torch.export.load(model_file(model))
        if not cases.differs_from_eager(pte, program):
            # Skip only if the fault is also absent from a lowering that nothing watched.
            plain = load_backend(backend).lower(program, None)
            assert not cases.differs_from_eager(plain.buffer, program)
            needs(False)
        return result

    return check_wrong_program


def test_a_second_fused_activation_overwrites_the_first(check_wrong_program):
    result = check_wrong_program(cases.two_activations, "xnnpack")
    assert result.blamed == {"FuseActivationPass"}
    assert "convolution" in result.node(result.only("numerics")).target
    assert "SQNR" in result.only("numerics").message


def test_softmax_keeps_its_dim_on_permuted_data(check_wrong_program):
    result = check_wrong_program(cases.softmax_over_width, "xnnpack")
    assert result.blamed == {"ChannelsLastTaggedReshapePass"}
    assert "softmax" in result.node(result.only("numerics")).target


def test_a_fault_in_the_serializer_is_laid_to_an_op_and_to_no_pass(check_wrong_program):
    result = check_wrong_program(cases.weighted_addmm, "xnnpack")
    (error,) = result.errors
    assert (error.kind, error.culprit) == ("runtime", None)
    assert "XnnpackBackend" in error.message
    assert result.node(error).target == "aten.addmm.default"


def test_a_crash_is_laid_to_the_pass_after_which_the_graph_stopped_running(check):
    for numerics in (None, Numerics()):
        result = check(cases.shared_conv1d, "xnnpack", numerics)
        needs(result.trace.outcome.status == "failed")
        assert result.blamed == {"Conv1dUnsqueezePass"}
        assert result.only("crash").message.startswith("ChannelsLastTaggedReshapePass raised")


def test_a_crash_in_calibration_is_laid_to_the_quantizers_function(check):
    result = check(cases.shifted_lookup, "xnnpack", None, quantize=True)
    needs(result.trace.outcome.status == "failed")
    assert result.blamed == {"_convert_scalars_to_attrs"}
    assert result.only("crash").culprit == "_convert_scalars_to_attrs"


def test_doubles_are_held_to_a_doubles_precision(check_wrong_program):
    result = check_wrong_program(cases.precise_factor, "portable")
    assert result.blamed == {"ScalarToTensorPass"}


def test_stale_meta_that_a_retrace_hides_is_still_found(check_wrong_program):
    result = check_wrong_program(cases.cat_with_nothing, "portable")
    assert result.blamed == {"PruneEmptyTensorsPass"}
    stale = next(f for f in result.errors if f.kind == "stale-meta")
    assert 'gives int64[4], but its meta["val"] says float32[4]' in stale.message


def test_an_output_that_comes_to_alias_a_buffer_is_traced_to_that_pass(check_wrong_program):
    (error,) = check_wrong_program(cases.previous_total, "portable").errors
    assert (error.kind, error.culprit) == ("numerics", "RemoveToCopyPass")
    assert "alias the buffer total" in error.message


def test_a_wrong_kernel_is_named_with_the_models_line(check_wrong_program):
    (error,) = check_wrong_program(cases.normalized_channels_last, "portable").errors
    assert (error.kind, error.culprit) == ("runtime", None)
    assert "kernel for aten::native_layer_norm" in error.message
    assert "F.layer_norm(x.relu()" in error.message


def test_ties_are_rounded_the_other_way_on_the_example_inputs(check):
    result = check(cases.rounding_of_halves, "arm-tosa")
    steps = [step for step in result.trace.steps if step.name == "DecomposeRoundPass"]
    targets = {node.target for node in result.trace.after(steps[-1])}
    # Half away from zero takes these two; half to even would need a test of parity too.
    needs({"aten.floor.default", "aten.ceil.default"} <= targets and len(targets) < 10)
    assert result.blamed == {"DecomposeRoundPass"}
    assert "largest error 1," in result.only("numerics").message


def test_the_verifiers_refusal_is_laid_to_the_nodes_maker_not_the_last_pass(check):
    result = check(cases.grand_total, "arm-tosa", None)
    needs(result.trace.outcome.status == "failed")
    assert result.blamed == {"InsertConstShapesPass"}


def test_a_fused_activation_is_no_fault(check):
    result = check(cases.conv_relu, "xnnpack")
    assert next(s for s in result.trace.steps if s.name == "FuseActivationPass").status == "changed"
    assert not result.errors
    assert result.trace.ran("runtime") and result.verdict == "clean"
    assert not result.gaps


def test_a_graph_that_only_its_backend_can_run_is_not_comparable(check):
    result = check(cases.conv1d_relu, "vulkan")
    assert not result.errors
    assert "not comparable at FuseClampPass" in result.gaps


def test_meta_that_the_next_pass_repairs_is_no_error(check):
    result = check(cases.running_total, "portable")
    assert {f.severity for f in result.findings} <= {"note"}
    assert result.trace.ran("runtime") and result.verdict == "clean"


def test_state_that_the_runtime_does_not_load_is_no_passes_fault(check):
    def total_from_five():
        return cases.running_total(5.0)

    result = check(total_from_five, "portable")
    assert not result.errors
    warning = result.only("runtime")
    assert (warning.severity, warning.culprit) == ("warning", None)
    assert "InitializedMutableBufferPass(['total'])" in warning.message
