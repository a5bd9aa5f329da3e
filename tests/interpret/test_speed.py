"""Two finished programs are timed against each other, or the one that cannot run is named."""

import torch
from executorch.exir import to_edge

from passviz.interpret.timing.speed import compare_speed
from tests.tools.size import lowerings


def program(function, x):
    return to_edge(torch.export.export(lowerings.Net(function), (x,))).to_executorch()


def test_more_work_takes_longer_and_a_failure_is_put_down_to_its_program():
    x = torch.rand(20_000)
    once = program(lambda m, x: x.erf(), x)
    often = program(lambda m, x: x.erf().erf().erf().erf().erf().erf().erf().erf(), x)
    found = compare_speed(once, often, "forward", [x])
    assert found.ratio > 1.5
    assert found.results_differ

    tokens = [torch.tensor([[1, 2]])]
    runs, foreign = lowerings.tied(), lowerings.tied_inside_a_blob()
    refused = compare_speed(foreign, runs, "forward", tokens)
    assert (refused.program, refused.reason) == (
        "baseline",
        "the installed runtime has no WeightsInsideBackend",
    )
    assert compare_speed(runs, once, "forward", tokens).program == "other"
