"""Partitioners as users write them, for ExecuTorch's demo backend."""

import operator

import pytest
from executorch.exir.backend.partitioner import DelegationSpec, Partitioner, PartitionResult
from executorch.exir.backend.test.backend_with_compiler_demo import BackendWithCompilerDemo
from executorch.exir.dialects._ops import ops
from torch import fx
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner
from torch.fx.passes.infra.pass_base import PassResult
from torch.fx.passes.infra.pass_manager import PassManager
from torch.fx.passes.operator_support import OperatorSupportBase

from tests.capture.watching import exported, watching
from tests.tools.delegation.lowering import document, group, lowered

SPEC = DelegationSpec(BackendWithCompilerDemo.__name__, [])
SINE = ops.edge.aten.sin.default


class SmallSines(OperatorSupportBase):
    def is_node_supported(self, submodules, node):
        if node.target != SINE:
            return False
        return node.meta["val"].numel() <= 8


class ByCapability(Partitioner):
    def partition(self, program):
        tags = {}
        for found in CapabilityBasedPartitioner(
            program.graph_module, SmallSines(), allows_single_node_partition=True
        ).propose_partitions():
            for node in found.nodes:
                node.meta["delegation_tag"] = f"tag{found.id}"
                tags[f"tag{found.id}"] = SPEC
        return PartitionResult(program, tags)


class ByHand(Partitioner):
    def partition(self, program):
        tags = {}
        for node in program.graph.nodes:
            if node.target != SINE:
                continue
            if node.meta["val"].numel() > 8:
                continue
            node.meta["delegation_tag"] = node.name
            tags[node.name] = SPEC
        return PartitionResult(program, tags)


class GivesBack(Partitioner):
    def partition(self, program):
        sines = [node for node in program.graph.nodes if node.target == SINE]
        for node in sines:
            node.meta["delegation_tag"] = node.name
        for node in sines:
            if node.meta["val"].numel() > 8:
                del node.meta["delegation_tag"]
        return PartitionResult(program, {n.name: SPEC for n in sines if "delegation_tag" in n.meta})


def two_sines():
    return exported(lambda x, y: (x.sin().cos(), y.sin()), (2, 4), (3, 4))


@pytest.mark.parametrize("partitioner", [ByCapability, ByHand, GivesBack])
def test_the_test_that_refused_an_op_is_found_with_its_values(partitioner):
    trace, _ = lowered(two_sines(), partitioner())
    assert operator.itemgetter("partitions", "cpu_ops")(document(trace)) == (1, 2)
    sine = group(trace, "sin")
    assert "node.meta['val'].numel() = 12" in sine["reason"]
    assert ("gave it back" in sine["reason"]) == (partitioner is GivesBack)
    assert sine["at"].startswith("test_partitioners.py:")
    assert "SINE" in group(trace, "cos")["reason"]


def test_each_of_two_partitioners_gives_its_own_reason():
    trace, _ = lowered(two_sines(), ByCapability(), ByHand())
    said = group(trace, "sin")["partitioners"]
    assert [each["partitioner"] for each in said] == ["ByCapability", "ByHand"]
    assert "<= 8` is false" in said[0]["reason"] and "> 8` is true" in said[1]["reason"]


def test_a_fully_delegated_model():
    trace, _ = lowered(exported(lambda x: x.sin()), ByHand())
    assert document(trace)["answer"] == "Fully delegated: 1 op in 1 partition, and none on the CPU."
    assert document(trace)["undelegated"] == []


def test_a_lowering_with_no_partitioner():
    trace, _ = lowered(two_sines())
    assert document(trace)["answer"].startswith("No partitioner ran")
    assert group(trace, "sin")["count"] == 2


def test_graphs_that_are_not_lowered_for_executorch():
    with watching() as seen:
        PassManager([lambda module: PassResult(module, False)])(fx.symbolic_trace(lambda x: -x))
    assert document(seen.trace)["answer"].startswith("Nothing was lowered for ExecuTorch")
