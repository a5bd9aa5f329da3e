"""A model that is rightly rejected is no pass's fault. These read upstream's messages."""

import pytest
import torch
from torch import nn

from tests import models
from tests.tools.check import cases, custom_ops, healthy
from tests.tools.check.test_checks import mine
from tests.tools.check.test_upstream_faults import needs

IMPORTS = {"imports": (custom_ops.__name__,), "directory": custom_ops.__file__.split("/tests/")[0]}


def no_out_variant():
    return cases.on(torch.randn(3), lambda self, x: torch.ops.checked.same(x).relu())


def broadcast_example():
    return cases.on(torch.randn(1, 3).expand(4, 3), lambda self, x: x.relu())


def in_training():
    return torch.export.export(nn.BatchNorm1d(3).train(), (torch.randn(4, 3),))


def unbounded():
    return cases.on(torch.tensor(3), lambda self, x: torch.ones(x.item()) * 2)


def outside_core_aten():
    return cases.on(torch.randn(3, 3), lambda self, x: torch.linalg.matrix_exp(x))


def loop():
    def forward(self, x):
        return torch.while_loop(lambda y: y.sum() < 9, lambda y: (y + 1,), (x,))[0]

    return cases.on(torch.zeros(2), forward)


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        (healthy.cache_with_grad, "torch.no_grad()"),
        (no_out_variant, "Register an overload `.out`"),
        (broadcast_example, ".contiguous()"),
        (in_training, "model.eval()"),
        (unbounded, "torch._check"),
        (outside_core_aten, "not in Core ATen"),
        (loop, "Unroll the loop"),
    ],
)
def test_it_says_what_to_change_in_the_model(check, model, advice):
    result = check(model, "portable", None, **IMPORTS)
    needs(result.trace.outcome.status == "failed")
    assert result.blamed == {None}, result.errors
    assert advice in result.only("crash").message


def test_a_pass_that_brings_the_refused_op_is_guilty(check):
    result = check(cases.cosine, "portable", None, passes=mine("calls_a_custom_op"), **IMPORTS)
    assert result.blamed == {"calls_a_custom_op"}


def test_a_fake_kernel_is_held_against_the_real_one(check):
    def signs():
        return cases.on(torch.randn(3), lambda self, x: torch.ops.checked.signs(x) + 1)

    (error,) = check(signs, numerics=None, **IMPORTS).errors
    assert (error.kind, error.culprit) == ("fake-kernel", None)
    assert "claims float32[3], but its real kernel gives int32[3]" in error.message


BREAKS_A_REQUIRED_PASS = """
from executorch.exir.passes.normalize_view_copy_base_pass import NormalizeViewCopyBasePass

def call(self, graph_module):
    for node in graph_module.graph.nodes:
        if "view_copy" in str(node.target):
            raise ValueError(f"cannot handle {node.name}")

NormalizeViewCopyBasePass.call = call
"""


def test_a_required_pass_that_crashes_on_a_valid_graph_is_guilty(check, tmp_path):
    (tmp_path / "breaks.py").write_text(BREAKS_A_REQUIRED_PASS)
    (error,) = check(models.transformer, "portable", imports=(str(tmp_path / "breaks.py"),)).errors
    assert error.culprit == "NormalizeViewCopyBasePass"
    assert "Switching off ReplaceViewOpsWithViewCopyOpsPass" in error.message
    assert "avoids it" not in error.message
