"""ExecuTorch passes for the benchmark of `fuzz`. Each is correct, and has a faulty subclass.

Both are right on the model in `MODELS`, and the subclass lacks one precaution.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass, PassResult
from torch import fx, nn
from torch.export import ExportedProgram

aten = ops.edge.aten


def _calls(module: fx.GraphModule, target: Any) -> list[fx.Node]:
    return module.graph.find_nodes(op="call_function", target=target)


def _finished(module: fx.GraphModule) -> PassResult:
    module.graph.eliminate_dead_code()
    module.recompile()
    return ExportPass().call(module)


class FuseReluIntoClamp(ExportPass):
    """Folds a relu into the clamp before it."""

    is_careful = True

    def call(self, module: fx.GraphModule) -> PassResult:
        for relu in _calls(module, aten.relu.default):
            clamp: Any = relu.args[0]
            if clamp.target != aten.clamp.default or (self.is_careful and len(clamp.users) > 1):
                continue
            source, (low, high) = clamp.args[0], (*clamp.args, None, None)[1:3]
            if not source.meta["val"].is_floating_point():
                continue
            clamp.args = (source, max(low or 0, 0), None if high is None else max(high, 0))
            relu.replace_all_uses_with(clamp)
        return _finished(module)


class FuseReluIntoSharedClamp(FuseReluIntoClamp):
    is_careful = False


class FoldNegIntoWeight(ExportPass):
    """Turns -(x @ w) into x @ (-w), by editing the weight."""

    is_careful = True

    def __init__(self, exported_program: ExportedProgram) -> None:
        super().__init__()
        self.program = exported_program

    def call(self, module: fx.GraphModule) -> PassResult:
        names = self.program.graph_signature.inputs_to_parameters
        for neg in _calls(module, aten.neg.default):
            product: Any = neg.args[0]
            if product.target != aten.mm.default or len(product.users) > 1:
                continue
            source, weight = product.args
            if weight.name not in names or weight is source:
                continue
            if self.is_careful and len(weight.users) > 1:
                continue
            state = self.program.state_dict
            state[names[weight.name]] = nn.Parameter(-state[names[weight.name]], False)
            neg.replace_all_uses_with(product)
            module.graph.erase_node(neg)
        return _finished(module)


class FoldNegIntoSharedWeight(FoldNegIntoWeight):
    is_careful = False


class SubToAdd(ExportPass):
    """Turns a - b into a + -b."""

    is_careful = True

    def call_operator(self, op: Any, args: Any, kwargs: Any, meta: Any) -> Any:
        if op != aten.sub.Tensor or not meta["val"].is_floating_point():
            return super().call_operator(op, args, kwargs, meta)
        negated = super().call_operator(aten.neg.default, (args[1],), {}, meta)
        kwargs = kwargs if self.is_careful else {}
        return super().call_operator(aten.add.Tensor, (args[0], negated), kwargs, meta)


class SubToAddWithoutAlpha(SubToAdd):
    is_careful = False


class MeanToPool(ExportPass):
    """Turns a mean over the last two dims of an image into an average pool."""

    is_careful = True

    def call_operator(self, op: Any, args: Any, kwargs: Any, meta: Any) -> Any:
        if op != aten.mean.dim or kwargs or args[1:] != ([-2, -1], True):
            return super().call_operator(op, args, kwargs, meta)
        image = args[0].data
        if not image.numel() or (self.is_careful and image.dim() != 4):
            return super().call_operator(op, args, kwargs, meta)
        window = list(image.shape[2:])
        return super().call_operator(aten.avg_pool2d.default, (args[0], window), {}, meta)


class MeanToPoolOfAnyRank(MeanToPool):
    is_careful = False


class SquareByMultiplying(ExportPass):
    """Turns x ** 2 into x * x."""

    is_careful = True

    def call_operator(self, op: Any, args: Any, kwargs: Any, meta: Any) -> Any:
        if op != aten.pow.Tensor_Scalar or args[1] != 2:
            return super().call_operator(op, args, kwargs, meta)
        if self.is_careful and args[0].data.dtype != meta["val"].dtype:
            return super().call_operator(op, args, kwargs, meta)
        return super().call_operator(aten.mul.Tensor, (args[0], args[0]), {}, meta)


class SquareOfAnyDtype(SquareByMultiplying):
    is_careful = False


class MergePermutes(ExportPass):
    """Turns two permutes in a row into one."""

    is_careful = True

    def call(self, module: fx.GraphModule) -> PassResult:
        for second in _calls(module, aten.permute_copy.default):
            first: Any = second.args[0]
            if first.target == aten.permute_copy.default:
                inner, outer = first.args[1], second.args[1]
                inner, outer = (inner, outer) if self.is_careful else (outer, inner)
                second.args = (first.args[0], [inner[dim] for dim in outer])
        return _finished(module)


class MergePermutesBackwards(MergePermutes):
    is_careful = False


class SinkReluBelowCat(ExportPass):
    """Turns a cat of relus into the relu of a cat."""

    is_careful = True

    def call(self, module: fx.GraphModule) -> PassResult:
        graph = module.graph
        for cat in _calls(module, aten.cat.default):
            parts: Any = cat.args[0] if self.is_careful else cat.all_input_nodes
            if any(part.target != aten.relu.default for part in parts):
                continue
            with graph.inserting_before(cat):
                sources = [part.args[0] for part in parts]
                joined = graph.call_function(aten.cat.default, (sources, *cat.args[1:]))
                cat.replace_all_uses_with(graph.call_function(aten.relu.default, (joined,)))
        return _finished(module)


class SinkReluBelowCatOfDistinct(SinkReluBelowCat):
    is_careful = False


class _Model(nn.Module):
    def __init__(self, function: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.function, self.weight = function, nn.Parameter(torch.randn(8, 8))

    def forward(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return self.function(x.tanh(), y, self.weight).sigmoid()


MODELS: dict[str, Callable[..., torch.Tensor]] = {
    "FuseReluIntoClamp": lambda x, y, w: (x + y).clamp(-0.5, 1.5).relu(),
    "FoldNegIntoWeight": lambda x, y, w: -((x + y).flatten(0, 2) @ w),
    "SubToAdd": lambda x, y, w: x - y,
    "MeanToPool": lambda x, y, w: (x * y).mean((-2, -1), keepdim=True),
    "SquareByMultiplying": lambda x, y, w: y**2 + x,
    "MergePermutes": lambda x, y, w: (x + y).permute(0, 2, 3, 1).permute(0, 2, 3, 1),
    "SinkReluBelowCat": lambda x, y, w: torch.cat([x.relu(), y.relu()], 1),
}


def program(name: str) -> ExportedProgram:
    inputs = torch.randn(2, 3, 5, 8), torch.randn(2, 3, 5, 8)
    return torch.export.export(_Model(MODELS[name]), inputs)
