import random

from tests.builder import TraceBuilder, call, placeholder


def test_states_are_the_same_in_whatever_order_they_are_asked_for():
    chance, nodes = random.Random(0), [placeholder(1, "x")]
    builder, expected = TraceBuilder(nodes), []
    for node_id in range(2, 200):
        nodes = [node for node in nodes if node.id == 1 or chance.random() > 0.1]
        nodes.insert(chance.randint(1, len(nodes)), call(node_id, "relu", 1))
        builder.step("pass", "Edit", nodes)
        expected.append(nodes)
    trace = builder.finish()
    for index in chance.choices(range(len(expected)), k=300):
        assert list(trace.after(trace.steps[index])) == expected[index]
