from passviz.analysis.loops import all_loops, cycle
from passviz.analysis.select import find_step
from passviz.analysis.subgraphs import delegation, final_graphs, new_orphans, orphans
from passviz.render.steps import step_label, step_summary
from passviz.trace import GraphInfo
from tests.builder import TraceBuilder, call, output, placeholder
from tests.stories import get_attr, lowering


def loop(ops, end):
    """Each turn replaces the graph's one op with a new node."""
    x = placeholder(1, "x")
    built = TraceBuilder([x, call(3, "relu", 1), output(2, 3)])
    with built.inside("pass", "Loop"):
        for turn, op in enumerate(ops, start=1):
            nodes = [x, call(3 + turn, op, 1), output(2, 3 + turn)]
            built.step("iteration", "", nodes, loop_end=end if turn == len(ops) else None)
    return built.finish()


def test_a_cycle_is_found_though_each_turn_makes_new_nodes():
    trace = loop(["abs", "neg", "exp", "neg", "exp"], "limit")
    found = cycle(trace, trace.step(1))
    assert (found.first.key, found.again.key) == ("Loop#1/iteration 3", "Loop#1/iteration 4")
    assert found.length == 2
    assert cycle(trace, trace.steps[-1]) == found


def test_a_loop_that_progresses_or_comes_to_rest_has_none():
    for trace in (loop(["abs", "neg", "exp"], "limit"), loop(["abs", "abs"], "converged")):
        assert cycle(trace, trace.step(1)) is None


def test_a_branch_is_orphaned_with_all_inside_it():
    x = placeholder(1, "x")
    built = TraceBuilder([x, get_attr(2, "branch", 2), call(3, "cond", 2, 1), output(4, 3)])
    built.graph(GraphInfo(2, "branch", "branch", 1), [get_attr(5, "body", 3), output(6, 5)])
    built.graph(GraphInfo(3, "body", "branch", 2), [placeholder(7, "y"), output(8, 7)])
    built.step("pass", "Idle")
    built.step("pass", "Inline", [x, output(4, 1)])
    built.step("pass", "Later")
    trace = built.finish()
    assert [orphans(trace, step) for step in trace.steps] == [set(), {2, 3}, {2, 3}]
    assert [new_orphans(trace, step) for step in trace.steps] == [set(), {2, 3}, set()]
    assert [info.name for info in final_graphs(trace)] == ["forward"]


def test_the_cut_shows_which_nodes_went_to_which_delegate():
    trace = lowering(off=["Fuse"]).finish()
    taken = delegation(trace, find_step(trace, "cut"))
    assert {node: info.backend for node, info in taken.items()} == {2: "Npu", 3: "Npu"}
    assert delegation(trace, find_step(trace, "Layout")) == {}


def test_each_run_of_a_loop_is_named_and_counts_its_own_turns():
    x = placeholder(1, "x")
    built = TraceBuilder([x, call(3, "relu", 1), output(2, 3)])
    with built.inside("pass", "Chains"):
        for node, turn in enumerate([1, 2, 1, 2, 3], start=4):
            nodes = [x, call(node, "neg", 1), output(2, node)]
            built.step("iteration", "", nodes, loop="fuse", turn=turn)
    trace = built.finish()
    assert [[step_label(turn) for turn in turns] for turns in all_loops(trace)] == [
        [f"iteration {turn} of {turns} in fuse()" for turn in range(1, turns + 1)]
        for turns in (2, 3)
    ]
    assert "2 loops" in step_summary(trace, trace.step(1))
