"""Records in this very process, so that a test can hold the real graphs beside the trace."""

import io
from contextlib import contextmanager
from types import SimpleNamespace

import torch
from executorch.exir import EdgeCompileConfig, to_edge

from passviz.analysis.diff import diff
from passviz.capture.recorder import Recorder
from passviz.capture.snapshots.calls import target_name
from passviz.switches import Switches
from passviz.trace import Outcome, Recipe, TraceReader
from passviz.trace.writer import TraceWriter


@contextmanager
def watching(switches=None, **options):
    """Afterwards, also after an exception, `.trace` is what was recorded."""
    file = io.BytesIO()
    writer = TraceWriter(file, Recipe())
    seen = SimpleNamespace(recorder=Recorder(writer, Switches(option=switches or {}), **options))
    seen.file = file
    try:
        with seen.recorder:
            yield seen
    finally:
        writer.end(Outcome("done"))
        seen.trace = read(file)


def read(file):
    reader = TraceReader("the test's trace")
    reader.feed(file.getvalue())
    return reader.trace()


def watch(graph_pass, module):
    """Run one pass. Returns the trace, the pass's step and its result."""
    with watching() as seen:
        result = graph_pass(module)
    return seen.trace, seen.trace.steps[0], result


class Function(torch.nn.Module):
    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        self.members = list(members)
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *inputs):
        return self.function(*(getattr(self, name) for name in self.members), *inputs)


def exported(function, *shapes, **members):
    torch.manual_seed(0)
    inputs = tuple(torch.randn(shape) for shape in shapes or [(2, 4)])
    return torch.export.export(Function(function, **members).eval(), inputs)


def edge(function, *shapes, **members):
    config = EdgeCompileConfig(_check_ir_validity=False)
    return to_edge(exported(function, *shapes, **members), compile_config=config).exported_program()


def inside(trace, step, kind):
    return [each for each in trace.descendants(step) if each.kind == kind]


def children(trace, step, kind):
    return [each for each in trace.children(step) if each.kind == kind]


def effect(trace, step, graph=None):
    """The targets added and removed, and each changed node's name with what changed in it."""
    found = diff(trace, step, graph)
    return (
        [node.target for node in found.added],
        [node.target for node in found.removed],
        {change.after.name: set(change.fields) for change in found.changed},
    )


def assert_same_graph(recorded, real):
    """The recorded graph has the real one's nodes, order, wiring and shapes."""
    assert [_recorded_row(node, recorded) for node in recorded] == [*map(_real_row, real.nodes)]


def _recorded_row(node, graph):
    inputs = list(dict.fromkeys(graph.nodes[source].name for source in node.inputs))
    shape = node.val.shape if node.val else None
    return node.name, node.op, node.call.target, inputs, shape and [*map(str, shape)]


def _real_row(node):
    if node.op == "output":
        target, value = "", None
    else:
        target, value = target_name(node.target)[0], node.meta.get("val")
    shape = tuple(value.shape) if isinstance(value, torch.Tensor) else None
    inputs = [source.name for source in node.all_input_nodes]
    return node.name, node.op, target, inputs, shape and [*map(str, shape)]
