"""A partition has its delegate's number, and a step of its own however its backend takes it."""

import pytest
import torch
from executorch.exir import to_edge_transform_and_lower
from executorch.exir.backend.backend_api import to_backend
from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult
from executorch.exir.backend.partitioner import DelegationSpec, Partitioner, PartitionResult
from executorch.exir.pass_base import ExportPass

from tests.capture.watching import edge, exported, watching


class Tidy(ExportPass):
    pass


class TidyingCompiler:
    @classmethod
    def preprocess(cls, program, specs):
        Tidy()(program.graph_module)
        return PreprocessResult(b"tidy")


class InheritingBackend(TidyingCompiler, BackendDetails):
    pass


class AllAtOnceBackend(BackendDetails):
    @staticmethod
    def preprocess(program, specs):
        raise NotImplementedError

    @classmethod
    def preprocess_multimethod(cls, programs, specs):
        for parts in programs.values():
            for program in parts:
                Tidy()(program.graph_module)
        return {name: [PreprocessResult(b"all") for _ in parts] for name, parts in programs.items()}


class EachOpAlone(Partitioner):
    """It tags from the last node to the first, as capability partitioners do."""

    def __init__(self, **backends):
        super().__init__()
        self.backends = backends

    def partition(self, program):
        tags = {}
        for node in reversed(program.graph.nodes):
            for op, backend in self.backends.items():
                if node.name.startswith(f"aten_{op}_"):
                    node.meta["delegation_tag"] = node.name
                    tags[node.name] = DelegationSpec(backend.__name__, [])
        return PartitionResult(program, tags)


def wave(x):
    return x.sin().tanh().cos().sin()


def assert_numbers_agree(trace, method, program):
    (graph,) = [info.id for info in trace.graphs.values() if info.name == method]
    named = {n.target: trace.graphs[n.subgraph].name for n in trace.final(graph) if n.subgraph}
    delegates = [node.target for node in program.graph.find_nodes(op="get_attr")]
    assert len(delegates) > 1
    assert named == {name: name.replace("lowered_module_", "partition ") for name in delegates}


@pytest.mark.parametrize("backend", [InheritingBackend, AllAtOnceBackend])
def test_each_partition_of_each_method_holds_its_own_passes(backend):
    methods = {"forward": exported(wave), "decode": exported(lambda x: x.sin().cos().sin())}
    with watching() as seen:
        lowered = to_edge_transform_and_lower(methods, partitioner=[EachOpAlone(sin=backend)])
    trace = seen.trace
    assert [step.key for step in trace.steps if step.name == "Tidy"] == [
        "to_backend/partition 0/Tidy#1",
        "to_backend/partition 1/Tidy#1",
        "to_backend/partition 0 of decode/Tidy#1",
        "to_backend/partition 1 of decode/Tidy#1",
    ]
    assert len([step for step in trace.steps if step.kind == "graph"]) == 4
    for method in methods:
        assert_numbers_agree(trace, method, lowered.exported_program(method))


@pytest.mark.parametrize(
    "partitioners",
    [
        [EachOpAlone(sin=InheritingBackend, cos=AllAtOnceBackend, tanh=AllAtOnceBackend)],
        [EachOpAlone(cos=AllAtOnceBackend), EachOpAlone(sin=InheritingBackend)],
    ],
    ids=["two backends", "two partitioners"],
)
def test_numbers_agree_with_several_backends(partitioners):
    with watching() as seen:
        lowered = to_edge_transform_and_lower(exported(wave), partitioner=partitioners)
    assert_numbers_agree(seen.trace, "forward", lowered.exported_program())


def test_numbers_agree_where_each_partition_is_lowered_as_it_is_cut():
    program = edge(wave)
    with watching() as seen:
        lowered = to_backend(program, EachOpAlone(sin=InheritingBackend))
    assert_numbers_agree(seen.trace, "forward", lowered)


def test_a_backend_that_fails_fails_in_its_partition(monkeypatch):
    monkeypatch.setattr(Tidy, "call", lambda self, module: torch.cat([]))
    with pytest.raises(ValueError, match="non-empty"), watching() as seen:
        to_edge_transform_and_lower(exported(wave), partitioner=[EachOpAlone(cos=AllAtOnceBackend)])
    failed = [step.name for step in seen.trace.steps if step.status == "failed"]
    assert failed == ["to_backend", "partition 0", "Tidy"]
