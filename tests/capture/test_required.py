"""`ALL: off` leaves on enough passes for a program that runs and agrees with eager."""

import pytest
import torch

from passviz.protocol.request import Numerics
from passviz.trace import Recipe
from tests import models


@pytest.fixture(scope="module")
def all_off(record, tmp_path_factory):
    def all_off(make, **options):
        torch.manual_seed(0)
        model = models.saved(make(), tmp_path_factory.mktemp("all-off") / "model.pt2")
        recipe = Recipe(model=model, option_switches={"ALL": False}, **options)
        return record(recipe, numerics=Numerics())

    return all_off


def agrees_with_eager(trace):
    results = {(each.state, each.differs) for each in trace.coverage if each.check == "runtime"}
    return results == {("ran", False)}


def skipped(trace):
    return {step.name for step in trace.steps if step.status == "skipped"}


@pytest.mark.parametrize("make", models.VARIED)
@pytest.mark.parametrize("backend", ["xnnpack", "portable"])
def test_the_program_still_agrees_with_eager(all_off, make, backend):
    trace = all_off(make, backend=backend)
    assert "ReplaceViewCopyWithViewPass" in skipped(trace)
    assert agrees_with_eager(trace)


def test_a_pass_is_left_on_only_for_a_graph_that_needs_it(all_off):
    unneeded = {"FuseActivationPass", "DecomposeConcatenate", "RemoveGraphAssertsPass"}
    assert unneeded <= skipped(all_off(models.classifier))
    joined = all_off(models.wide_concat).step("DecomposeConcatenate")
    assert (joined.status, joined.rule) == ("changed", "required")


def test_a_quantized_program_does_too_with_its_activations_still_fused(all_off):
    trace = all_off(models.classifier, quantize=True)
    assert "FuseBatchNormPass" in skipped(trace)
    assert "FuseActivationPass" not in skipped(trace)
    assert agrees_with_eager(trace)
