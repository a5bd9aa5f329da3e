"""Branches, bodies, partitions and methods each have a graph of their own."""

import pytest
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge, to_edge_transform_and_lower
from executorch.exir.backend.backend_api import to_backend
from executorch.exir.pass_base import ExportPass
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop
from torch.fx.passes.infra.pass_base import PassBase, PassResult

from passviz.analysis.subgraphs import orphans
from tests.capture.watching import (
    assert_same_graph,
    children,
    edge,
    effect,
    exported,
    inside,
    watch,
    watching,
)

aten = torch.ops.aten


def with_cond(x):
    return torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (x,)).sin()


def with_while(x):
    start = torch.zeros((), dtype=torch.int64)
    return while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y.sin()), (start, x))[1].sin()


def with_map(x):
    return map_rows(lambda row: row.sin(), x).sin()


def with_scan(x):
    return scan(lambda total, row: (total + row, row.sin()), torch.zeros(4), x)[1].sin()


class WhileRetracing(ExportPass):
    def call_operator(self, op, args, kwargs, meta):
        op = aten.tanh.default if op == aten.sin.default else op
        return super().call_operator(op, args, kwargs, meta)


class ByRecursion(PassBase):
    def call(self, module):
        for node in module.graph.nodes:
            if node.op == "get_attr":
                self.call(getattr(module, node.target))
            elif node.target == aten.sin.default:
                node.target = aten.tanh.default
        return PassResult(module, True)


@pytest.mark.parametrize("kind", [WhileRetracing, ByRecursion])
@pytest.mark.parametrize("function", [with_cond, with_while, with_map, with_scan])
def test_work_on_a_body_nests_under_the_pass_after_the_main_graph(function, kind):
    program = exported(function).run_decompositions({})
    trace, step, result = watch(kind(), program.graph_module)
    steps = [each for each in trace.children(step) if each.kind != "between"]
    main, body = [
        each for each in steps if each.kind == "rewrite" or inside(trace, each, "rewrite")
    ]
    assert (main.kind, main.graph, body.kind) == ("rewrite", step.graph, "graph")
    assert [each.name for each in inside(trace, body, "rewrite")] == ["sin"]
    assert trace.graphs[body.graph].parent == step.graph

    referrer = next(node for node in trace.final(step.graph) if node.subgraph == body.graph)
    real = getattr(result.graph_module, referrer.target)
    assert_same_graph(trace.final(body.graph), real.graph)
    assert len(trace.graphs) == len(list(program.graph_module.modules()))


class AlwaysTrue(PassBase):
    def call(self, module):
        (cond,) = module.graph.find_nodes(op="call_function", target=torch.ops.higher_order.cond)
        unused = cond.args[2]
        cond.update_arg(2, cond.args[1])
        module.graph.erase_node(unused)


def test_a_branch_that_nothing_refers_to_is_orphaned():
    trace, step, _ = watch(AlwaysTrue(), exported(with_cond).graph_module)
    assert [trace.graphs[graph].name for graph in orphans(trace, step)] == ["false_graph_0"]


def test_each_method_has_its_graph_and_its_partitions():
    program = exported(lambda x: x.relu())
    methods = {"encode": program, "decode": exported(lambda x: x.sigmoid()), "again": program}
    with watching() as seen:
        lowered = to_edge_transform_and_lower(methods, partitioner=[XnnpackPartitioner()])
        lowered = lowered.to_executorch()
    graphs = seen.trace.graphs.values()
    by_name = {info.name: info.id for info in graphs if info.kind == "method"}
    assert set(by_name) == set(methods)
    for name, graph in by_name.items():
        assert_same_graph(seen.trace.final(graph), lowered.exported_program(name).graph)
        (partition,) = [info for info in graphs if info.parent == graph]
        assert partition.backend == "XnnpackBackend"
        assert partition.id in [node.subgraph for node in seen.trace.final(graph)]


def test_a_partition_keeps_the_identities_of_the_nodes_that_went_to_it():
    program = edge(lambda x: x.relu().cumsum(0).sigmoid())
    with watching() as seen:
        lowered = to_backend(program, XnnpackPartitioner())
    trace = seen.trace
    partitioning, lowering = children(trace, None, "stage")
    assert (partitioning.name, lowering.name) == ("partition", "to_backend")
    first = trace.before(partitioning).nodes
    taken = [
        [first[node.id].target for node in trace.before(each) if node.id in first]
        for each in children(trace, lowering, "graph")
    ]
    assert sorted(taken) == [["aten.relu.default"], ["aten.sigmoid.default"]]
    assert_same_graph(trace.final(lowering.graph), lowered.graph)


def test_lowering_a_model_again_starts_a_new_graph():
    program = exported(lambda fc, x: fc(x), fc=torch.nn.Linear(4, 4))
    with watching() as seen:
        to_edge(program)
        to_edge(program)
    first, second = children(seen.trace, None, "stage")
    assert [info.name for info in seen.trace.graphs.values()] == ["forward", "forward (2)"]
    assert effect(seen.trace, first) == effect(seen.trace, second)
