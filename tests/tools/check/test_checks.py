"""A user's passes, each with one flaw: what the checks say, and of whom."""

import io
from pathlib import Path

import pytest
import torch
from msgspec.structs import replace
from torch import nn
from torch.export import Dim, export

from passviz import samples
from passviz.errors import InputError
from passviz.protocol.request import Numerics, Request
from passviz.tools.check import unchecked
from passviz.tools.check.result import findings
from passviz.trace import Recipe
from passviz.worker.model_target import ModelTarget
from passviz.worker.run import Run
from tests import models
from tests.models import Function, exported
from tests.tools.check import cases


def mine(*names):
    return tuple(f"{Path(__file__).with_name('passes.py')}:{name}" for name in names)


def wave():
    return exported(Function(lambda self, x: self.linear(x.cos()), linear=nn.Linear(3, 2)), 4, 3)


def wave_of_any_batch():
    model = Function(lambda self, x: x.cos() + 1)
    return exported(model, 4, 3, dynamic={0: Dim("batch", max=8)})


def floor_of_wave():
    return cases.on(torch.zeros(4), lambda self, x: x.cos().floor())


def wave_without_examples():
    program = wave()
    program.example_inputs = None
    return program


def cos_unless_positive():
    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda x: x.tanh(), lambda x: x.cos(), (x,))

    return cases.on(torch.ones(3), forward)


def counting_loop():
    def forward(self, x):
        start = (torch.tensor(0), x)
        return torch.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y.cos()), start)[1]

    return exported(Function(forward), 3)


def test_a_crash_is_laid_to_the_pass_that_left_no_meta(check):
    result = check(samples.recipe("crash"), numerics=None)
    crash = result.only("crash")
    assert result.blamed == {"SubtractByAdding"}
    assert result.trace.step(crash.step).kind == "rewrite"
    assert crash.message.startswith("TagElementwiseAdds raised KeyError")
    assert "Its input: aten_neg_default, made by SubtractByAdding" in crash.message


def test_without_live_checks_that_crash_names_no_pass_and_says_so(sample_trace):
    trace = sample_trace("crash")
    crash = findings(trace)[0]
    assert (crash.kind, crash.culprit) == ("crash", None)
    assert "made by SubtractByAdding" in crash.message
    assert "graph validity" in unchecked(trace)[0]


def test_wrong_numbers_are_narrowed_to_one_rewrite(check):
    result = check(samples.recipe("wrong-numbers"))
    (error,) = result.errors
    assert result.trace.step(error.step).key.endswith("FoldNegationIntoAdd#1/rewrite 2")
    assert result.node(error).target == "aten.sub.Tensor"


def test_a_stale_shape_is_a_warning_once_a_retrace_repairs_it(check):
    recipe = samples.recipe("stale-shape")
    stale = check(recipe).only("stale-meta")
    assert (stale.severity, stale.culprit) == ("warning", "HoistReluAbovePermute")
    assert 'gives float32[1,8,4,6], but its meta["val"] says float32[1,4,6,8]' in stale.message
    unrepaired = check(replace(recipe, option_switches={"Retrace": False}))
    assert unrepaired.blamed == {"HoistReluAbovePermute"}


def test_a_fixpoint_that_cycles_up_to_its_limit(sample_trace):
    errors = [f for f in findings(sample_trace("never-converges")) if f.severity == "error"]
    assert {(f.kind, f.culprit) for f in errors} == {
        ("oscillation", "OrderOperands"),
        ("iteration-limit", "OrderOperands"),
    }


def test_a_fixpoint_that_converges_is_no_finding(sample_trace):
    assert not [f for f in findings(sample_trace("fixpoint")) if f.severity != "note"]


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("reads_too_early", "invalid-graph", "which is not defined until later"),
        ("reads_a_stranger", "invalid-graph", "which belongs to another graph"),
        ("reshapes_badly", "invalid-graph", "cannot take"),
        ("PromisesNoSin", "postcondition", "breaks its own ensures(): AssertionError: a sin"),
        ("DeniesItsWork", "discarded", "thrown away"),
        ("refuses", "crash", "no rule for aten_cos_default"),
        ("segfaults", "crash", "signal 11"),
    ],
)
def test_the_flawed_pass_is_named_and_not_its_neighbours(check, name, kind, words):
    result = check(wave, numerics=None, passes=mine("add_alias", name, "Retrace"))
    assert result.blamed == {name}
    assert words in result.only(kind).message


def test_a_broken_requires_is_laid_to_the_pass_after_which_it_failed(check):
    result = check(wave, numerics=None, passes=mine("add_alias", "SinForCos", "NeedsCos"))
    assert result.blamed == {"SinForCos"}
    assert "broke the requires() of NeedsCos" in result.only("postcondition").message


def test_a_size_that_is_right_only_for_the_example_is_stale(check):
    result = check(wave_of_any_batch, numerics=None, passes=mine("freezes_the_batch"))
    assert result.blamed == {"freezes_the_batch"}
    assert 'gives float32[5,3], but its meta["val"] says float32[4,3], when s' in (
        result.only("stale-meta").message
    )


def test_a_pass_that_believed_a_stale_shape_is_not_blamed(check):
    def mean_of_wave():
        return exported(Function(lambda self, x: x.cos().mean(0)), 4, 3)

    result = check(mean_of_wave, passes=mine("says_one_row", "MeanBySum", "Retrace"))
    assert result.blamed == {"says_one_row"}
    assert result.only("numerics").message.startswith("MeanBySum changes output 0")


def test_claims_are_held_against_the_graph(check):
    result = check(wave, numerics=None, passes=mine("edits_silently", "Retrace"))
    assert result.only("unreported-change").culprit == "edits_silently"
    assert "Retrace" in {f.culprit for f in result.findings if f.kind == "false-modified"}


def test_a_fault_that_a_later_pass_takes_back_is_only_a_note(check):
    result = check(wave, passes=mine("SinForCos", "CosForSin"))
    assert not result.errors
    assert "right again after CosForSin" in result.only("numerics").message
    assert result.only("undone").culprit == "SinForCos"


def test_a_fault_is_not_laid_to_the_passes_after_it(check):
    result = check(wave, passes=mine("nudge", "add_alias", "Retrace"))
    assert [error.culprit for error in result.errors] == ["nudge"]


def test_a_wider_tolerance_lets_a_small_error_by(check):
    assert not check(wave, numerics=Numerics(rtol=0.01, atol=0.01), passes=mine("nudge")).errors


def test_rounding_that_a_later_op_amplifies_is_no_error(check):
    result = check(floor_of_wave, passes=mine("nudge_by_an_ulp"))
    assert not result.errors
    assert "changes only rounding" in result.only("numerics").message


def test_new_nans_are_counted(check):
    assert "NaN where there were 0" in check(wave, passes=mine("LogForCos")).errors[0].message


def test_weights_are_those_of_the_moment(check):
    assert check(wave, passes=mine("DoublesWeights", "add_alias")).blamed == {"DoublesWeights"}


def test_a_fault_in_the_branch_not_taken_is_found(check):
    (error,) = check(cos_unless_positive, passes=mine("nudge")).errors
    assert error.culprit == "nudge"
    assert "the branch that these inputs do not take" in error.message


def test_a_fault_in_a_loops_body_is_found(check):
    assert check(counting_loop, passes=mine("nudge")).blamed == {"nudge"}


def test_a_model_without_examples_runs_on_seeded_inputs(check):
    assert check(wave_without_examples, passes=mine("nudge")).blamed == {"nudge"}


def test_the_users_inputs_decide(check, tmp_path):
    torch.save(torch.full((6, 3), torch.pi / 4), tmp_path / "equal.pt")
    numerics = Numerics(inputs=str(tmp_path / "equal.pt"))
    assert check(wave_of_any_batch, passes=mine("SinForCos")).errors
    assert not check(wave_of_any_batch, numerics=numerics, passes=mine("SinForCos")).errors


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (torch.ones(4, 2), "float32.4,2. for x, but the model takes"),
        (torch.ones(9, 3), "not exported for sample 1"),
        ((torch.ones(4, 3), 1), "holds 2 inputs"),
        (nn.ReLU(), "does not hold plain tensors"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(check, tmp_path, content, words):
    torch.save(content, tmp_path / "inputs.pt")
    with pytest.raises(InputError, match=words):
        check(wave_of_any_batch, numerics=Numerics(inputs=str(tmp_path / "inputs.pt")))


def test_inputs_that_the_model_itself_fails_on_are_refused(check, tmp_path):
    torch.save(torch.tensor([0, 99]), tmp_path / "inputs.pt")
    with pytest.raises(InputError, match="The model itself fails"):
        check(cases.shifted_lookup, numerics=Numerics(inputs=str(tmp_path / "inputs.pt")))


def test_quantizations_loss_is_reported_as_such(check):
    result = check(cases.conv_relu, "xnnpack", quantize=True)
    loss = result.only("numerics")
    assert (loss.severity, loss.culprit) == ("note", None)
    assert "Quantization's own loss" in loss.message
    assert not result.errors
    assert result.trace.ran("runtime") and result.verdict == "clean"


def test_arms_folded_quantization_is_modelled(check):
    def gate():
        return exported(nn.Sequential(nn.Conv2d(2, 3, 1), nn.Sigmoid()), 1, 2, 4, 4)

    planted = mine("QuantizesWrongly@after:FoldAndAnnotateQParamsPass")
    result = check(gate, "arm-tosa", quantize=True, passes=planted)
    assert result.blamed == {"QuantizesWrongly"}
    assert "not comparable at FoldAndAnnotateQParamsPass" not in result.gaps
    assert "is a TOSA operator" in result.gaps


def test_random_draws_are_held_fixed(check):
    def noisy():
        return export(Function(lambda self, x: x.cos() + torch.rand(3)), (torch.ones(3),))

    result = check(noisy, passes=mine("add_alias", "Retrace", "nudge"))
    assert result.blamed == {"nudge"}
    assert not unchecked(result.trace)


@pytest.mark.parametrize("model", [models.stateful, models.dynamic_batch])
def test_checks_leave_the_program_and_the_random_state_alone(model_file, model):
    recipe = Recipe(model_file(model), backend="portable")

    def lowered(**fields):
        torch.manual_seed(1)
        outcome = Run(
            request := Request(recipe, **fields), io.BytesIO(), ModelTarget(request)
        ).record()
        return outcome.program_sha256, torch.get_rng_state().tolist()

    plain = lowered()
    assert plain[0] is not None
    assert lowered(check=True, numerics=Numerics()) == plain
