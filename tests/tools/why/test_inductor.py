"""Inductor's own matcher, on patterns as users register them and on its own."""

from types import SimpleNamespace

import pytest
import torch
from torch._inductor import pattern_matcher as pm

from passviz.errors import InputError
from passviz.tools.why.drawing import drawing_lines
from tests.tools.why.asking import ask, deciding_line, values

aten = torch.ops.aten


def compiling(function, *shapes, patterns=None, grad=False):
    """Every op falls back to eager, so the same passes run and no C++ is built."""
    config = {"fallback_by_default": True}
    if patterns:
        config["post_grad_custom_post_pass"] = patterns.apply

    def work():
        torch._dynamo.reset()
        inputs = [torch.ones(shape, requires_grad=grad) for shape in shapes or [(4, 6)] * 2]
        with torch._inductor.config.patch(config):
            torch.compile(function)(*inputs)

    return work


def gated(x, gate):
    return (x.sin() * gate).exp() + 1


def is_wide(value):
    return value.shape[-1] % 8 == 0


def wide_enough(match):
    value = match.kwargs["x"].meta["val"]
    if not is_wide(value):
        return False
    return value.dim() == 2


@pytest.fixture(scope="module")
def patterns():
    matcher = pm.PatternMatcherPass("my_fusions")
    examples = [torch.empty(2, 2), torch.empty(2, 2)]
    pm.register_replacement(
        gated, lambda x, gate: x + gate, examples, pm.fwd_only, matcher, wide_enough
    )

    squared = pm.CallFunction(aten.mul.Tensor, pm.KeywordArg("x"), pm.KeywordArg("x"))

    @pm.register_graph_pattern(pm.CallFunction(aten.sqrt.default, squared), pass_dict=matcher)
    def root_of_square(match, x):
        for size in x.meta["val"].shape:
            if size < 5:
                return
        match.replace_by_example(torch.abs, [x])

    return matcher


def why(patterns, function, node, by="gated", shapes=()):
    return ask(compiling(function, *shapes, patterns=patterns), node, by)


def test_the_condition_in_extra_check_that_said_no(patterns):
    answer = why(patterns, gated, "op:sin")
    assert (answer.verdict, answer.by) == ("declined", "my_fusions")
    assert deciding_line(answer) == "return value.shape[-1] % 8 == 0"
    assert values(answer)["value.shape[-1]"] == "6"


def test_an_extra_op_is_drawn(patterns):
    answer = why(patterns, lambda x, y: (x.sin() * y).tanh().exp() + 1, "op:sin", by=None)
    [nearest, *_] = answer.patterns
    assert (nearest.name, nearest.agreeing, nearest.size) == ("gated", 4, 4)
    assert "tanh is aten.tanh.default where the pattern has aten.mul.Tensor" in answer.reason
    [row] = [text.plain for text in drawing_lines(answer.drawing) if "≠" in text.plain]
    assert row.replace("│", "").split() == ["mul(sin,", "gate)", "≠", "tanh", "=", "tanh(mul)"]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x, y: (y * x.sin()).exp() + 1, "operands of mul are in the other order"),
        (lambda x, y: (x.sin() * y).cos(), "mul is used by cos (aten.cos.default), where"),
        (lambda x, y: (x.sin() * y).exp() + 2, "add has other=2 where the pattern has 1"),
        (lambda x, y: ((s := x.sin()) * y).exp() + 1 - s, "sin is used by mul, sub, where"),
    ],
    ids=["swapped", "goes-on", "literal", "shared"],
)
def test_the_first_difference(patterns, function, expected):
    answer = why(patterns, function, "op:sin")
    assert answer.verdict == "mismatch" and expected in answer.reason
    assert [op.state for op in answer.drawing].count("differs") == 1


def test_a_handler_that_declines(patterns):
    answer = why(patterns, lambda x, y: (x * x).sqrt(), "op:sqrt", "root_of_square")
    assert deciding_line(answer) == "if size < 5:" and values(answer) == {"size": "4"}


def test_one_input_with_two_values_asked_through_the_pass(patterns):
    answer = why(patterns, lambda x, y: (x * y).sqrt(), "op:sqrt", "my_fusions")
    assert answer.patterns[0].name == "root_of_square"
    assert "uses its input `x` twice" in answer.reason


def test_a_pattern_that_applied_or_is_off_needs_no_second_run(patterns):
    work = compiling(gated, (2, 8), (2, 8), patterns=patterns)
    answer = ask(work, "op:sin")
    assert (answer.verdict, answer.pattern) == ("changed", "gated")
    assert ask(work, "op:sin", "gated", {"gated": False}).verdict == "switched-off"


def test_a_pattern_that_lacks_the_op_and_a_misspelt_one(patterns):
    assert (
        why(patterns, lambda x, y: x.erf(), "op:erf").reason
        == "gated contains no aten.erf.default."
    )
    with pytest.raises(InputError, match="Did you mean gated"):
        why(patterns, gated, "op:sin", "gatd")
    assert all(isinstance(e.pattern, pm.PatternExpr) for g in patterns.patterns.values() for e in g)


def test_attention_with_an_op_too_many_is_nearest_to_an_attention_pattern():
    def attend(q, k, v):
        return (q @ k.transpose(-2, -1) / 3.0).tanh().softmax(-1) @ v

    answer = ask(compiling(attend, *[(2, 2, 4, 8)] * 3, grad=True), "op:softmax")
    assert answer.patterns[0].name.startswith("_sfdp_pattern")
    assert "tanh is aten.tanh.default where the pattern has" in answer.reason


def test_a_small_pattern_that_applied_does_not_hide_a_large_one_that_nearly_did():
    def attend(q, k, v):
        weights = (q @ k.transpose(-2, -1) / 3.0).softmax(-1)
        return weights @ v, weights

    answer = ask(compiling(attend, *[(2, 2, 4, 8)] * 3), "op:softmax")
    assert answer.patterns[0].name == "_sfdp_pattern_1"
    assert answer.drawing[0].other_users == ("output",)


def test_a_long_condition_is_shown_down_to_the_line_that_decided():
    def attend(q, k, v, mask):
        return (q @ k.transpose(-2, -1) / 3.0 + mask).softmax(-1) @ v

    answer = ask(compiling(attend, *[(2, 2, 4, 8)] * 3, ()), "op:softmax", "_sfdp_pattern_5")
    assert deciding_line(answer) == "or attn_mask.dim() == 0"


def test_a_pass_that_is_a_plain_loop():
    answer = ask(
        compiling(lambda x, y: torch.cat([x, y]).sigmoid()), "op:cat", "sink_cat_after_pointwise"
    )
    assert values(answer)["node.target"] == "'sigmoid'"


def test_a_match_across_a_mutation(patterns):
    def mutate_then_match(graph):
        [sine] = graph.find_nodes(op="call_function", target=aten.sin.default)
        with graph.inserting_after(sine):
            graph.call_function(aten.relu_.default, sine.args).meta.update(val=sine.meta["val"])
        pm.compute_mutation_region_ids(graph)
        patterns.apply(graph)

    work = compiling(gated, patterns=SimpleNamespace(apply=mutate_then_match))
    assert "(aten.relu_.default) mutates a tensor" in ask(work, "op:sin", "gated").reason
