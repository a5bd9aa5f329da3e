"""Times of the kernels that torch.compile generates."""

import pytest
import torch

from passviz.protocol.request import Request
from passviz.session.sources import fingerprinted
from passviz.tools.profile.summary import summarize
from passviz.trace import Recipe

TRAINING = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.narrow, self.wide = nn.Linear(4, 512), nn.Linear(512, 512)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return self.wide(self.narrow(x).sin().relu())

model = Model()
torch.compile(model)(torch.randn(256, 4)).sum().backward()
assert model.calls == 1, "the timed runs changed the model's state"
"""


@pytest.fixture(scope="module")
def training(script, timed):
    return timed(script(TRAINING, prelude=""))


def test_the_forward_and_backward_graphs_are_timed_without_disturbing_the_script(training):
    assert training.outcome.status == "done", training.outcome.message
    methods = summarize(training)
    assert [training.graphs[each.times.graph].role for each in methods] == ["forward", "backward"]
    assert all(sum(op.share for op in each.ops) >= 0.95 for each in methods)


def test_calls_of_one_library_kernel_are_told_apart(training):
    products = [op for op in summarize(training)[0].ops if "addmm" in op.time.kernel]
    assert [op.module.rpartition(".")[2] for op in products] == ["wide", "narrow"]


def test_a_generated_kernel_lists_the_nodes_that_are_fused_into_it(training):
    fused = (
        {node.target for node in (op.node, *op.fused)}
        for op in summarize(training)[0].ops
        if op.time.kernel.startswith("cpp_")
    )
    assert any(each >= {"aten.sin.default", "aten.relu.default"} for each in fused)


def test_a_saved_model_is_compiled_for_the_given_inputs(timed, tmp_path):
    rows = {0: torch.export.Dim("rows")}
    exported = torch.export.export(
        torch.nn.Linear(4, 4), (torch.ones(3, 4),), dynamic_shapes=(rows,)
    )
    torch.export.save(exported, tmp_path / "model.pt2")
    torch.save([(torch.ones(50, 4),)], tmp_path / "long.pt")
    recipe = fingerprinted(Recipe(model=str(tmp_path / "model.pt2"), backend="inductor"))
    (method,) = summarize(timed(Request(recipe), inputs=str(tmp_path / "long.pt")))
    assert "float32[50,4]" in method.times.inputs
