import random

from passviz.render.labels import namer, node_line
from passviz.tui.listings.code_diff import code_diff
from passviz.tui.state.navigation import Place
from tests.builder import TraceBuilder, call, placeholder, tensor


def test_the_old_and_new_lines_are_the_two_graphs_in_order():
    for seed in range(100):
        chance = random.Random(seed)
        before = [placeholder(1, "x"), *(call(i, "relu", 1) for i in range(2, 30))]
        after = before[:1]
        for node in before[1:]:
            changed, added = call(node.id, "relu", 1, val=tensor(2)), call(node.id + 50, "neg", 1)
            after += chance.choices([[node], [], [changed], [added, node]], [12, 1, 1, 1])[0]
        build = TraceBuilder(before)
        build.step("pass", "Random", after)
        trace = build.finish()
        rows = [line.text.plain for line in code_diff(trace, Place(1, 1)).lines]
        for signs, graph in (("- ", trace.before(trace.step(1))), ("+ ", trace.final(1))):
            code = [node_line(node, namer(graph)) for node in graph]
            for row in rows:
                if row[0] == "⋯":
                    del code[: int(row.split()[1])]
                elif row[0] in signs:
                    assert row[2:] == code.pop(0)
            assert code == []
