"""Tests for large-match folds, values that a pass sets later, and metadata-only steps."""

from msgspec.structs import replace

from passviz.analysis.diff import later_values, meta_only
from passviz.analysis.match_folds import match_folds
from passviz.render.labels import value_text
from tests.builder import TraceBuilder, call, output, placeholder, tensor
from tests.stories import lowering

UPSAMPLE = "ConvertToUpsampleBilinear2d"


def test_each_upsample_match_folds_beside_its_replacement(sample_trace):
    trace = sample_trace("upsample")
    whole = trace.step(UPSAMPLE)
    first, second = match_folds(trace, whole)
    before, after = trace.before(whole), trace.after(whole)
    assert [before.nodes[i].name for i in first.inputs if not before.nodes[i].is_weight] == [
        "image"
    ]
    assert set(first.users) < set(second.members)
    assert [before.nodes[i].op for i in second.users] == ["output"]
    for fold in (first, second):
        assert fold.title == f"{len(fold.members)} matched"
        assert dict(fold.ops)["index"] == 4
        assert fold.label(30).endswith("…") and len(fold.label(60)) <= 60
        assert ["upsample_bilinear2d" in after.nodes[i].target for i in fold.replaced_by] == [True]
    assert match_folds(trace, trace.children(whole)[0]) == [first]


def test_a_small_match_stays_open_and_a_partition_folds():
    trace = lowering().finish()
    assert match_folds(trace, trace.step("Fuse")) == []
    trace = lowering(off=["Fuse"]).finish()
    (fold,) = match_folds(trace, trace.step("cut"))
    assert fold.label() == "2 delegated: 1 conv, 1 relu"
    assert (fold.inputs, fold.users, fold.replaced_by) == ((1,), (4,), (13,))
    assert fold.partition.name == "partition 0"


def test_a_new_node_gets_the_shape_of_the_retrace(sample_trace):
    trace = sample_trace("upsample")
    first, second, retrace = trace.children(trace.step(UPSAMPLE))
    assert list(map(value_text, later_values(trace, first).values())) == ["f32[1,3,8,12]"]
    assert later_values(trace, second, before=True) == later_values(trace, first)
    assert len(later_values(trace, second)) == 2
    assert later_values(trace, retrace) == {}


def test_no_shape_is_borrowed_from_another_op_or_another_pass():
    x = placeholder(1, "x")

    def graph(op, val=None):
        return [x, replace(call(2, op, 1), val=val), output(3, 2)]

    built = TraceBuilder([x, output(3, 1)])
    with built.inside("pass", "Edits"):
        built.step("rewrite", "makes", graph("sum"))
        built.step("rewrite", "edits", graph("relu"))
        built.step("between", "retrace", graph("relu", tensor(4)))
    with built.inside("pass", "Forgets"):
        built.step("rewrite", "clears", graph("relu"))
    built.step("pass", "Repairs", graph("relu", tensor(4)))
    trace = built.finish()
    found = [later_values(trace, trace.step(name)) for name in ("makes", "edits", "clears")]
    assert found == [{}, {2: tensor(4)}, {}]


def test_only_tags_and_specs_are_meta_only():
    x, relu = placeholder(1, "x"), call(2, "relu", 1)
    tagged = replace(relu, meta=(("tag", "1"),))
    built = TraceBuilder([x, relu, output(3, 2)])
    with built.inside("stage", "tags"):
        built.step("pass", "Idle")
        built.step("pass", "Tag", [x, tagged, output(3, 2)])
    with built.inside("stage", "cancels out"):
        built.step("pass", "Reshape", [x, replace(tagged, val=tensor(8)), output(3, 2)])
        built.step("pass", "Restore", [x, relu, output(3, 2)])
    trace = built.finish()
    assert [step.name for step in trace.steps if meta_only(trace, step)] == ["tags", "Tag"]
