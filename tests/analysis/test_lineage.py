from passviz.analysis.lineage import blame, counterpart, events, follow
from passviz.analysis.select import find_node, find_step
from tests.builder import TraceBuilder, call, output, placeholder
from tests.stories import lowering

TRACE = lowering().finish()


def summary(event):
    return event and ((TRACE.pass_of(event.step) or event.step).name, event.event, event.node.id)


def test_blame_crosses_into_the_partition_and_back_to_the_model():
    found = blame(TRACE, find_node(TRACE, "fused"))
    assert [(*summary(event), event.at) for event in found.history] == [
        ("Fuse", "made", 6, "fuse.py:2"),
        ("cut", "delegated", 6, None),
        ("Layout", "changed", 6, "layout.py:3"),
    ]
    assert [node.name for node in found.originals] == ["conv_2", "relu_3"]
    assert found.model_source == "model.py:7: self.stem(x)"


def test_a_removed_node_ends_with_its_removal():
    assert [summary(event) for event in events(TRACE, 3)] == [("Fuse", "removed", 3)]


def test_a_node_is_followed_into_what_replaced_it():
    step, node, path = find_step(TRACE, "Idle"), 3, []
    while event := follow(TRACE, node, step, forwards=True):
        path.append(summary(event))
        step, node = event.step, event.node.id
    assert path == [("Fuse", "made", 6), ("cut", "delegated", 6), ("Layout", "changed", 6)]


def test_a_node_is_followed_back_to_the_step_that_made_it():
    made = follow(TRACE, 6, find_step(TRACE, "cut"), forwards=False)
    assert summary(made) == ("Fuse", "made", 6)
    assert follow(TRACE, 6, made.step, forwards=False) is None


def test_a_node_is_found_again_in_a_run_that_numbers_its_nodes_otherwise():
    def run(first_id, splits):
        x = placeholder(1, "x")
        build = TraceBuilder([x, output(2, 1)])
        made = [call(first_id + index, "relu", 1) for index in range(2 * splits)]
        build.step("pass", "Split", [x, *made, output(2, 1)])
        return build.finish()

    ours = run(3, splits=True)
    assert [counterpart(ours, i, run(7, splits=True)) for i in (1, 3, 4)] == [1, 7, 8]
    assert counterpart(ours, 3, run(7, splits=False)) is None
