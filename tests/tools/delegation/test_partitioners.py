"""Partitioners as users write them, for ExecuTorch's demo backend."""

import logging
import operator
import re

import pytest
import torch
from executorch.exir.backend.partitioner import DelegationSpec, Partitioner, PartitionResult
from executorch.exir.backend.test.backend_with_compiler_demo import BackendWithCompilerDemo
from executorch.exir.backend.utils import WhyNoPartition
from executorch.exir.dialects._ops import ops
from torch import fx
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner
from torch.fx.passes.infra.pass_base import PassResult
from torch.fx.passes.infra.pass_manager import PassManager
from torch.fx.passes.operator_support import OperatorSupportBase

from passviz.tools.delegation.result import PartitionerRuns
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
    assert ("removed the tag" in sine["reason"]) == (partitioner is GivesBack)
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


class ReadsWeights(Partitioner):
    """Keeps the real weights, as NXP's does. Those in the program that it is given are fake."""

    def __init__(self, weights):
        super().__init__()
        self.weights = weights

    def partition(self, program):
        why = WhyNoPartition(logging.getLogger(__name__))
        for node in program.graph.nodes:
            if node.target != ops.edge.aten.mul.Tensor:
                continue
            weight = self.weights["gain"]
            largest = weight.max().item()
            if largest * 2 > 1 and len(weight) == 2:
                why(node, f"{largest} is too large, in {weight}")
                continue
            node.meta["delegation_tag"] = "tag"
        return PartitionResult(program, {})


@pytest.mark.parametrize("weight", [[0.731259, 0.1], [73125, 1]])
def test_numbers_that_a_partitioner_reads_from_a_weight_are_not_stored(weight):
    class Gain(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = torch.nn.Buffer(torch.tensor(weight))

        def forward(self, x):
            return x * self.gain

    program = torch.export.export(Gain(), (torch.tensor(weight) * 0,))
    trace, _ = lowered(program, ReadsWeights(program.state_dict))
    reason = group(trace, "mul")["reason"]
    assert "`largest * 2 > 1` is true" in reason and "<hidden> is too large, in <hidden>" in reason
    stored = repr(trace.results(PartitionerRuns))
    assert "largest" in stored and not re.search("7312|14625|1.4625", stored)
