"""Passes that walk a graph, in the many ways that people write them."""

import copy
from collections import deque

import pytest
import torch
from executorch.exir.pass_base import ExportPass
from torch.fx.passes.infra.pass_base import PassBase, PassResult

from passviz.errors import InputError
from tests.capture.watching import exported
from tests.tools.why.asking import ask, deciding_line, values

aten = torch.ops.aten


def two_relus(x):
    shared = x.sin().relu().cos()
    return shared.relu() + shared


@pytest.fixture(scope="module")
def why():
    """sin → relu → cos → relu_1 → add, where add also reads cos."""
    module = exported(two_relus).graph_module

    def why(kind, node, by=None, **options):
        return ask(lambda: kind()(copy.deepcopy(module)), node, by or kind.__name__, **options)

    return why


class Walk(PassBase):
    def call(self, gm):
        self.walk(gm.graph)
        return PassResult(gm, True)


def fuse(relu):
    relu.args[0].meta["fused"] = True
    relu.replace_all_uses_with(relu.args[0])
    relu.graph.erase_node(relu)


class Guards(Walk):
    def walk(self, graph):
        for node in graph.nodes:
            if node.target != aten.relu.default:
                continue
            source = node.args[0]
            if source.op != "call_function" or len(source.users) > 1:
                continue
            fuse(node)


def test_a_guard_is_named_with_the_operand_that_decided_and_its_values(why):
    answer = why(Guards, "relu_1")
    assert answer.verdict == "declined"
    assert deciding_line(answer).startswith("if source.op !=")
    assert answer.conditions[-1].facts == ("`len(source.users) > 1` is true",)
    assert values(answer) == {
        "len(source.users)": "2",
        "source.users": "{relu_1, add}",
        "source": "cos",
    }


def test_a_node_of_another_op_is_turned_down_for_that(why):
    answer = why(Guards, "output")
    assert deciding_line(answer) == "if node.target != aten.relu.default:"


def test_a_neighbours_turn_says_more_than_the_nodes_own(why):
    answer = why(Guards, "cos")
    assert answer.reason.startswith("While visiting relu_1, `len(source.users) > 1` is true")
    assert "node.target != aten.relu.default" in answer.details[0]


@pytest.mark.parametrize(
    ("node", "what"), [("relu", "removed the node"), ("sin", "changed the node's meta")]
)
def test_a_node_that_was_changed_is_said_to_be(why, node, what):
    answer = why(Guards, node)
    assert answer.verdict == "changed" and what in answer.reason


def test_a_pass_that_is_off_is_said_to_be(why):
    assert why(Guards, "relu_1", switches={"Guards": False}).verdict == "switched-off"


def test_a_mistyped_node_gets_the_nearest_names(why):
    with pytest.raises(InputError, match="Did you mean relu_1"):
        why(Guards, "relu_2")


class NestedIfs(Walk):
    def walk(self, graph):
        for node in graph.nodes:
            if node.target == aten.relu.default:
                source = node.args[0]
                if len(source.users) == 1:
                    fuse(node)
            elif node.target == aten.tanh.default:
                fuse(node)
            if node.target == aten.exp.default:
                fuse(node)


def has_one_user(source):
    count = len(source.users)
    if count != 1:
        return False
    return source.op == "call_function"


class Predicates(Walk):
    def can_fuse(self, node):
        return node.target == aten.relu.default and has_one_user(node.args[0])

    def walk(self, graph):
        for node in graph.nodes:
            if self.can_fuse(node):
                fuse(node)


class Finder(Walk):
    def source_of(self, node):
        if node.target != aten.relu.default:
            return None
        if len(node.args[0].users) >= 2:
            return None
        return node.args[0]

    def walk(self, graph):
        for node in list(graph.nodes):
            source = self.source_of(node)
            if source is None:
                print("not fused:", node.name)
                continue
            fuse(node)


class Delegating(Walk):
    def try_to_fuse(self, node):
        if list(node.args[0].users) != [node]:
            return
        fuse(node)

    def walk(self, graph):
        for node in graph.find_nodes(op="call_function", target=aten.relu.default):
            self.try_to_fuse(node)


class Comprehending(Walk):
    def walk(self, graph):
        relus = [node for node in graph.nodes if node.target == aten.relu.default]
        for node in relus:
            if all(user is node for user in node.args[0].users):
                fuse(node)


class Generating(Walk):
    def candidates(self, graph):
        for node in graph.nodes:
            if node.target == aten.relu.default and len(node.args[0].users) < 2:
                yield node

    def walk(self, graph):
        for node in self.candidates(graph):
            fuse(node)


class Flagging(Walk):
    def walk(self, graph):
        pending = deque(graph.find_nodes(op="call_function", target=aten.relu.default))
        while pending:
            node = pending.popleft()
            alone = True
            for user in node.args[0].users:
                if user is not node:
                    alone = False
            if alone:
                fuse(node)


class Restarting(Walk):
    def walk(self, graph):
        modified = True
        while modified:
            modified = False
            for node in graph.nodes:
                if node.target == aten.relu.default and not len(node.args[0].users) > 1:
                    fuse(node)
                    modified = True
                if modified:
                    break


class Reporting(Walk):
    def fused(self, node):
        done = False
        for source in node.all_input_nodes:
            if len(source.users) > 1:
                break
            fuse(node)
            done = True
        return done

    def walk(self, graph):
        for node in graph.find_nodes(op="call_function", target=aten.relu.default):
            if self.fused(node):
                graph.lint()


class Catching(Walk):
    def walk(self, graph):
        for node in graph.find_nodes(op="call_function", target=aten.relu.default):
            try:
                (_,) = node.args[0].users
            except ValueError:
                continue
            fuse(node)


@pytest.mark.parametrize(
    ("kind", "line", "value"),
    [
        (NestedIfs, "if len(source.users) == 1:", ("len(source.users)", "2")),
        (Predicates, "if count != 1:", ("source.users", "{relu_1, add}")),
        (Finder, "if len(node.args[0].users) >= 2:", ("len(node.args[0].users)", "2")),
        (Delegating, "if list(node.args[0].users) != [node]:", ("node.args[0]", "cos")),
        (Comprehending, "if all(user is node", ("user", "add")),
        (Generating, "if node.target == aten.relu.default and", ("len(node.args[0].users)", "2")),
        (Flagging, "if user is not node:", ("user", "add")),
        (Restarting, "if node.target == aten.relu.default and", ("len(node.args[0].users)", "2")),
        (Reporting, "if len(source.users) > 1:", ("source", "cos")),
        (Catching, "except ValueError:", None),
    ],
)
def test_the_same_rule_is_found_however_it_is_written(why, kind, line, value):
    answer = why(kind, "relu_1")
    assert deciding_line(answer).startswith(line)
    assert value is None or value in values(answer).items()


def test_a_helpers_test_is_shown_under_the_test_that_called_it(why):
    outer, inner = why(Predicates, "relu_1").conditions
    assert (outer.function, inner.function) == ("Predicates.walk", "has_one_user")
    assert outer.facts == ("`self.can_fuse(node)` is false",)


def test_a_search_for_other_ops_is_named(why):
    answer = why(Delegating, "output")
    assert answer.verdict == "not-looked-at"
    assert "searches the graph only for aten.relu.default" in answer.reason


class ForOtherTargets(Guards):
    target = "u85"

    def call(self, gm):
        if self.target != "u55":
            return PassResult(gm, False)
        return super().call(gm)


class OnlyTheFirst(Walk):
    def walk(self, graph):
        for node in graph.nodes:
            if node.target == aten.relu.default:
                fuse(node)
                break


def test_a_pass_that_returns_before_looking(why):
    answer = why(ForOtherTargets, "relu")
    assert answer.verdict == "not-reached"
    assert values(answer) == {"self.target": "'u85'"}


def test_a_pass_that_leaves_its_loop_first(why):
    answer = why(OnlyTheFirst, "relu_1")
    assert answer.verdict == "not-reached" and "exited its loop at relu," in answer.reason


class Retracing(ExportPass):
    def call_operator(self, op, args, kwargs, meta):
        if op != aten.cos.default:
            return super().call_operator(op, args, kwargs, meta)
        if args[0].data.dim() == 4:
            return super().call_operator(aten.sin.default, args, kwargs, meta)
        return super().call_operator(op, args, kwargs, meta)


def test_a_pass_that_overrides_call_operator(why):
    assert values(why(Retracing, "cos"))["args[0].data.dim()"] == "2"
    assert values(why(Retracing, "sin")) == {"op": "aten.sin.default"}
    assert why(Retracing, "output").verdict == "not-looked-at"


def test_a_node_in_a_branch():
    module = exported(lambda x: torch.cond(x.sum() > 0, torch.cos, torch.exp, (x,))).graph_module
    answer = ask(lambda: Retracing()(copy.deepcopy(module)), "cos", "Retracing")
    assert deciding_line(answer) == "if args[0].data.dim() == 4:"


class Outer(PassBase):
    def call(self, gm):
        OnlyTheFirst()(gm)
        return Guards()(gm)


def test_a_pass_inside_another(why):
    assert "len(source.users) > 1" in why(Outer, "relu_1", by="Guards").reason
    gone = why(Outer, "relu", by="Guards")
    assert gone.verdict == "absent" and "OnlyTheFirst" in gone.reason


def test_nothing_is_evaluated_that_the_pass_does_not_evaluate(why):
    events = []

    class Touchy:
        def __bool__(self):
            events.append("bool")
            return False

        def __repr__(self):
            events.append("repr")
            return ""

        def __getattr__(self, name):
            events.append(name)
            return self

    class Asking(Walk):
        def walk(self, graph):
            touchy, budget = Touchy(), [0, 1, 2]
            for node in graph.nodes:
                if node.target == aten.relu.default and budget.pop() and touchy.allowed:
                    fuse(node)

    answer = why(Asking, "relu_1")
    assert answer.conditions[-1].facts == ("`touchy.allowed` is false",)
    assert events == ["allowed", "bool"] * 4  # two relus, in each of two runs


def test_a_pass_without_source_is_unknown(why):
    scope = {"Walk": Walk}
    exec("class Typed(Walk):\n def walk(self, graph):\n  for node in graph.nodes: pass", scope)
    answer = why(scope["Typed"], "relu")
    assert answer.verdict == "unknown" and "Typed.walk is missing" in answer.reason


class Peels(Walk):
    """Removes the last of a chain of negations, so each node has to wait for its user."""

    def walk(self, graph):
        modified = True
        while modified:
            modified = False
            for node in list(graph.nodes):
                if node.target != aten.neg.default:
                    continue
                if any(user.op != "output" for user in node.users):
                    continue
                node.replace_all_uses_with(node.args[0])
                graph.erase_node(node)
                modified = True


@pytest.fixture(scope="module")
def why_peeled():
    module = exported(lambda x: x.sin().neg().neg().neg()).graph_module
    return lambda node, by: ask(lambda: Peels()(copy.deepcopy(module)), node, by)


def test_an_iteration_says_why_a_node_waited_for_a_later_one(why_peeled):
    whole = why_peeled("neg", "Peels")
    assert whole.verdict == "changed" and "It waited until iteration 3" in whole.details[0]
    answer = why_peeled("neg", whole.details[0].split()[-1].rstrip("."))
    assert answer.verdict == "declined" and "user.op != 'output'" in answer.reason
    assert "neg_1" in values(answer).values()
    assert answer.details[0].startswith("Later, iteration 3 removed the node")
    assert answer.details[1].endswith("removed its neighbour neg_1.")


def test_an_iteration_is_answered_for_alone(why_peeled):
    assert why_peeled("neg_1", "Peels#1/iteration 1").verdict == "declined"
    assert why_peeled("neg_1", "Peels#1/iteration 2").verdict == "changed"
    assert why_peeled("neg_1", "Peels#1/iteration 3").verdict == "absent"
    assert "node.target != aten.neg" in why_peeled("sin", "Peels#1/iteration 4").reason


class PeelsWhileItCan(Walk):
    """Does its work in the loop's test, and runs the loop once in vain before it counts."""

    def peel(self, graph, op):
        for node in graph.find_nodes(op="call_function", target=op):
            if next(iter(node.users)).op != "output":
                continue
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)
            return True
        return False

    def walk(self, graph):
        for op in (aten.tanh.default, aten.neg.default):
            while self.peel(graph, op):
                pass


def test_an_iteration_is_found_in_the_right_run_of_its_loop():
    module = exported(lambda x: x.sin().neg().neg().neg()).graph_module
    by = "PeelsWhileItCan#1/iteration 2"
    answer = ask(lambda: PeelsWhileItCan()(copy.deepcopy(module)), "neg", by)
    assert answer.verdict == "declined" and "neg_1" in values(answer).values()


class FusesOneAtATime(Walk):
    def walk(self, graph):
        for node in graph.find_nodes(op="call_function", target=aten.relu.default):
            fuse(node)
            return


def test_a_search_that_ends_early_never_reaches_the_next_node_of_its_op(why):
    assert why(FusesOneAtATime, "relu_1").verdict == "not-reached"
    assert why(FusesOneAtATime, "add").verdict == "not-looked-at"


def test_an_iteration_that_ends_at_its_first_rewrite_never_reaches_the_next_node():
    module = exported(lambda x: x.relu().sin().cos().relu()).graph_module
    answer = ask(lambda: Restarting()(copy.deepcopy(module)), "relu_1", "Restarting#1/iteration 1")
    assert "exited its loop at relu" in answer.reason and answer.verdict == "not-reached"
