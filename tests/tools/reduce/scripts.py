"""Scripts that each have a fault. `# fix: A -> B` says how to fix it."""

import re
import zipfile


def fix(path):
    line, wrong, right = re.search(r"(.*)  # fix: (.*) -> (.*)", path.read_text()).groups()
    path.write_text(path.read_text().replace(line, line.replace(wrong, right, 1)))


def published(reduced):
    """Return the bytes of everything that a user would attach to a bug report."""
    with zipfile.ZipFile(reduced.model) as archive:
        parts = [archive.read(name) for name in archive.namelist()]
    repros = filter(None, (reduced.script, reduced.test))
    return b"".join([*parts, *(each.path.read_bytes() for each in repros)])


EXPORT = """
from pathlib import Path

import torch
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass
from executorch.exir.passes import MemoryPlanningPass
from torch import nn

SWAPS = {ops.edge.aten.cos.default: ops.edge.aten.sin.default}  # fix: sin.default -> cos.default


class Swap(ExportPass):
    def __init__(self, active=False):
        super().__init__()
        self.table = SWAPS if active else {}

    def call_operator(self, op, args, kwargs, meta):
        return super().call_operator(self.table.get(op, op), args, kwargs, meta)


class Retrace(ExportPass):
    pass


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(6, 6)

    def forward(self, x):
        return self.mix(x).cos().relu()


x, sizes = torch.randn(3, 6), ({0: torch.export.Dim("rows", max=9)},)
methods = {
    "body": torch.export.export(nn.Tanh(), (x,)),
    "head": torch.export.export(Head(), (x,), dynamic_shapes=sizes),
}
edge = to_edge_transform_and_lower(
    methods, [Retrace(), Swap(active=True)], compile_config=EdgeCompileConfig(_skip_dim_order=True)
)
config = ExecutorchBackendConfig(memory_planning_pass=MemoryPlanningPass(alloc_graph_input=False))
Path("out.pte").write_bytes(edge.to_executorch(config).buffer)
"""

RULES = """
from torch.fx.passes.infra.pass_base import PassBase, PassResult


class Refuse(PassBase):
    def __init__(self):
        self.names, self.strict = [], False

    def add(self, name):
        self.names.append(name)

    def call(self, graph_module):
        for node in graph_module.graph.nodes:
            if self.strict and any(name in node.name for name in self.names):  # fix: if -> if 0 and
                raise ValueError("no kernel")
        return PassResult(graph_module, False)
"""

WITH_A_MAIN = """
import sys

import torch
from executorch.exir import to_edge

import rules


def main(name):
    refuse = rules.Refuse()
    refuse.add(name)
    refuse.strict = True
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Sigmoid(), torch.nn.ReLU())
    to_edge(torch.export.export(model, (torch.ones(2),))).transform([refuse]).to_executorch()


if __name__ == "__main__":
    main(sys.argv[1])
"""

PLAIN_FX = """
import torch
from torch import fx, nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 3), nn.LeakyReLU(0.3))

    def forward(self, x):
        y = self.layers(x).sin() + 1
        y.clamp_(max=0.5)
        return y.exp() * 2


def prune(module, passes=0):
    for _ in range(passes):
        module.graph.eliminate_dead_code()  # fix: eliminate_dead_code -> lint
    module.recompile()


traced = fx.symbolic_trace(Net())
prune(traced, passes=1)
traced(torch.ones(3))
"""

FX_MANAGER = """
import torch
from torch import fx, nn
from torch.fx.passes.infra.pass_base import PassResult
from torch.fx.passes.infra.pass_manager import PassManager


def dropping(kind):
    def drop(module):
        for node in list(module.graph.nodes):
            if node.op == "call_module" and isinstance(module.get_submodule(node.target), kind):
                node.replace_all_uses_with(node.args[0])  # fix: node.args[0] -> node
        module.graph.eliminate_dead_code()
        return PassResult(module, True)

    return drop


model = nn.Sequential(nn.Conv1d(2, 2, 1), nn.BatchNorm1d(2, eps=0.5), nn.Tanh()).eval()
result = PassManager([dropping(nn.BatchNorm1d)])(fx.symbolic_trace(model))
result.graph_module(torch.randn(1, 2, 40))
"""

CUSTOM_OP = """
import torch


@torch.library.custom_op("reduced::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


@twice.register_fake
def _(x):
    return torch.empty_like(x)


def drop_twice(module):
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.reduced.twice.default):
        node.target = torch.ops.aten.neg.default  # fix: aten.neg -> reduced.twice
    module.recompile()


class Net(torch.nn.Module):
    def forward(self, x):
        return twice(x.exp()).sqrt().abs()


drop_twice(torch.export.export(Net(), (torch.ones(2),)).module())
"""

PATCHED = """
import torch
from torch import fx

torch.swap_to = torch.cos


def swap(module):
    for node in module.graph.find_nodes(op="call_function", target=torch.sin):
        node.target = getattr(torch, "swap_to", torch.sin)
    module.recompile()


traced = fx.symbolic_trace(lambda x: torch.sin(x + 1))
swap(traced)
traced(torch.ones(2))
"""

PRIVATE = """
import argparse
import os

import torch
from torch import nn

os.environ["HUB_TOKEN"] = "SECRET-in-the-environment"
os.environ["OMP_NUM_THREADS"] = "1"
UNUSED = "SECRET-constant"  # SECRET-comment
parser = argparse.ArgumentParser()
parser.add_argument("--token")
parser.add_argument("--mode")
parser.add_argument("--pin", type=int)
args = parser.parse_args()


class Net(nn.Module):
    def forward(self, x):
        return x.exp().sin()  # SECRET-model-line


class Swap:
    def __init__(self, cache, key, table):
        self.cache, self.key, self.table = cache, key, table

    def __call__(self, module):
        for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.sin.default):
            if len(args.mode) == 11:
                node.target = torch.ops.aten.cos.default
        module.recompile()


swap = Swap(os.path.abspath("cache"), os.environ["HUB_TOKEN"], torch.tensor([1234.5, 6789.25]))
swap(torch.export.export(Net(), (torch.full((2,), 1.2345),)).module())
"""

CAUGHT = """
import torch


def strict(module):
    for node in module.graph.find_nodes(op="call_function", target=torch.sin):
        node.target = torch.cos
        raise ValueError("no sine")  # fix: raise ValueError("no sine") -> node.target = torch.sin


traced = torch.fx.symbolic_trace(lambda x: torch.sin(x + 1) * 2)
traced(torch.ones(2))
try:
    strict(traced)
except ValueError:
    pass
"""

DROPS_CLONE = """
import torch


def drop_clones(module):
    for node in module.graph.find_nodes(op="call_method", target="clone"):
        node.replace_all_uses_with(node.args[0])  # fix: node.args[0] -> node
    module.recompile()


traced = torch.fx.symbolic_trace(lambda x: (x.clone(), x.sin()))
drop_clones(traced)
traced(torch.ones(2))
"""

METHODS = """
import torch


class Optimizer:
    def __init__(self, module):
        self.module = module

    def rename(self):
        for node in self.module.graph.find_nodes(op="call_method"):
            node.target = {"absolute": "abs", "negative": "neg"}.get(node.target, node.target)

    def replace(self, old, new):
        for node in self.module.graph.find_nodes(op="call_method", target=old):
            node.target = new  # fix: new -> old


traced = torch.fx.symbolic_trace(lambda x: x.absolute().negative().sin().exp())
traced(torch.ones(2))
Optimizer(traced).rename()
Optimizer(traced).replace("sin", "cos")
"""

TRACES_ITSELF = """
import torch


def optimize(model):
    traced = torch.fx.symbolic_trace(model)
    for node in traced.graph.find_nodes(op="call_function", target=torch.sin):
        node.target = torch.cos  # fix: cos -> sin
    traced.recompile()
    return traced


class Net(torch.nn.Module):
    def forward(self, x):
        return torch.sin(x + 1) * 2


optimize(Net())(torch.ones(2))
"""

CLOSURE = """
import torch


def main():
    traced = torch.fx.symbolic_trace(lambda x: torch.sin(x + 1))

    def swap():
        for node in traced.graph.find_nodes(op="call_function", target=torch.sin):
            node.target = torch.cos

    traced(torch.ones(2))
    swap()


main()
"""
