"""Hand-built traces with one of everything that the TUI has to show."""

from msgspec.structs import replace

from passviz.trace import Binding, Call, Constant, Error, GraphInfo, Match, Node, Origin, Source
from tests.builder import TraceBuilder, call, output, placeholder, tensor

SOURCE = '''class Broadcast:
    """Inserts a repeat."""

    def call(self, graph):
        for node in graph.nodes:
            graph.call_function(repeat)  # the edit
        raise ValueError(node)
'''


def lowering(status="done", recipe=None):
    return built_lowering(status, recipe).finish(status)


def built_lowering(status="done", recipe=None):
    weight = replace(
        placeholder(3, "p_weight", role="parameter"),
        binding=Binding("parameter", "fc.weight", Constant("ab12", 2048, "-1.5", "2.0")),
    )
    start = [placeholder(1, "x"), placeholder(2, "y", tensor()), weight]
    clones = [call(4, "clone", 1), call(5, "clone", 4)]
    branch = Node(9, "body", Call("get_attr", "body"), binding=Binding("graph", subgraph=2))
    add = call(6, "add", 5, 2, module="block.0")
    tail = [call(7, "mm", 6, 3, module="block.1"), branch, call(10, "cond", 7, 9), output(8, 10)]
    build = TraceBuilder([*start, *clones, add, *tail], recipe)
    build.graph(GraphInfo(2, "body", "branch", 1), [placeholder(20, "z"), output(21, 20)])
    build.writer.source(Source("broadcast.py", "/passes/broadcast.py", SOURCE))
    with build.inside("stage", "to_edge"):
        for name in ("IdleA", "IdleB", "IdleC"):
            build.step("pass", name, claimed_modified=False)
        with build.inside("pass", "DropClones", claimed_modified=True, seconds=0.02):
            with build.inside("iteration", "iteration"):
                nodes = [*start, call(5, "clone", 1), add, *tail]
                build.step("rewrite", "clone", nodes, match=Match((4,), graph=1))
            with build.inside("iteration", "iteration"):
                add = replace(add, inputs=(1, 2))
                build.step("rewrite", "clone", [*start, add, *tail], match=Match((5,), graph=1))
            build.step("iteration", "iteration", loop_end="converged")
        build.step("pass", "Off", skip_reason="Off:off in fusion.cfg", rule="file")
        left = Match((7,), pattern="mm", graph=1, applied=False)
        with build.inside("pass", "Broadcast", claimed_modified=False, matches=(left,)):
            repeat = replace(call(11, "repeat", 2), origin=Origin(made_at="broadcast.py:6"))
            add = replace(add, inputs=(1, 11))
            match = Match((6,), (1, 2), (6,), graph=1)
            nodes = [*start, repeat, add, *tail]
            build.step("rewrite", "add", nodes, match=match, at="broadcast.py:6")
    with build.inside("stage", "to_executorch"):
        build.step("pass", "IdleA", required=True)
        start[1] = placeholder(2, "y", tensor(1))
        build.step("pass", "Unsqueeze", [*start, repeat, add, *tail], claimed_modified=True)
        with build.inside("pass", "InBranch"), build.inside("graph", "body", graph=2):
            inner = [placeholder(20, "z"), call(22, "relu", 20), output(21, 22)]
            build.step("rewrite", "output", inner, graph=2)
        if status == "failed":
            error = Error("ValueError", "no [bold]mm[/]\x1b[2J", "broadcast.py:7", 7, "Traceback")
            build.step("pass", "Raises", error=error)
    return build


def many_rewrites(count):
    """One pass that edits one node over and over."""
    build = TraceBuilder([placeholder(1, "x"), output(2, 1)])
    with build.inside("pass", "Busy"):
        for size in range(count):
            build.step("rewrite", "x", [placeholder(1, "x", tensor(size)), output(2, 1)])
    return build.finish()
