"""Builds small traces by hand, for tests of the viewing side that need a particular shape."""

import io
import json
from contextlib import contextmanager

from msgspec.structs import replace

from passviz.trace import (
    Binding,
    Call,
    Delta,
    GraphInfo,
    Node,
    Origin,
    Outcome,
    Recipe,
    Step,
    TraceReader,
    Value,
)
from passviz.trace.checksums import without_checksum
from passviz.trace.graph import FRONT
from passviz.trace.writer import TraceWriter


def tensor(*shape, dtype="float32"):
    return Value(dtype, tuple(shape))


def placeholder(node_id, name, val=None, role="input"):
    binding = Binding(role, "" if role == "input" else name)
    return Node(node_id, name, Call("placeholder", name), val=val or tensor(1, 8), binding=binding)


def call(node_id, op, *inputs, val=None, name=None, module="", **fields):
    return Node(
        node_id,
        name or f"{op}_{node_id}",
        Call("call_function", f"aten.{op}.default", args=json.dumps([{}] * len(inputs))),
        inputs,
        val or tensor(1, 8),
        origin=Origin(module),
        **fields,
    )


def output(node_id, *inputs):
    return Node(node_id, "output", Call("output", args=json.dumps([[{}] * len(inputs)])), inputs)


class TraceBuilder:
    """Give each step the whole graph that it leaves; the deltas are worked out here."""

    def __init__(self, nodes, recipe=None):
        self.file = io.BytesIO()
        self.writer = TraceWriter(self.file, recipe or Recipe(sample="built"))
        self.nodes = {}
        self.graph(GraphInfo(1, "forward"), nodes)

    def graph(self, info, nodes):
        self.nodes[info.id] = list(nodes)
        self.writer.graph(info, nodes)

    def step(self, kind, name, nodes=None, graph=1, **fields):
        deltas = [] if nodes is None else [self._delta(graph, list(nodes))]
        return self.writer.leaf(Step(kind, name, graph, **fields), deltas)

    @contextmanager
    def inside(self, kind, name, graph=1, **fields):
        step = Step(kind, name, graph)
        yield self.writer.open(step)
        self.writer.close(replace(step, **fields))

    def finish(self, status="done"):
        self.writer.end(Outcome(status))
        reader = TraceReader("built")
        reader.feed(self.file.getvalue())
        return reader.trace()

    def _delta(self, graph, nodes):
        old = {node.id: node for node in self.nodes[graph]}
        self.nodes[graph] = nodes
        ids = [node.id for node in nodes]
        anchors = zip(ids, [FRONT, *ids], strict=False)
        return Delta(
            graph,
            put=tuple(node for node in nodes if old.get(node.id) != node),
            removed=tuple(sorted(old.keys() - set(ids))),
            placed=tuple(pair for pair in anchors if pair[0] not in old),
        )


def without_checksums(data):
    """A trace that may be edited."""
    return b"".join(without_checksum(line) + b"\n" for line in data.splitlines())
