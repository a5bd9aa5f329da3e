"""What `check` says of `torch.compile`: live faults, planted ones, and healthy models."""

import pytest
import torch
from functorch.compile import min_cut_rematerialization_partition, nop
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch._inductor import pattern_matcher as pm

import passviz
from benchmarks.compile_faults import FAULTS
from passviz.tools.check import diagnose, faults, findings, unchecked

aten = torch.ops.aten


def errors(trace):
    return [finding for finding in findings(trace) if finding.severity == "error"]


@pytest.mark.parametrize("name", FAULTS)
def test_a_live_fault_is_named_in_one_run(name):
    fault = FAULTS[name]
    # Only a fault in generated code needs any to be built.
    kernels = torch._inductor.config.patch(fallback_by_default=fault.culprit is not None)
    with kernels, passviz.record(numerics=True) as recording:
        is_mended = fault.agrees()
    if is_mended:
        assert fault.agrees(), "Recording has changed the program."
        pytest.skip("This release of torch has no such fault.")
    (found,) = errors(recording.trace)
    assert (found.culprit, found.pattern) == (fault.culprit, fault.pattern)
    assert ("after the fx passes" in found.message) == (fault.culprit is None)


def pattern_pass(**handlers):
    """Each handler takes the node of the op that its name begins with."""
    matcher = pm.PatternMatcherPass("mine")
    for name, edit in handlers.items():

        def handler(match, *args, edit=edit):
            edit(match.output_node())

        handler.__qualname__ = name
        op = getattr(aten, name.partition("_")[0]).default
        pm.register_graph_pattern(pm.CallFunctionVarArgs(op), pass_dict=matcher)(handler)
    return {"post_grad_custom_post_pass": matcher.apply}


def retarget(target):
    return lambda node: setattr(node, "target", target)


def copy_first(node):
    with node.graph.inserting_before(node):
        node.args = (node.graph.call_function(aten.clone.default, node.args),)


def chain(x):
    return x.sin().exp().tanh().cos()


def test_each_wrong_pattern_of_a_pass_is_named_and_no_other(compiled_trace):
    config = pattern_pass(
        sin_harmless=copy_first,
        exp_wrong=retarget(aten.expm1.default),
        tanh_harmless=copy_first,
        cos_wrong=retarget(aten.cosh.default),
    )
    trace, _ = compiled_trace(chain, torch.randn(4), config=config, numerics=True)
    found = errors(trace)
    assert {(each.culprit, each.pattern) for each in found} == {
        ("mine", "exp_wrong"),
        ("mine", "cos_wrong"),
    }
    assert all(trace.step(each.step).pattern == each.pattern for each in found)


def test_a_write_to_an_input_is_a_fault_though_the_output_is_right(compiled_trace):
    config = pattern_pass(sin_in_place=retarget(aten.sin_.default))
    trace, _ = compiled_trace(chain, torch.randn(4), config=config, numerics=True)
    (found,) = errors(trace)
    assert found.pattern == "sin_in_place"
    assert "write to its input x" in found.message


def test_a_fault_in_the_backward_graph_names_the_gradient(compiled_trace):
    config = pattern_pass(cos_wrong=retarget(aten.sin.default))
    x = torch.randn(4, requires_grad=True)
    trace, _ = compiled_trace(lambda x: x.sin(), x, config=config, numerics=True)
    (found,) = errors(trace)
    assert (trace.method_of(found), found.pattern) == ("0/0 backward", "cos_wrong")
    assert "the gradient of x" in found.message


def test_merging_two_draws_is_a_fault(compiled_trace):
    def merge_draws(graph):
        first, second = graph.find_nodes(op="call_function", target=aten.rand.default)
        second.replace_all_uses_with(first)
        graph.erase_node(second)

    config = {"joint_custom_pre_pass": merge_draws}
    trace, _ = compiled_trace(
        lambda x: x + torch.rand(4) - torch.rand(4), torch.ones(4), config=config, numerics=True
    )
    assert [found.culprit for found in errors(trace)] == ["merge_draws"]


@pytest.mark.parametrize("options", [{"check": True}, {"numerics": True}])
def test_a_crash_is_laid_to_the_pattern_after_which_the_graph_no_longer_runs(options):
    def lose_an_operand(node):
        node.target, node.args = aten.mm.default, (node.args[0], node.args[0])

    matcher = pattern_pass(exp_to_mm=lose_an_operand)["post_grad_custom_post_pass"]
    with pytest.raises(Exception, match=r"2D|matrix"), passviz.record(**options) as recording:
        torch.compile(chain, options={"joint_custom_post_pass": matcher})(torch.randn(4))
    crash = diagnose(recording.trace)
    assert not crash.suspects
    assert (faults(recording.trace)[0].culprit, crash.cause.pattern) == ("mine", "exp_to_mm")


def test_a_crash_in_a_lowering_pattern_names_it():
    matcher = pm.PatternMatcherPass("mine")

    @pm.register_lowering_pattern(pm.CallFunction(aten.exp.default, pm.Arg()), pass_dict=matcher)
    def fused_exp(match, x):
        raise NotImplementedError("no kernel")

    with pytest.raises(Exception, match="no kernel"), passviz.record(numerics=True) as recording:
        torch.compile(chain, options={"post_grad_custom_post_pass": matcher.apply})(torch.ones(4))
    (found,) = errors(recording.trace)
    assert (found.kind, found.pattern) == ("crash", "fused_exp")
    assert not [gap for gap in unchecked(recording.trace) if gap.startswith("values")]


def test_a_fault_that_a_later_pass_mends_is_only_a_note(compiled_trace):
    def to_cosine(graph):
        graph.find_nodes(op="call_function", target=aten.sin.default)[0].target = aten.cos.default

    def to_sine(graph):
        graph.find_nodes(op="call_function", target=aten.cos.default)[0].target = aten.sin.default

    config = {"joint_custom_post_pass": to_cosine, "post_grad_custom_post_pass": to_sine}
    trace, _ = compiled_trace(lambda x: x.sin(), torch.ones(3), config=config, numerics=True)
    (found,) = [each for each in findings(trace) if each.kind == "numerics"]
    assert (found.severity, found.culprit) == ("note", "to_cosine")


def test_rounding_that_later_ops_amplify_is_no_error(compiled_trace):
    def reassociate(graph):
        inner, outer = graph.find_nodes(op="call_function", target=aten.add.Tensor)
        (a, b), c = inner.args, outer.args[1]
        inner.args, outer.args = (b, c), (a, inner)

    def residue(a, b, c):
        return (a + b + c - a - b - c) * 1e6

    config, inputs = {"post_grad_custom_post_pass": reassociate}, torch.randn(3, 64)
    trace, result = compiled_trace(residue, *inputs, config=config, numerics=True)
    assert not torch.allclose(result, residue(*inputs), atol=1e-2)
    assert [found.severity for found in findings(trace)] == ["note"]


def branching(x, w):
    y = (x @ w).relu()
    if y.sum() > 0:
        y = torch.cond(y.mean() > 1, lambda y: y.t().t().sin(), torch.cos, [y])
    return y * 1


def updating(cache, rows):
    cache[1:3] = rows
    return cache.mul_(2), cache[0]


def overlapping(a, b):
    return a.add_(1) + b


def turning(x):
    return x.t_().sin()


def layer():
    return nn.Sequential(nn.Linear(8, 4), nn.Dropout(0.2), nn.ReLU(), nn.Linear(4, 2))


HEALTHY = {
    "graph breaks": lambda: (branching, torch.ones(2, 2), torch.rand(2, 2, requires_grad=True)),
    "mutation": lambda: (updating, torch.randn(4, 2), torch.randn(2, 2)),
    "overlap": lambda: (overlapping, *torch.randn(4).unfold(0, 2, 1)[:2]),
    "new layout": lambda: (turning, torch.randn(2, 2)),
    "dropout": lambda: (layer(), torch.randn(2, 3, 8)),
    "autocast": lambda: (torch.autocast("cpu")(layer().eval()), torch.randn(2, 3, 8)),
    "dynamic": lambda: (lambda x: x.flatten().cumsum(0) / x.shape[0], torch.randn(3, 4)),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_model_is_clean_and_checking_it_changes_nothing(compiled_trace, name):
    runs = []
    for numerics in (True, False):
        torch.manual_seed(0)
        function, *inputs = HEALTHY[name]()
        options = {"numerics": numerics, "dynamic": name == "dynamic"}
        trace, result = compiled_trace(function, *inputs, **options)
        runs.append((trace, (result, inputs, torch.get_rng_state())))
    (trace, checked), (_, plain) = runs
    # These compiles fall back to eager kernels, whose random numbers cannot be reproduced.
    passviz.assert_clean(trace, allow_unchecked=name == "dropout")
    assert trace.ran("code")
    assert all("random numbers" in gap for gap in unchecked(trace)), unchecked(trace)
    torch.testing.assert_close(checked, plain, rtol=0, atol=0)


def test_generated_dropout_is_held_against_the_very_same_draws(compiled_trace):
    x = torch.ones(40)
    trace, _ = compiled_trace(nn.Dropout(0.5), x, kernels=True, numerics=True)
    assert [each.state for each in trace.coverage if each.check == "code"] == ["ran"]
    assert not findings(trace) and not unchecked(trace)


def test_a_gradient_is_compared_across_the_partitioner(compiled_trace):
    def recompute_wrongly(*args, **kwargs):
        forward, backward = min_cut_rematerialization_partition(*args, **kwargs)
        (cosine,) = backward.graph.find_nodes(op="call_function", target=aten.cos.default)
        cosine.target = aten.cosh.default
        backward.recompile()
        return forward, backward

    class Wave(nn.Sequential):
        def forward(self, x):
            return self[0](x).sin()

    backend = aot_autograd(fw_compiler=nop, partition_fn=recompute_wrongly)
    with passviz.record(numerics=True) as recording:
        torch.compile(Wave(nn.Linear(3, 2)), backend=backend)(torch.randn(4, 3)).sum().backward()
    (found,) = errors(recording.trace)
    assert found.culprit == "recompute_wrongly"
    assert "the gradient of 0.weight" in found.message


def test_a_pre_grad_pass_that_changes_only_a_gradient(compiled_trace):
    def drop_detach(graph):
        (node,) = graph.find_nodes(op="call_method", target="detach")
        node.replace_all_uses_with(node.args[0])
        graph.erase_node(node)

    config, x = {"pre_grad_custom_pass": drop_detach}, torch.randn(4, requires_grad=True)
    trace, _ = compiled_trace(lambda x: x * x.detach(), x, config=config, numerics=True)
    (found,) = errors(trace)
    assert found.culprit == "drop_detach" and "the gradient of x" in found.message


def test_a_wrong_decomposition_is_named_with_the_models_line():
    def model(x):
        y = x.exp().tanh()
        return y.neg() + 1

    backend = aot_autograd(fw_compiler=nop, decompositions={aten.tanh.default: torch.sigmoid})
    with passviz.record(numerics=True) as recording:
        torch.compile(model, backend=backend)(torch.randn(4))
    (found,) = errors(recording.trace)
    assert found.message.startswith("The decomposition of tanh changes output 0")
    assert found.message.endswith("y = x.exp().tanh()")


def test_stale_meta_in_a_graph_of_inductors_is_found(compiled_trace):
    def claims_doubles(graph):
        (node,) = graph.find_nodes(op="call_function", target=aten.exp.default)
        node.meta["val"] = node.meta["val"].double()

    config = {"joint_custom_post_pass": claims_doubles}
    trace, _ = compiled_trace(chain, torch.randn(4), config=config, check=True)
    assert [(each.kind, each.culprit) for each in findings(trace)] == [
        ("stale-meta", "claims_doubles")
    ]
