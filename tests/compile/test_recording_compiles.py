"""What a trace holds of `torch.compile`, and what switches do to it."""

import subprocess
import sys
import uuid
from importlib import import_module
from operator import attrgetter

import pytest
import torch
from torch._inductor import pattern_matcher as pm

import passviz
from passviz.analysis.lineage import blame
from passviz.capture.hooks.inductor import pass_calls, passes
from passviz.trace import load

aten = torch.ops.aten


def attention(q, k, v):
    return (q @ k.transpose(-2, -1) / 3.0).softmax(-1) @ v


def heads(grad=False):
    return [torch.randn(1, 2, 4, 8, requires_grad=grad) for _ in range(3)]


def rewrites(trace, pattern):
    return [step for step in trace.steps if step.kind == "rewrite" and step.pattern == pattern]


def targets(graph):
    return [node.call.target for node in graph]


@pytest.fixture(scope="module")
def training(compiled_trace):
    return compiled_trace(lambda *qkv: attention(*qkv).tanh(), *heads(grad=True))[0]


def test_a_training_step_has_four_graphs_and_no_helper_graph(training):
    graphs = [(info.name, info.role, info.source) for info in training.graphs.values()]
    assert graphs == [
        ("0/0 pre-grad", "pre-grad", None),
        ("0/0 joint", "joint", 1),
        ("0/0 forward", "forward", 2),
        ("0/0 backward", "backward", 2),
    ]
    assert [step.name for step in training.children(None)] == [name for name, _, _ in graphs]
    assert not training.notes


def test_passes_that_go_by_no_observer_are_recorded_and_every_edit_has_a_name(training):
    names = {step.name for step in training.steps if step.kind == "pass"}
    assert names >= {
        "numpy_compat_normalization",
        "sink_cat_after_pointwise",
        "early_patterns",
        "replace_random_passes",
        "fx_graph_cse",
        "view_to_reshape",
        "group_batch_fusion_passes",
        "reinplace_inplaceable_ops",
    }
    assert "post_grad_custom_pre_pass" not in names
    assert {step.name for step in training.steps if step.kind == "between"} <= {"fake_tensor_prop"}


def test_a_pattern_is_a_rewrite_with_its_match_replacement_and_source(training):
    (rewrite,) = rewrites(training, "_sfdp_pattern_1")
    assert training.pass_of(rewrite).name == "pass_pattern_0"
    assert rewrite.at.startswith("fuse_attention.py:")
    assert "def _sfdp_pattern_1(" in training.sources["fuse_attention.py"].text
    before, after = training.before(rewrite), training.after(rewrite)
    assert "aten.bmm.default" in {before.nodes[i].call.target for i in rewrite.match.nodes}
    assert any("scaled_dot_product" in target for target in targets(after))
    assert "aten.bmm.default" not in targets(after)


def test_nodes_are_followed_from_the_backward_graph_to_dynamos(training):
    tanh = next(node for node in training.final(1) if node.call.target == "tanh")
    assert tanh.val.shape == (1, 2, 4, 8)
    for graph, target in ((3, "aten.tanh.default"), (4, "aten.sub.Tensor")):
        node = next(node for node in training.final(graph) if node.call.target == target)
        assert tanh.id in {original.id for original in blame(training, node).originals}


def test_each_frame_and_each_recompile_has_its_own_graphs():
    def broken(x):
        y = x.sin()
        torch._dynamo.graph_break()
        return y.cos()

    with passviz.record() as recording:
        for dtype in (torch.float32, torch.float64):
            torch.compile(broken, options={"fallback_by_default": True})(torch.ones(2, dtype=dtype))
    joints = [info.name for info in recording.trace.graphs.values() if info.role == "joint"]
    assert joints == ["0/0 joint", "1/0 joint", "0/1 joint", "1/1 joint"]


def test_the_passes_of_a_branch_run_on_that_branch(compiled_trace):
    def choose(x):
        return torch.cond(x.sum() > 0, lambda x: x.t().t().sin(), torch.cos, [x])

    trace, _ = compiled_trace(choose, torch.ones(2, 2))
    (rewrite,) = rewrites(trace, "pointless_permute_pair")
    assert trace.graphs[rewrite.graph].kind == "branch"
    assert trace.method_of(rewrite) == "0/0 joint"


def test_a_pattern_that_is_off_shows_where_it_matched_and_a_sibling_may_take_over(compiled_trace):
    inputs = heads()
    trace, result = compiled_trace(attention, *inputs, switches="_sfdp_pattern_1:off")
    skipped = rewrites(trace, "_sfdp_pattern_1")
    assert {(step.status, step.match.applied) for step in skipped} == {("skipped", False)}
    assert [step.status for step in rewrites(trace, "_sfdp_pattern_3")] == ["changed"]
    torch.testing.assert_close(result, attention(*inputs))


def test_all_off_leaves_what_lowering_needs(compiled_trace):
    def noisy(q, k, v):
        return attention(q, k, v) + 0 * torch.rand(8)

    inputs = heads(grad=True)
    trace, result = compiled_trace(noisy, *inputs, switches="ALL:off")
    ran = {step.name for step in trace.steps if step.kind == "pass" and not step.skip_reason}
    assert ran - pass_calls.REQUIRED == {"min_cut_rematerialization_partition"}
    assert "aten.bmm.default" in targets(trace.final(3))
    torch.testing.assert_close(result, attention(*inputs))


def drop_negations(graph):
    for node in graph.find_nodes(op="call_function", target=aten.neg.default):
        node.replace_all_uses_with(node.args[0])
        graph.erase_node(node)


def test_a_custom_pass_goes_by_its_own_name(compiled_trace):
    def negated(x):
        return (-x).exp()

    x, config = torch.ones(2), {"post_grad_custom_post_pass": drop_negations}
    trace, result = compiled_trace(negated, x, config=config)
    (rewrite,) = trace.children(trace.step("drop_negations"))
    assert trace.step("drop_negations").users
    assert rewrite.at.startswith("test_recording_compiles.py:")
    torch.testing.assert_close(result, x.exp())
    _, result = compiled_trace(negated, x, config=config, switches="drop_negations:off")
    torch.testing.assert_close(result, negated(x))


def test_aot_autograds_own_slot_is_a_joint_pass(compiled_trace):
    def tidy(module, inputs):
        drop_negations(module.graph)
        return module

    with torch._functorch.config.patch(joint_custom_pass=tidy):
        trace, _ = compiled_trace(lambda x: (-x).exp(), torch.ones(2, requires_grad=True))
    assert trace.step("tidy").key == "0/0 joint/tidy#1"
    assert trace.step("tidy").status == "changed"


@pytest.mark.parametrize("place", ["extra_check", "handler"])
def test_a_crash_names_the_pattern_and_its_line(compiled_trace, place):
    matcher = pm.PatternMatcherPass("my_patterns")

    def has_a_scale(match):
        return place == "handler" or match.kwargs["scale"]

    sine = pm.CallFunction(aten.sin.default, pm.Arg())

    @pm.register_graph_pattern(sine, extra_check=has_a_scale, pass_dict=matcher)
    def scale_sine(match, x):
        return match.kwargs["scale"]

    config = {"post_grad_custom_post_pass": matcher.apply}
    trace, error = compiled_trace(torch.sin, torch.ones(2), config=config)
    assert isinstance(error, Exception)
    (rewrite,) = rewrites(trace, "scale_sine")
    assert (rewrite.status, rewrite.error.type) == ("failed", "KeyError")
    assert rewrite.error.at.startswith("test_recording_compiles.py:")
    assert trace.pass_of(rewrite).name == "my_patterns"
    _, result = compiled_trace(torch.sin, torch.ones(2), config=config, switches="scale_sine:off")
    torch.testing.assert_close(result, torch.ones(2).sin())


def test_freezing_is_part_of_the_joint_stage(compiled_trace):
    model = torch.nn.Sequential(torch.nn.Conv2d(1, 2, 1), torch.nn.BatchNorm2d(2)).eval()
    config = {"freezing": True, "cpp.weight_prepack": False}
    with torch.no_grad():
        trace, _ = compiled_trace(model, torch.ones(1, 1, 2, 2), config=config)
    for name in ("replace_params_with_constants", "binary_folding_pass", "constant_fold"):
        assert (trace.method_of(trace.step(name)), trace.step(name).status) == (
            "0/0 joint",
            "changed",
        )


SCRIPT = """
import sys, torch
from torch._dynamo.utils import counters

def negate(graph):
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.sin.default):
        node.target = torch.ops.aten.cos.default

class Swap(torch._inductor.custom_graph_pass.CustomGraphPass):
    def __call__(self, graph):
        negate(graph)

    def uuid(self):
        return sys.argv[1]  # new to the cache, which keeps its built kernels

options = {"fallback_by_default": True, "post_grad_custom_post_pass": Swap()}
value = torch.compile(lambda x: x.sin(), options=options)(torch.zeros(1)).item()
print(value, counters["aot_autograd"]["autograd_cache_hit"], "executorch" in sys.modules)
"""


def test_a_warm_cache_is_neither_used_nor_poisoned(tmp_path):
    script, trace = tmp_path / "swap.py", tmp_path / "swap.passviz"
    script.write_text(SCRIPT)
    unique = uuid.uuid4().hex

    def printed(*words):
        command = [sys.executable, *words, str(script), unique]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    run = ["-m", "passviz", "run", "-o", str(trace)]
    assert printed().startswith("1.0 0 False")
    assert printed(*run, "--switch", "Swap:off").startswith("0.0 0 False")
    assert load(trace).step("Swap").status == "skipped"
    assert printed().startswith("1.0 1 False")


@pytest.mark.parametrize("path", [*pass_calls.FUNCTIONS, *passes.REFRESHES])
def test_upstream_still_has(path):
    module, _, name = path.partition(":")
    assert callable(attrgetter(name)(import_module(module)))
