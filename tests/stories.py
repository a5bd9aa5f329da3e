"""A small hand-built lowering with a bit of everything, for tests of the text commands."""

from msgspec.structs import replace

from passviz.trace import Binding, Call, GraphInfo, Match, Node, Origin, Recipe, Source
from tests.builder import TraceBuilder, call, output, placeholder, tensor

PASS_SOURCE = "def call(graph):\n    graph.fuse(conv, relu)\n"


def get_attr(node_id, name, subgraph):
    return Node(node_id, name, Call("get_attr", name), binding=Binding("graph", subgraph=subgraph))


def lowering(off=(), named=lambda name: name):
    """x → conv → relu → neg. Fuse makes one node of two, a delegate takes it, Layout changes it.

    `named` rewrites every name and message that a user could have chosen.
    """
    switches = dict.fromkeys(off, False)
    x = placeholder(1, named("x"))
    conv = replace(call(2, "conv", 1), origin=Origin("stem", named("model.py:7: self.stem(x)")))
    relu = call(3, "relu", 2)
    built = TraceBuilder(
        [x, conv, relu, call(4, "neg", 3), output(5, 4)],
        Recipe(sample=named("story"), option_switches=switches),
    )
    built.writer.source(Source("fuse.py", "/src/fuse.py", named(PASS_SOURCE)))
    built.writer.note(named("a note"))

    def skipped(name, graph=1):
        if name in off:
            reason = f"{name}:off in --switch"
            built.step("pass", name, graph=graph, skip_reason=reason, rule="option")
        return name in off

    taken = [conv, relu]
    with built.inside("stage", named("to_edge")):
        if not skipped("Idle"):
            built.step("pass", "Idle", claimed_modified=True)
        if not skipped("Fuse"):
            fused = call(6, "conv_relu", 1, name=named("fused"), parents=(2, 3))
            taken = [replace(fused, origin=Origin(made_at="fuse.py:2"))]
            left_alone = (Match((4,), graph=1, applied=False),)
            with built.inside("pass", named("Fuse"), matches=left_alone, seconds=0.25):
                nodes = [x, *taken, call(4, "neg", 6), output(5, 4)]
                match = Match((2, 3), pattern=named("conv, relu"), graph=1)
                built.step("rewrite", named("relu"), nodes, match=match, at="fuse.py:2")
    with built.inside("stage", "to_backend"):
        inner = [placeholder(1, "x"), *taken, output(11, taken[-1].id)]
        built.graph(GraphInfo(2, named("partition 0"), "partition", 1, "Npu"), inner)
        delegate = [get_attr(12, "lowered", 2), call(13, "delegate", 12, 1)]
        built.step("between", "cut", [x, *delegate, call(4, "neg", 13), output(5, 4)])
        with built.inside("graph", named("partition 0"), graph=2):
            if not skipped("Layout", graph=2):
                inner[-2] = replace(inner[-2], val=tensor(8, 1), meta=((named("nhwc"), "True"),))
                built.step("pass", "Layout", inner, graph=2, at="layout.py:3")
    return built


def saved(built, path):
    built.finish()
    path.write_bytes(built.file.getvalue())
    return path
