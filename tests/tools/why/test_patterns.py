"""`why` on passes that use one of torch's matchers to find their nodes."""

import copy

import pytest
import torch
from torch import fx, nn
from torch.fx.passes.infra.pass_base import PassBase, PassResult
from torch.fx.passes.utils.source_matcher_utils import get_source_partitions
from torch.fx.subgraph_rewriter import replace_pattern_with_filters

from tests.capture.watching import exported
from tests.tools.why.asking import ask, deciding_line, values


def gated(x):
    return torch.mul(torch.sigmoid(torch.add(x, 1)), x)


def fused(x):
    return torch.erf(x)


def reads_an_input(match, graph, pattern):
    return match.placeholder_nodes[0].op == "placeholder"


class FuseGate(PassBase):
    def call(self, gm):
        replace_pattern_with_filters(gm, gated, fused, match_filters=[reads_an_input])
        return PassResult(gm, True)


class FuseGateThenTidy(FuseGate):
    def call(self, gm):
        result = super().call(gm)
        for node in gm.graph.nodes:
            if "annotation" not in node.meta:
                continue
            node.meta["annotation"] = None
        return result


def test_bookkeeping_after_the_patterns_is_not_cited_as_the_reason():
    module = fx.symbolic_trace(lambda x: torch.mul(torch.tanh(torch.add(x, 1)), x))
    answer = ask(lambda: FuseGateThenTidy()(copy.deepcopy(module)), "mul", "FuseGateThenTidy")
    assert answer.verdict == "mismatch" and "tanh where the pattern has sigmoid" in answer.reason


def leaking(x):
    gate = torch.sigmoid(torch.add(x, 1))
    return torch.mul(gate, x), gate


@pytest.mark.parametrize(
    ("model", "node", "reason"),
    [
        (
            lambda x: torch.mul(torch.tanh(torch.add(x, 1)), x),
            "mul",
            "tanh is tanh where the pattern has sigmoid",
        ),
        (
            lambda x: torch.mul(torch.sigmoid(torch.add(x, 2)), x),
            "sigmoid",
            "add has 2 where the pattern has 1",
        ),
        (
            lambda x: torch.div(torch.sigmoid(torch.add(x, 1)), x),
            "add",
            "sigmoid is used by div (div) where the pattern has mul",
        ),
        (
            lambda x, y: torch.mul(torch.sigmoid(torch.add(x, 1)), y),
            "mul",
            "the pattern uses x a second time where the graph has y",
        ),
        (
            lambda x: torch.mul(torch.add(x, 1).sigmoid(), x),
            "mul",
            "sigmoid is a call_method of sigmoid where the pattern has a call_function of sigmoid",
        ),
        (leaking, "add", "sigmoid is also used by output, outside the match"),
        (lambda x: torch.cos(gated(x)), "cos", "it contains no cos"),
    ],
)
def test_the_nearest_miss_names_the_first_node_that_differs(model, node, reason):
    answer = ask(lambda: FuseGate()(fx.symbolic_trace(model)), node, "FuseGate")
    assert answer.verdict == "mismatch" and reason in answer.reason
    assert answer.at.startswith("test_patterns.py:")
    assert answer.details[0] == "pattern: add → sigmoid → mul"


def test_a_match_that_a_filter_refuses():
    answer = ask(lambda: FuseGate()(fx.symbolic_trace(lambda x: gated(-x))), "sigmoid", "FuseGate")
    assert answer.conditions[-1].function == "reads_an_input"
    assert values(answer)["match.placeholder_nodes[0]"] == "neg"


class MarkWideLinears(PassBase):
    def call(self, gm):
        for partitions in get_source_partitions(gm.graph, [nn.Linear]).values():
            for partition in partitions:
                width = partition.output_nodes[0].meta["val"].shape[-1]
                if width < 16:
                    continue
                partition.output_nodes[0].meta["wide"] = True
        return PassResult(gm, True)


def test_source_partitions():
    module = exported(lambda fc, act, x: act(fc(x)), fc=nn.Linear(4, 3), act=nn.ReLU()).graph_module

    def why(node):
        return ask(lambda: MarkWideLinears()(copy.deepcopy(module)), node, "MarkWideLinears")

    narrow = why("linear")
    assert (deciding_line(narrow), values(narrow)["width"]) == ("if width < 16:", "3")
    assert "was asked for Linear, and this node comes from 'relu' in ReLU" in why("relu").reason
