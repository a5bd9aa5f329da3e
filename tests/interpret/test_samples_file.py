"""Samples in the forms that people save them in, and the errors for those that do not fit."""

import pytest
import torch
from torch import nn
from torch.export import Dim, export

from passviz.backends import load_backend
from passviz.errors import InputError
from passviz.interpret.samples_file import SamplesFile
from passviz.worker.quantize import quantize
from tests import models

X, Y = torch.ones(1, 4), torch.zeros(1, 2)


class Pair(nn.Module):
    def forward(self, x, y):
        return torch.cat([x, y], 1)


@pytest.fixture(scope="module")
def pair():
    return export(Pair(), (X,), {"y": Y})


def calls(tmp_path, saved, program):
    torch.save(saved, tmp_path / "samples.pt")
    return SamplesFile(str(tmp_path / "samples.pt")).calls({"forward": program})["forward"]


@pytest.mark.parametrize(
    ("saved", "count"),
    [
        ([(X, Y)] * 3, 3),
        (((X, Y),) * 3, 3),
        ((X, Y), 1),
        ([X, Y], 1),
        ([{"y": Y, "x": X}] * 2, 2),
        (((X,), {"y": Y}), 1),
        ([((X,), {"y": Y})] * 2, 2),
        ((X.repeat(5, 1), Y.repeat(5, 1)), 5),
        ((X.repeat(4, 1, 1), Y.repeat(4, 1, 1)), 4),
        ({"forward": [(X, Y)] * 2, "other": [X]}, 2),
    ],
)
def test_each_form_gives_calls_that_the_model_takes(tmp_path, pair, saved, count):
    found = calls(tmp_path, saved, pair)
    assert [(args[0].tolist(), kwargs["y"].tolist()) for args, kwargs in found] == [
        (X.tolist(), Y.tolist())
    ] * count


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ([], "holds no samples"),
        ([(X, Y), (X,)], r"sample 2 has 1 inputs, but the model takes \(x, y\)"),
        ([(X, Y.double())], "sample 1 has .* for y, but the model takes"),
        ([{"a": X, "b": Y}], "other names"),
        ([("text", Y)], "has a str for x"),
        (nn.ReLU(), "plain tensors"),
    ],
)
def test_a_misfit_is_named(tmp_path, pair, saved, message):
    with pytest.raises(InputError, match=message):
        calls(tmp_path, saved, pair)


def test_a_size_outside_the_exported_range_is_refused(tmp_path):
    program = models.exported(nn.ReLU(), 3, dynamic={0: Dim("n", max=8)})
    assert len(calls(tmp_path, [torch.ones(2), torch.ones(8)], program)) == 2
    with pytest.raises(InputError, match="not exported for sample 2"):
        calls(tmp_path, [torch.ones(2), torch.ones(9)], program)


def test_the_samples_set_the_scales(tmp_path):
    program = models.exported(nn.Linear(4, 4), 1, 4)
    samples = calls(tmp_path, [X, X * 255], program)
    quantized = quantize(program, load_backend("xnnpack").quantizer(), samples)
    first = next(node for node in quantized.graph.nodes if node.name == "quantize_per_tensor")
    assert first.args[1] == pytest.approx(1, rel=0.01)
