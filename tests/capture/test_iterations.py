"""Each way of writing a fixpoint gives the same iterations, and other loops give none."""

import itertools
import signal
import sys

import pytest
import torch
from executorch.exir.pass_base import ExportPass
from torch.fx.passes.infra.pass_base import PassBase, PassResult
from torch.fx.passes.infra.pass_manager import PassManager

from passviz.capture.loops import turns
from tests.capture.watching import (
    assert_same_graph,
    children,
    effect,
    exported,
    inside,
    watch,
    watching,
)

aten = torch.ops.aten


def four_relus():
    return exported(lambda x: x.relu().relu().relu().relu()).graph_module


def drop_one_relu(graph):
    for node in graph.nodes:
        if node.target == aten.relu.default and node.args[0].target == aten.relu.default:
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)
            return True
    return False


def while_true(graph, limit):
    while True:
        if not drop_one_relu(graph):
            break


def while_modified(graph, limit):
    modified = True
    while modified:
        modified = drop_one_relu(graph)


def in_the_test(graph, limit):
    while drop_one_relu(graph):
        pass


def for_range(graph, limit):
    for _ in range(limit):
        if not drop_one_relu(graph):
            break


def counted_in_test(graph, limit):
    modified, count = True, 0
    while count < limit and modified:
        modified = drop_one_relu(graph)
        count += 1


def counted_in_body(graph, limit):
    count = 0
    while drop_one_relu(graph):
        count += 1
        if count == limit:
            return


def forever(graph, limit):
    for _ in itertools.count():
        if not drop_one_relu(graph):
            return


LOOPS = [while_true, while_modified, in_the_test, for_range, counted_in_test, counted_in_body]


def pass_with(loop, limit):
    def simplify(module):
        loop(module.graph, limit)
        return PassResult(module, True)

    return PassManager([simplify])


@pytest.mark.parametrize("loop", [*LOOPS, forever])
@pytest.mark.parametrize("limit", [4, 10])
def test_a_fixpoint_shows_each_turn_and_the_one_that_finds_nothing(loop, limit):
    trace, step, _ = watch(pass_with(loop, limit), four_relus())
    iterations = trace.children(step)
    assert [(each.kind, each.status, each.loop_end) for each in iterations] == [
        *[("iteration", "changed", None)] * 3,
        ("iteration", "unchanged", "converged"),
    ]
    assert [len(children(trace, each, "rewrite")) for each in iterations] == [1, 1, 1, 0]


@pytest.mark.parametrize("loop", [for_range, counted_in_test, counted_in_body])
def test_reaching_the_limit_shows(loop):
    trace, step, _ = watch(pass_with(loop, 2), four_relus())
    assert [each.loop_end for each in trace.children(step)] == [None, "limit"]


def twice_over(graph, limit):
    for _attempt in range(2):
        for _ in range(limit):
            if not drop_one_relu(graph):
                break


def test_two_loops_in_one_function_are_told_apart_by_their_lines():
    trace, step, _ = watch(pass_with(twice_over, 2), four_relus())
    line = twice_over.__code__.co_firstlineno
    outer, inner = f"twice_over:{line + 1}", f"twice_over:{line + 2}"
    assert [(each.loop, each.turn, each.turns) for each in inside(trace, step, "iteration")] == [
        *[(outer, 1, 2), (inner, 1, 2), (inner, 2, 2)],
        *[(outer, 2, 2), (inner, 1, 2), (inner, 2, 2)],
    ]


def walk_with_a_cursor(graph, limit):
    node = graph.output_node().args[0][0]
    while node.op != "placeholder":
        node.target = aten.tanh.default
        node = node.args[0]


def walk_until_break(graph, limit):
    node = graph.output_node().args[0][0]
    while True:
        node.target = aten.tanh.default
        node = node.args[0]
        if node.op == "placeholder":
            break


def walk_with_a_stack(graph, limit):
    stack = [graph.output_node()]
    while stack:
        node = stack.pop()
        if node.op == "call_function":
            node.target = aten.tanh.default
        stack.extend(node.all_input_nodes)


def walk_by_index(graph, limit):
    nodes = list(graph.nodes)
    for index in range(len(nodes)):
        if nodes[index].op == "output":
            break
        if nodes[index].op == "call_function":
            nodes[index].target = aten.tanh.default


@pytest.mark.parametrize(
    "loop", [walk_with_a_cursor, walk_until_break, walk_with_a_stack, walk_by_index]
)
def test_a_loop_that_only_walks_is_no_fixpoint(loop):
    trace, step, _ = watch(pass_with(loop, 0), four_relus())
    assert [each.kind for each in trace.children(step)] == ["rewrite"] * 4


class Flip(PassBase):
    """Never converges. The user presses Ctrl-C in turn `patience`."""

    def __init__(self, patience):
        self.patience = patience

    def call(self, module):
        flips = {aten.relu.default: aten.tanh.default, aten.tanh.default: aten.relu.default}
        while True:
            self.patience -= 1
            if not self.patience:
                signal.raise_signal(signal.SIGINT)
            for node in module.graph.nodes:
                if node.target in flips:
                    node.target = flips[node.target]
                    break


def test_a_loop_that_never_ends_keeps_its_turns_when_stopped():
    module = four_relus()
    with pytest.raises(KeyboardInterrupt), watching() as seen:
        Flip(patience=6)(module)
    step = seen.trace.steps[0]
    assert [each.status for each in seen.trace.children(step)][:5] == ["changed"] * 5
    assert seen.trace.children(step)[-1].loop_end == "stopped"
    assert step.error is None


class Churn(PassBase):
    def __init__(self, begin):
        self.begin = begin

    def call(self, module):
        graph = module.graph
        self.begin()
        turn = itertools.count()
        while True:
            if next(turn) > 1000:
                pytest.fail("The Ctrl-C was lost.")
            for node in graph.find_nodes(op="call_function", target=aten.relu.default)[:1]:
                with graph.inserting_after(node):
                    node.replace_all_uses_with(graph.call_function(node.target, node.args))
                graph.erase_node(node)


def interrupted_after(calls):
    module = torch.fx.symbolic_trace(lambda x: aten.relu.default(x))
    countdown = itertools.count(calls, -1)

    def press_ctrl_c(frame, event, argument):
        if not next(countdown):
            sys.setprofile(None)
            signal.getsignal(signal.SIGINT)(signal.SIGINT, frame)

    with pytest.raises(KeyboardInterrupt), watching() as seen:
        seen.recorder.follow(module)
        Churn(lambda: sys.setprofile(press_ctrl_c))(module)
    return seen.trace


def test_ctrl_c_at_any_moment_leaves_a_trace_that_opens():
    for calls in range(2000, 3000):  # every call and return of more than a whole turn
        trace = interrupted_after(calls)
        assert all(step.finished for step in trace.steps), calls
        assert children(trace, trace.steps[0], "iteration")[-1].loop_end == "stopped", calls


def test_a_ctrl_c_that_lands_in_a_finalizer_is_not_lost():
    class Garbage:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    module = torch.fx.symbolic_trace(lambda x: aten.relu.default(x))
    hook = sys.unraisablehook
    with pytest.raises(KeyboardInterrupt), watching() as seen:
        Churn(Garbage)(module)
    assert seen.trace.steps[0].notes == ("It was stopped before it finished.",)
    assert sys.unraisablehook is hook


def test_turns_past_the_limit_become_one_step_and_the_graph_stays_right(monkeypatch):
    monkeypatch.setattr(turns, "MAX_TURNS", 10)
    module = four_relus()
    with pytest.raises(KeyboardInterrupt), watching() as seen:
        Flip(patience=36)(module)
    *iterations, rest = seen.trace.children(seen.trace.steps[0])
    assert (len(iterations), rest.kind, rest.name) == (10, "between", "26 more turns")
    assert (iterations[-1].turn, iterations[-1].turns) == (10, 36)
    assert_same_graph(seen.trace.final(1), module.graph)


def test_without_its_source_a_pass_keeps_its_edits_and_says_that_its_loops_are_unknown():
    scope = {"ExportPass": ExportPass, "aten": aten}
    source = """
class Sourceless(ExportPass):
    def call(self, module):
        for node in module.graph.nodes:
            if node.target == aten.relu.default:
                node.target = aten.tanh.default
        return super().call(module)
"""
    exec(compile(source, "gone.py", "exec"), scope)
    trace, step, _ = watch(scope["Sourceless"](), four_relus())
    assert "loops of Sourceless.call are unknown" in step.notes[0]
    assert len(effect(trace, step)[2]) == 4


def test_a_manager_that_repeats_has_rounds():
    def drop(module):
        return PassResult(module, drop_one_relu(module.graph))

    for limit, ends in (10, [None, None, None, "converged"]), (2, [None, "limit"]):
        trace, _, _ = watch(PassManager([drop], steps=limit), four_relus())
        rounds = children(trace, None, "round")
        assert [each.loop_end for each in rounds] == ends
        assert [(each.loop, each.turn, each.turns) for each in rounds] == [
            ("PassManager", turn + 1, len(ends)) for turn in range(len(ends))
        ]
        assert [inside(trace, each, "pass")[0].key for each in rounds][:2] == [
            "round 1/drop#1",
            "round 2/drop#1",
        ]


class LooksThroughASetFirst(PassBase):
    def __init__(self, wanted):
        self.wanted = wanted

    def call(self, graph_module):
        for candidate in {1, 2, 3}:
            if candidate == self.wanted:
                break
        for node in graph_module.graph.find_nodes(op="call_function", target=aten.relu.default):
            node.target = aten.tanh.default
        return PassResult(graph_module, True)


def test_ticks_do_not_depend_on_where_in_a_set_a_search_ends():
    runs = [watch(LooksThroughASetFirst(wanted), four_relus()) for wanted in (1, 2, 3, None)]
    ticks = [[each.tick for each in inside(trace, step, "rewrite")] for trace, step, _ in runs]
    assert ticks == [[4, 5, 6, 7]] * 4
