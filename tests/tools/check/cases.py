"""Models that ExecuTorch 1.5.1 lowers wrongly, and healthy ones that look as if it did."""

import torch
from torch import nn
from torch.export import export
from torch.nn import functional as F

from passviz.interpret.isolation import isolated
from tests.models import Function, exported


def on(example, function, **members):
    return export(Function(function, **members).eval(), (example,))


def two_activations():
    def forward(self, x):
        return F.hardtanh(self.conv(x).relu(), -2.0, 2.0)

    return exported(Function(forward, conv=nn.Conv2d(3, 4, 3)), 1, 3, 6, 6)


def softmax_over_width():
    return exported(nn.Sequential(nn.Conv2d(3, 4, 3), nn.Softmax(3)), 1, 3, 5, 7)


def weighted_addmm():
    def forward(self, x):
        return torch.addmm(self.bias, x.sigmoid(), self.weight, alpha=3.0, beta=0.25).tanh()

    members = {"weight": nn.Parameter(torch.randn(5, 2) / 4), "bias": nn.Parameter(torch.ones(2))}
    return exported(Function(forward, **members), 3, 5)


def shared_conv1d():
    def forward(self, x):
        return self.conv(self.conv(x).sigmoid())

    return exported(Function(forward, conv=nn.Conv1d(3, 3, 1)), 1, 3, 6)


def shifted_lookup():
    members = {"table": nn.Embedding(10, 3), "linear": nn.Linear(3, 2)}
    return on(torch.tensor([0, 4]), lambda self, x: self.linear(self.table(x + 2)), **members)


def precise_factor():
    return on(torch.randn(5, dtype=torch.float64), lambda self, x: x * 0.1)


def cat_with_nothing():
    return on(torch.arange(4), lambda self, x: torch.cat([x[:0].float(), x]))


def previous_total():
    def forward(self, x):
        previous = self.total.to(torch.float32, copy=True)
        self.total.add_(x.abs())
        return previous

    return exported(Function(forward, total=nn.Buffer(torch.zeros(3))), 3)


def normalized_channels_last():
    image = torch.randn(2, 3, 4, 6).contiguous(memory_format=torch.channels_last)

    def forward(self, x):
        return F.layer_norm(x.relu(), (6,)).tanh()

    return on(image, forward)


def rounding_of_halves():
    return on(torch.tensor([2.5, -4.5, 1.25]), lambda self, x: x.round())


def grand_total():
    return exported(Function(lambda self, x: x.sum()), 3, 4)


def cosine():
    return exported(Function(lambda self, x: x.cos() + x), 2, 3)


def conv_relu():
    return exported(nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU()), 1, 3, 6, 6)


def conv1d_relu():
    return exported(nn.Sequential(nn.Conv1d(2, 4, 3), nn.ReLU()), 1, 2, 8)


def running_total(start=0.0):
    def forward(self, x):
        self.total.add_(x)
        return self.total * 2

    return exported(Function(forward, total=nn.Buffer(torch.full((3,), start))), 3)


def differs_from_eager(pte, program):
    """Whether ExecuTorch's runtime gives a wrong result, as seen without any of the checks."""
    inputs = program.example_inputs[0]

    def run():
        from executorch.runtime import Runtime

        method = Runtime.get().load_program(pte).load_method("forward")
        return method.execute(inputs)[0].clone()

    actual, expected = isolated(run, 60), program.module()(*inputs)
    limit = 1e-12 if expected.dtype == torch.float64 else 1e-3
    return actual.dtype != expected.dtype or (actual - expected).abs().max() > limit
