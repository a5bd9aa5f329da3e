"""A script with plain fx passes and Inductor patterns, each in a correct and a faulty version.

It runs the one that its argument names, on a model for which both versions are right.
"""

from __future__ import annotations

import operator
import sys
from typing import Any

import torch
from torch import fx, nn
from torch._inductor import pattern_matcher
from torch._inductor.pattern_matcher import CallFunction, KeywordArg, Match, PatternMatcherPass

aten = torch.ops.aten


def _fold_batch_norms(module: fx.GraphModule, is_careful: bool) -> fx.GraphModule:
    targets = [node.target for node in module.graph.nodes]
    for node in module.graph.find_nodes(op="call_module"):
        source = node.args[0]
        if source.op != "call_module" or len(source.users) > 1 or targets.count(source.target) > 1:
            continue
        conv, norm = module.get_submodule(source.target), module.get_submodule(node.target)
        if not (isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)):
            continue
        if norm.training or norm.running_var is None or norm.running_mean is None:
            continue
        eps = norm.eps if is_careful else 1e-5
        statistics = norm.running_mean, norm.running_var, eps, norm.weight, norm.bias
        conv.weight, conv.bias = nn.utils.fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)
        node.replace_all_uses_with(source)
        module.graph.erase_node(node)
    module.recompile()
    return module


def fold_batch_norms(module: fx.GraphModule) -> fx.GraphModule:
    module.graph.eliminate_dead_code()
    return _fold_batch_norms(module, True)


def fold_batch_norms_with_default_eps(module: fx.GraphModule) -> fx.GraphModule:
    module.graph.eliminate_dead_code()
    return _fold_batch_norms(module, False)


def _is_scaled_on_the_right(node: fx.Node, is_careful: bool) -> bool:
    """Return whether a product's right operand is a relu, and so should be its left one."""
    if node.target is not operator.mul:
        return False
    left, right = (getattr(each, "target", None) is torch.relu for each in node.args)
    return right and not (is_careful and left)


def move_relus_left(module: fx.GraphModule) -> None:
    while node := next((n for n in module.graph.nodes if _is_scaled_on_the_right(n, True)), None):
        node.update_arg(0, (operands := node.args)[1])
        node.update_arg(1, operands[0])
    module.recompile()


def move_relus_left_forever(module: fx.GraphModule) -> None:
    while node := next((n for n in module.graph.nodes if _is_scaled_on_the_right(n, False)), None):
        node.update_arg(0, (operands := node.args)[1])
        node.update_arg(1, operands[0])
    module.recompile()


_SUM_OF_PRODUCT = CallFunction(
    aten.sum.dim_IntList,
    CallFunction(aten.mul.Tensor, KeywordArg("x"), KeywordArg("scale")),
    KeywordArg("dims"),
)
careful_patterns, careless_patterns = PatternMatcherPass(), PatternMatcherPass()


def _scale_after_sum(match: Match, x: Any, scale: Any, dims: list[int], is_careful: bool) -> None:
    if not (isinstance(x, fx.Node) and isinstance(scale, fx.Node)):
        return
    left, right = x.meta["val"], scale.meta["val"]
    if {left.dtype, right.dtype, match.output_node().meta["val"].dtype} != {torch.float32}:
        return
    if right.dim() == 0 or (right.dim() == 1 and not is_careful):
        match.replace_by_example(lambda x, scale: x.sum(dims) * scale.sum(), [x, scale])


@pattern_matcher.register_graph_pattern(_SUM_OF_PRODUCT, pass_dict=careful_patterns)
def scale_after_sum(match: Match, x: Any, scale: Any, dims: list[int]) -> None:
    _scale_after_sum(match, x, scale, dims, True)


@pattern_matcher.register_graph_pattern(_SUM_OF_PRODUCT, pass_dict=careless_patterns)
def scale_by_vector_after_sum(match: Match, x: Any, scale: Any, dims: list[int]) -> None:
    _scale_after_sum(match, x, scale, dims, False)


class Gated(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.norm(self.conv(x))
        return torch.tanh(y) * torch.relu(y)


if __name__ == "__main__":
    name, image = sys.argv[1], torch.randn(2, 3, 8, 8)
    if name.startswith("scale_"):
        patterns = careful_patterns if name == "scale_after_sum" else careless_patterns
        options: Any = {"post_grad_custom_pre_pass": patterns.apply}
        torch.compile(lambda x, s: (x * s).sum(1).cos(), options=options)(image, torch.rand(()))
    else:
        traced = fx.symbolic_trace(Gated().eval())
        traced(image)
        globals()[name](traced)
