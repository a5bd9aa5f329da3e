"""Small models of many kinds, exported."""

import torch
from torch import nn
from torch.export import Dim, export
from torch.nn import functional as F


class Function(nn.Module):
    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, x):
        return self.function(self, x)


def exported(module, *shape, dynamic=None):
    return export(module.eval(), (torch.randn(shape),), dynamic_shapes=dynamic and (dynamic,))


def saved(program, path):
    torch.export.save(program, path)
    return str(path)


def norm(channels):
    layer = nn.BatchNorm2d(channels)
    layer.running_mean.normal_()
    layer.running_var.uniform_(0.5, 1.5)
    return layer


def classifier():
    layers = [nn.Conv2d(3, 4, 3), norm(4), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(), nn.Flatten()]
    return exported(nn.Sequential(*layers, nn.Linear(36, 5)), 1, 3, 8, 8)


def wide_concat():
    def forward(self, x):
        x = self.norm(x)
        joined = torch.cat([x.relu(), x.sigmoid(), x + 1, x * 2, x.abs(), x - 3], 1)
        return self.prelu(self.conv(F.interpolate(joined, scale_factor=2, mode="bilinear")))

    members = {"norm": norm(2), "conv": nn.Conv2d(12, 3, 1), "prelu": nn.PReLU(3)}
    return exported(Function(forward, **members), 1, 2, 4, 5)


def audio():
    layers = [nn.Conv1d(2, 4, 3, padding=1), nn.ReLU(), nn.Conv1d(4, 2, 3), nn.Hardtanh()]
    return exported(nn.Sequential(*layers), 1, 2, 8)


def transformer():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, activation="gelu")
    return exported(layer, 1, 4, 8)


def recurrent():
    return exported(Function(lambda self, x: self.gru(x)[0], gru=nn.GRU(3, 4)), 2, 1, 3)


def dynamic_batch():
    def forward(self, x):
        return self.linear(x.reshape(x.shape[0], -1)).softmax(-1).reshape(x.shape[0] * 2, 2)

    model = Function(forward, linear=nn.Linear(6, 4))
    return exported(model, 4, 2, 3, dynamic={0: Dim("batch", max=8)})


def branching():
    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda x: x.sin() * 2, lambda x: x.cos() + 1, (x,))

    return exported(Function(forward), 2, 3)


def stateful():
    def forward(self, x):
        self.total.add_(x)
        return self.linear(self.total)

    members = {"total": nn.Buffer(torch.zeros(2, 4)), "linear": nn.Linear(4, 4)}
    return exported(Function(forward, **members), 2, 4)


def mixed_types():
    def forward(self, x):
        index = (x > 0).to(torch.int64)
        picked = self.table(index) * index.unsqueeze(-1) + torch.tensor([1, 2, 3])
        first, second = picked.split(2, -1)
        return torch.where(first > 0, first, 0.5).sum(-1) + second.squeeze(-1).clone()

    return exported(Function(forward, table=nn.Embedding(2, 3)), 2, 4)


def padded():
    def forward(self, x):
        x = self.first(F.pad(x, (1, 1, 2, 0)))
        x = F.relu6(self.second(x)) + x
        return F.avg_pool2d(x, 2).permute(0, 2, 3, 1).contiguous()

    members = {"first": nn.Conv2d(2, 4, 3), "second": nn.Conv2d(4, 4, 2, padding="same", groups=4)}
    return exported(Function(forward, **members), 1, 2, 6, 6)


VARIED = [
    classifier,
    wide_concat,
    audio,
    transformer,
    recurrent,
    dynamic_batch,
    branching,
    stateful,
    mixed_types,
    padded,
]
