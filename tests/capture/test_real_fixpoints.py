"""ExecuTorch's own fixpoints, unmodified, step turn by turn."""

import pytest
import torch
from executorch.backends.arm import _passes as arm
from executorch.backends.arm.tosa import TosaSpecification
from executorch.backends.arm.tosa.specification import TosaLoweringContext
from executorch.backends.nxp.edge_passes.neutron_edge_pass import NeutronEdgePass
from executorch.backends.transforms.postpone_permute_below_squeeze_view import (
    PostponePermuteOpBelowSqueezeOrUnsqueezeLikeView,
)
from executorch.backends.xnnpack._passes.convert_to_linear import ConvertToLinearPass
from executorch.exir.dialects._ops import ops
from torch.fx.passes.infra.pass_base import PassResult

from tests.capture.watching import assert_same_graph, children, edge, inside, watch


@pytest.fixture(autouse=True)
def tosa():
    with TosaLoweringContext(TosaSpecification.create_from_string("TOSA-1.0+INT+FP")):
        yield


def turns_of(graph_pass, program):
    """For each iteration directly in the pass: how many rewrites it holds, and how it ends."""
    trace, step, result = watch(graph_pass, program.graph_module)
    assert_same_graph(trace.final(step.graph), result.graph_module.graph)
    assert not step.notes
    iterations = children(trace, step, "iteration")
    return [(len(inside(trace, each, "rewrite")), each.loop_end) for each in iterations]


def test_consecutive_clamps():
    program = edge(lambda x: x.clamp(-3, 3).clamp(-2, 2).clamp(-1, 1))
    assert turns_of(arm.FuseConsecutiveClampsPass(), program) == [(2, None), (0, "converged")]


def test_a_fixpoint_nested_in_a_loop_over_chains():
    def shuffled(x):
        return x.permute(0, 2, 1).reshape(2, 4, 3, 1).permute(1, 0, 2, 3).reshape(4, 2, 3)

    turns = turns_of(arm.CanonicalizeViewCopyPermutePass(), edge(shuffled, (2, 3, 4)))
    assert len(turns) >= 2
    assert turns[0][0] >= 1
    assert turns[-1][1] == "converged"


def test_nested_loops_have_their_own_names_and_a_lone_turn_has_not_converged():
    def two_chains(x):
        return x.permute(0, 2, 1).relu().permute(0, 2, 1)

    module = edge(two_chains, (2, 1, 4)).graph_module
    trace, step, _ = watch(arm.CanonicalizeViewCopyPermutePass(), module)
    turns = inside(trace, step, "iteration")
    assert [(each.loop, each.turn, each.turns, each.loop_end) for each in turns] == 2 * [
        ("call", 1, 1, None),
        ("_fuse_sequential_ops", 1, 2, None),
        ("_fuse_sequential_ops", 2, 2, "converged"),
    ]
    chains = [trace.before(each).nodes[each.current_node].name for each in trace.children(step)[:2]]
    assert chains == ["aten_permute_copy_default", "aten_permute_copy_default_1"]


def test_propagation_that_retraces_inside_its_loop():
    program = edge(lambda x: x.relu().tanh().permute(1, 0))
    turns = turns_of(arm.PropagateViewCopyPermuteUpPass(exported_program=program), program)
    assert turns == [(1, None), (0, "converged")]


def test_identical_input_transforms():
    program = edge(lambda x, y: x.permute(1, 0) + y.permute(1, 0), (2, 4), (2, 4))
    turns = turns_of(arm.FuseIdenticalInputTransformsPass(program), program)
    assert turns == [(1, None), (0, "converged")]


def test_moving_data_movement_past_a_rescale():
    program = edge(lambda x: x.to(torch.int8).to(torch.int32).permute(1, 0).reshape(8))
    graph = program.graph
    _, widen = graph.find_nodes(
        op="call_function", target=ops.edge.dim_order_ops._to_dim_order_copy.default
    )
    widen.target, widen.kwargs = ops.backend.tosa.RESCALE.default, {}
    widen.args = (widen.args[0], torch.int32, [1.0], 0, 0)
    turns = turns_of(arm.MoveDataMovementOpsToSmallerDtypePass(), program)
    assert turns == [(1, None), (1, None), (0, "converged")]


def test_conversion_to_linear_one_partition_a_turn():
    program = edge(lambda a, b, x: b(a(x)), a=torch.nn.Linear(4, 4), b=torch.nn.Linear(4, 4))
    assert turns_of(ConvertToLinearPass(), program) == [
        (1, None),
        (1, None),
        (0, "converged"),
    ]


def test_a_worklist():
    program = edge(lambda x: x.sin().cos() * x.sin().cos())
    turns = turns_of(arm.FuseDuplicateUsersPass(), program)
    assert turns == [(1, None), (1, None), (0, "converged")]


def test_postponing_a_permute():
    program = edge(lambda x: x.permute(0, 2, 1).reshape(2, 4, 1, 3), (2, 3, 4))
    turns = turns_of(PostponePermuteOpBelowSqueezeOrUnsqueezeLikeView(), program)
    assert turns == [(1, None), (0, "converged")]


class AlwaysClaimsAChange(NeutronEdgePass):
    def run(self, module):
        return PassResult(module, any(node.op == "output" for node in module.graph.nodes))


def test_a_neutron_pass_that_reaches_its_limit():
    turns = turns_of(AlwaysClaimsAChange(), edge(lambda x: x.relu()))
    assert turns == [(0, None), (0, None), (0, "limit")]


@pytest.mark.parametrize(
    ("kind", "function"),
    [(arm.DecomposeIntPowPass, lambda x: x**5), (arm.DecomposeErfinvPass, torch.erfinv)],
)
def test_building_nodes_in_a_counted_loop_is_one_rewrite(kind, function):
    trace, step, _ = watch(kind(), edge(function).graph_module)
    assert not inside(trace, step, "iteration")
    assert len(inside(trace, step, "rewrite")) == 1
