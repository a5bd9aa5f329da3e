"""Each sample shows what its summary promises. The faulty ones are in the tests of `check`."""

import pytest

from passviz import samples
from passviz.analysis.diff import diff
from passviz.analysis.select import find_step
from passviz.errors import InputError


def effect(trace, name):
    return diff(trace, find_step(trace, name))


def inner(trace, name, kind):
    return [step for step in trace.descendants(find_step(trace, name)) if step.kind == kind]


def shapes(change):
    return change.before.val.shape, change.after.val.shape


def test_the_tour_opens_with_iterations_an_inserted_node_and_a_shape_change(sample_trace):
    trace = sample_trace(samples.DEFAULT)
    first = [step.name for step in trace.steps if step.kind == "pass"][:3]
    assert first == ["MergePermutes", "MakeBroadcastExplicit", "GiveScalarsOneDim"]
    assert len(inner(trace, "MergePermutes", "iteration")) == 4
    [repeat] = effect(trace, "MakeBroadcastExplicit").added
    assert (repeat.target, repeat.val.shape) == ("aten.repeat.default", (1, 4, 6, 8))
    assert [shapes(each) for each in effect(trace, "GiveScalarsOneDim").changed] == [((), (1,))]
    assert trace.outcome.status == "done"


def test_fixpoint_merges_one_reshape_a_turn(sample_trace):
    trace = sample_trace("fixpoint")
    turns = inner(trace, "MergeReshapes", "iteration")
    assert [len(diff(trace, turn).removed) for turn in turns] == [1, 1, 1, 1, 0]


def test_broadcast_inserts_one_repeat(sample_trace):
    [repeat] = effect(sample_trace("broadcast"), "BroadcastArgsPass").added
    assert (repeat.target, repeat.val.shape) == ("aten.repeat.default", (1, 4, 6, 8))


def test_scalar_changes_a_shape_and_no_edge(sample_trace):
    done = effect(sample_trace("scalar"), "UnsqueezeScalarPlaceholdersPass")
    assert not done.added and not done.removed
    assert ((), (1,)) in [shapes(each) for each in done.changed]


def test_convnet_loses_its_batch_norms(sample_trace):
    removed = effect(sample_trace("convnet"), "FuseBatchNormPass").removed
    assert sum("batch_norm" in node.target for node in removed) == 2


def test_upsample_turns_each_match_into_one_node(sample_trace):
    added = effect(sample_trace("upsample"), "ConvertToUpsampleBilinear2d").added
    assert [node.val.shape for node in added] == [(1, 3, 8, 12), (1, 3, 16, 24)]
    assert {node.target for node in added} == {"aten.upsample_bilinear2d.vec"}


def test_upsample_dynamic_is_refused_by_the_pass(sample_trace):
    step = find_step(sample_trace("upsample-dynamic"), "ConvertToUpsampleBilinear2d")
    assert "does not support dynamic shape" in step.error.message


def test_subgraphs_rewrites_the_main_graph_and_both_branches(sample_trace):
    trace = sample_trace("subgraphs")
    assert len({step.graph for step in inner(trace, "SquareByMultiplying", "rewrite")}) == 3


def test_missed_fusion_fuses_one_relu_of_two(sample_trace):
    trace = sample_trace("missed-fusion")
    step = find_step(trace, "FuseActivationPass")
    graphs = trace.before(step), trace.after(step)
    assert [sum("relu" in n.target for n in graph.nodes.values()) for graph in graphs] == [2, 1]


def test_a_mistyped_sample_gets_the_nearest_name():
    with pytest.raises(InputError, match="Did you mean fixpoint"):
        samples.recipe("fixpont")
