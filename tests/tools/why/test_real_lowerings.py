"""ExecuTorch's own passes and partitioners."""

import copy

import pytest
import torch
from executorch.backends.xnnpack._passes.fuse_batch_norm import FuseBatchNormPass
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import (
    XNNPACKQuantizer,
    get_symmetric_quantization_config,
)
from executorch.exir.backend.backend_api import to_backend
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import prepare_pt2e

from passviz.tools.why.live.explainer import PassExplainer
from passviz.tools.why.result import Question
from tests.capture.watching import edge, exported
from tests.tools.why.asking import ask, deciding_line, values


def awkward(conv, norm, x):
    y = conv(x)
    return torch.cat([norm(y) + y] * 2, 1).erf(), y.to(torch.int32) + y.to(torch.int32)


@pytest.fixture(scope="module")
def program():
    return edge(awkward, (1, 2, 4, 4), conv=nn.Conv2d(2, 3, 1), norm=nn.BatchNorm2d(3))


def test_a_batch_norm_is_turned_down_in_its_convolutions_turn(program):
    def fuse():
        own = copy.deepcopy(program)
        FuseBatchNormPass(own)(own.graph_module)

    answer = ask(fuse, "aten__native_batch_norm_legit_no_training_default", "FuseBatchNormPass")
    assert answer.reason.startswith(
        "While visiting aten_convolution_default, `len(input_node.users)"
    )


def test_a_pass_gives_the_same_graph_while_it_is_traced():
    original = edge(
        lambda c, n, x: n(c(x)), (1, 2, 4, 4), c=nn.Conv2d(2, 3, 1), n=nn.BatchNorm2d(3)
    )
    plain, traced = copy.deepcopy(original), copy.deepcopy(original)
    expected = FuseBatchNormPass(plain)(plain.graph_module).graph_module.code
    subject, code = FuseBatchNormPass(traced), FuseBatchNormPass.call.__code__
    explainer = PassExplainer(Question(1, ""), lambda node: 1, subject)
    try:
        assert FuseBatchNormPass.call.__code__ is not code
        assert subject(traced.graph_module).graph_module.code == expected
    finally:
        explainer.stop()
    assert FuseBatchNormPass.call.__code__ is code
    assert "batch_norm" not in expected


def why_not_delegated(program, node, partitioner):
    """Ask why, and drop the tags before lowering, since the backend's passes take seconds."""

    def partition():
        judge = partitioner()
        tag = judge.partition

        def tag_and_stop(own):
            judge.tagged = tag(own)
            judge.tagged.partition_tags.clear()
            for each in own.graph.nodes:
                each.meta.pop("delegation_tag", None)
            return judge.tagged

        judge.partition = tag_and_stop
        to_backend(copy.deepcopy(program), judge)

    return ask(partition, node)


def test_xnnpack_names_the_config_its_condition_and_its_log_message(program):
    tagged = XnnpackPartitioner()(copy.deepcopy(program)).tagged_exported_program
    [cat] = (node for node in tagged.graph.nodes if node.name == "aten_cat_default")
    if "delegation_tag" in cat.meta:  # decided without passviz, whose verdict is under test
        pytest.skip("this release takes a tensor that is concatenated with itself")
    answer = why_not_delegated(program, "aten_cat_default", XnnpackPartitioner)
    assert answer.verdict == "declined"
    assert answer.reason.startswith("CatConfig rejected it: `num_tensors >= 2` is false")
    assert "got 1 tensors" in answer.reason
    assert values(answer)["node.all_input_nodes"] == "[aten_add_tensor]"


def test_xnnpack_has_no_config_for_an_op(program):
    answer = why_not_delegated(program, "aten_erf_default", XnnpackPartitioner)
    assert answer.reason == "XnnpackPartitioner has no config for this op, aten.erf.default."


def test_a_vague_log_is_followed_to_the_test_behind_it(program):
    answer = why_not_delegated(program, "aten_add_tensor_1", XnnpackPartitioner)
    assert "AddConfig" in answer.reason and "invalid dtype" in answer.reason
    assert deciding_line(answer) == "if arg_val.dtype not in valid_dtypes:"
    assert values(answer)["arg_val.dtype"] == "torch.int32"


def test_arms_reporter():
    tosa = pytest.importorskip("executorch.backends.arm.tosa.partitioner")
    program = edge(lambda x: x.sort().values.relu())

    def partitioner():
        return tosa.TOSAPartitioner(tosa.TosaCompileSpec("TOSA-1.0+FP"))

    answer = why_not_delegated(program, "aten_sort_default", partitioner)
    assert (answer.verdict, answer.by) == ("declined", "TOSAPartitioner")
    # No check is for sort, so none of them may be cited in place of the partitioner's own words.
    assert answer.reason.startswith('TOSAPartitioner rejected it: "Not included in')
    assert not answer.conditions


def test_vulkan_names_the_check_behind_its_verdict():
    vulkan = pytest.importorskip("executorch.backends.vulkan.partitioner.vulkan_partitioner")
    program = edge(lambda x: x.relu().softmax(-1), (1, 1, 1, 2, 2, 2))
    answer = why_not_delegated(program, "aten__softmax_default", vulkan.VulkanPartitioner)
    assert answer.reason.startswith("VulkanSupportedOperators rejected it")
    assert values(answer)["node.meta['val'].shape"] == "[1, 1, 1, 2, 2, 2]"


def annotating(function, *shapes, **members):
    program = exported(function, *shapes, **members)
    quantizer = XNNPACKQuantizer().set_global(get_symmetric_quantization_config())
    return lambda: prepare_pt2e(program.module(), quantizer)


def test_a_quantizer_that_exports_its_patterns_has_no_rule_for_an_op():
    work = annotating(lambda x, y: x @ y, (2, 3, 4), (2, 4, 3))
    answer = ask(work, "op:matmul", "XNNPACKQuantizer.annotate")
    assert answer.reason.startswith("The pass has no rule for aten.matmul.default")


def test_a_quantizer_does_not_look_inside_a_branch():
    def choose(linear, x):
        return torch.cond(x.sum() > 0, linear, lambda x: x.sigmoid(), (x,))

    answer = ask(
        annotating(choose, linear=nn.Linear(4, 4)), "op:linear", "XNNPACKQuantizer.annotate"
    )
    assert answer.verdict == "in-branch" and "true_graph_0" in answer.reason
