import pytest

from passviz.analysis import breakpoints
from passviz.analysis.search import first_appearances, parse_query, steps_named
from passviz.errors import InputError
from passviz.trace import Value
from tests.builder import call, placeholder, tensor
from tests.tui.stories import lowering

NODES = [
    placeholder(1, "image", tensor(1, 3, 8, 8, dtype="uint8")),
    call(2, "permute_copy", 1, name="nhwc", val=tensor(1, 8, 8, 3, dtype="int8"), module="Stem.0"),
    call(3, "split", 2, name="halves", val=Value(items=(tensor("s0", 4), tensor()))),
    call(
        4,
        "topk",
        1,
        name="mixed_1x1",
        val=Value(items=(tensor(4, dtype="float16"), tensor("2*s0 + 1", 4, dtype="int64"))),
    ),
]
QUERIES = [
    ("permute", ["nhwc"]),
    ("  OP: Permute ", ["nhwc"]),
    ("op:torch.ops.aten.permute", ["nhwc"]),
    ("aten::split", ["halves"]),
    ("op:placeholder", ["image"]),
    ("name:permute", []),
    ("module:stem", ["nhwc"]),
    ("dtype:int8", ["nhwc"]),
    ("u8", ["image"]),
    ("dtype:torch.float32", ["halves"]),
    ("shape:1x3x8x8", ["image"]),
    ("shape:(1, 3, 8, 8)", ["image"]),
    ("[ 1, *, 8, * ]", ["image", "nhwc"]),
    ("i8[1,8", ["nhwc"]),
    ("[s0,4]", ["halves"]),
    ("f32[]", ["halves"]),
    ("[1,8]", []),
    ("stem i8", ["nhwc"]),
    ("stem u8", []),
    ("(1, 3, 8, 8)", ["image"]),
    ("1x3x8x8", ["image"]),
    ("1 x 3 x 8 x 8", ["image"]),
    ("1×8×8×3", ["nhwc"]),
    ("1, 8, 8, 3", ["nhwc"]),
    ("1x3", []),
    ("(1, 3", ["image"]),
    ("torch.Size([1, 8, 8, 3]) stem", ["nhwc"]),
    ('"i8[1, 8, 8, 3]"', ["nhwc"]),
    ("shape:u8[1,*,*,*]", ["image"]),
    ("(4,)", ["mixed_1x1"]),
    ("[2*s0 + 1, 4]", ["mixed_1x1"]),
    ("i64[4]", []),
    ("f16[4]", ["mixed_1x1"]),
    ("1x1", ["mixed_1x1"]),
    ("float32", ["halves"]),
    ("fp16", ["mixed_1x1"]),
    ("torch.long", ["mixed_1x1"]),
    ("%nhwc", ["nhwc"]),
    ("torch.ops.aten.split.default", ["halves"]),
    ("aten::split.default", ["halves"]),
    ("exir_ops.edge.aten.split.default", ["halves"]),
    ("executorch.exir.dialects.edge._ops.aten.permute_copy.default", ["nhwc"]),
    ("executorch_exir_dialects_edge__ops_aten_permute_copy_default", ["nhwc"]),
    ("torch.split", ["halves"]),
]


@pytest.mark.parametrize(("text", "names"), QUERIES)
def test_a_query_finds_nodes_as_users_type_it(text, names):
    assert [node.name for node in NODES if parse_query(text).fits(node)] == names


def test_a_mistyped_field_gets_the_nearest():
    with pytest.raises(InputError, match="Did you mean shape"):
        parse_query("shap:1")


def appearances(text):
    hits = first_appearances(lowering(), parse_query(text))
    return [(hit.node.name, hit.event, hit.step.key) for hit in hits]


def test_each_node_is_found_once_where_it_first_fits():
    assert appearances("repeat") == [("repeat_11", "added", "to_edge/Broadcast#1/rewrite 1")]
    assert appearances("[1]") == [("y", "changed", "to_executorch/Unsqueeze#1")]
    assert appearances("add") == [("add_6", "present", "to_edge")]


def test_branches_are_searched_too():
    assert [name for name, _, _ in appearances("relu")] == ["relu_22"]
    assert [name for name, _, _ in appearances("name:z")] == ["z"]


def test_steps_are_found_by_part_of_their_name():
    assert [step.run for step in steps_named(lowering(), "idlea")] == [1, 2]


def test_breakpoints_stop_at_the_next_step_that_meets_one():
    trace = lowering()
    nodes = trace.histories[1].first.nodes

    def stops(point, backwards=False):
        step, keys = trace.steps[-1 if backwards else 0], []
        while stop := breakpoints.next_stop(trace, step, [point], backwards):
            step = stop.step
            keys.append(trace.pass_of(step).name)
        return keys

    assert stops(breakpoints.on_insertion(parse_query("op:repeat"))) == ["Broadcast"]
    assert stops(breakpoints.on_touch(nodes[6])) == ["DropClones", "Broadcast"]
    assert stops(breakpoints.on_touch(nodes[6]), backwards=True) == ["Broadcast", "DropClones"]
    assert stops(breakpoints.on_reshape(nodes[2])) == ["Unsqueeze"]
    assert stops(breakpoints.on_reshape(nodes[6])) == []
