"""Healthy models with state, dynamic sizes, branches, half precision and keyword arguments."""

import torch
from torch import nn
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.scan import scan
from torch.export import Dim, export
from torch.nn import functional as F


def model(forward, **members):
    """A module with that `forward`. Plain tensors become its buffers."""
    made = type("Model", (nn.Module,), {"forward": forward})()
    for name, member in members.items():
        setattr(made, name, nn.Buffer(member) if type(member) is torch.Tensor else member)
    return made.eval()


def _attend(self, token, position):
    self.keys.index_copy_(0, position, self.project(token))
    seen = torch.arange(5) <= position[-1]
    return torch.where(seen, token @ self.keys.T, -1e9).softmax(-1)


def cache_with_grad():
    attention = model(_attend, project=nn.Linear(3, 3), keys=torch.zeros(5, 3))
    return export(attention, (torch.randn(1, 3), torch.tensor([0])))


def cache():
    with torch.no_grad():
        return cache_with_grad()


def prefill():
    attention = model(_attend, project=nn.Linear(3, 3), keys=torch.zeros(5, 3))
    sizes = [{0: Dim("tokens", min=1, max=5)}] * 2
    with torch.no_grad():
        return export(attention, (torch.randn(2, 3), torch.arange(2)), dynamic_shapes=sizes)


def streaming_conv():
    def forward(self, x):
        window = torch.cat([self.past, x], -1)
        self.past.copy_(window[..., -2:])
        self.calls.add_(1)
        return self.conv(window).relu() / self.calls

    members = {"past": torch.randn(1, 2, 2), "calls": torch.zeros(1), "conv": nn.Conv1d(2, 3, 3)}
    with torch.no_grad():
        return export(model(forward, **members), (torch.randn(1, 2, 4),))


def writes_its_input():
    def forward(self, x, y):
        x.mul_(y)
        return x.sum(0)

    return export(model(forward), (torch.randn(2, 3), torch.randn(3)))


def any_image():
    layers = nn.Sequential(nn.Conv2d(2, 3, 3), nn.ReLU(), nn.Conv2d(3, 2, 1), nn.Sigmoid())
    sizes = {0: Dim("n", min=1, max=4), 2: Dim("h", min=4, max=40), 3: Dim("w", min=4, max=40)}
    return export(layers.eval(), (torch.randn(2, 2, 6, 7),), dynamic_shapes=[sizes])


def any_length():
    def forward(self, ids, mask):
        x = self.table(ids) + self.places(torch.arange(ids.shape[1]))
        x = F.scaled_dot_product_attention(*[x[:, None]] * 3, attn_mask=mask[:, None, None] > 0)
        return self.head(x[:, 0, -1] / ids.shape[1])

    members = {"table": nn.Embedding(9, 4), "places": nn.Embedding(12, 4), "head": nn.Linear(4, 2)}
    inputs = (torch.tensor([[3, 8, 1, 0]]), torch.tensor([[1, 1, 1, 0]]))
    return export(model(forward, **members), inputs, dynamic_shapes=[{1: Dim("t", max=12)}] * 2)


def differences():
    stepped = model(lambda self, x: (x[1:] - x[:-1]).tanh())
    return export(stepped, (torch.randn(6, 3),), dynamic_shapes=[{0: Dim("n", min=4, max=18)}])


def unbounded_batch():
    return export(nn.Linear(3, 2), (torch.randn(4, 3),), dynamic_shapes=[{0: Dim.DYNAMIC}])


def nested_branches():
    def inner(x):
        return torch.cond(x.max() > 8, lambda x: x / 8, lambda x: x.tanh(), (x,)) + 1

    def forward(self, x):
        return torch.cond(x.sum() > 0, inner, lambda x: x.cos(), (self.linear(x) + x,)) * 2

    return export(model(forward, linear=nn.Linear(3, 3)), (torch.rand(2, 3),))


def branch_by_flag():
    def forward(self, x, flag):
        return torch.cond(flag, lambda x: x.sin(), lambda x: x * x, (self.linear(x),)).relu()

    return export(model(forward, linear=nn.Linear(3, 3)), (torch.randn(2, 3), torch.tensor(True)))


def row_by_row():
    def forward(self, x, y):
        return map_rows(lambda row, y: (row * y).sin() + y, x.cos(), y.exp()) + x

    return export(model(forward), (torch.randn(3, 2), torch.randn(2)))


def running_sums():
    def step(total, row):
        total = total * 0.5 + row
        return total, total.tanh()

    def forward(self, x):
        total, rows = scan(step, x[0].cos(), x.sin())
        return rows + total

    return export(model(forward), (torch.randn(4, 3),))


def half_mlp():
    layers = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4), nn.Softmax(-1))
    return export(layers.half().eval(), (torch.randn(3, 8).half(),))


def bfloat_state():
    def forward(self, x):
        self.mean.copy_(self.mean * 0.5 + x.sigmoid())
        return F.layer_norm(x - self.mean, (6,))

    average = model(forward, mean=torch.zeros(2, 6).bfloat16())
    return export(average, (torch.randn(2, 6).bfloat16(),))


def keywords():
    def forward(self, x, mode, *, scale, extra, bias=None, times=2):
        y = self.linear(x) * scale + extra["shift"] * times
        return {"y": y.relu() if mode == "relu" else y, "sum": y.sum()}

    named = {"extra": {"shift": torch.randn(2)}, "scale": 0.5, "bias": None, "times": 3}
    return export(model(forward, linear=nn.Linear(3, 2)), (torch.randn(4, 3), "relu"), named)


def noisy():
    def forward(self, x):
        y = self.linear(x)
        return y.tanh(), y + torch.randn(4, 2) * torch.rand(2)

    return export(model(forward, linear=nn.Linear(3, 2)), (torch.randn(4, 3),))


STATEFUL = [cache, prefill, streaming_conv, writes_its_input]
DYNAMIC = [any_image, any_length, differences, unbounded_batch]
LOOPING = [row_by_row, running_sums]
BRANCHING = [nested_branches, branch_by_flag, *LOOPING]
HEALTHY = [*STATEFUL, *DYNAMIC, *BRANCHING, half_mlp, bfloat_state, keywords, noisy]
