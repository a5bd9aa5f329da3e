"""Weights are told apart by their content, at no cost to the weights themselves."""

import zlib
from functools import partial

import pytest
import torch
from executorch.exir.program._program import _transform
from torch.fx.passes.infra.pass_base import PassBase, PassResult

import passviz
from passviz.capture.snapshots import constants
from passviz.capture.snapshots.constants import Fingerprints


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 0, 2)])
def test_a_weight_read_in_pieces_has_the_checksum_of_its_elements_in_order(order, monkeypatch):
    monkeypatch.setattr(constants, "_PIECE_BYTES", 16)
    weight = torch.arange(-5.0, 100).reshape(3, 5, 7).permute(order)
    constant = Fingerprints().of(weight)
    assert constant.digest == f"{zlib.crc32(weight.contiguous().numpy()):08x}"
    assert not constant.uniform
    assert Fingerprints().of(torch.full((3, 5, 7), 2.0).permute(order)).uniform


def test_a_trace_holds_neither_the_value_of_a_small_weight_nor_its_whole_checksum():
    module = Scales()
    module.scale = torch.nn.Parameter(torch.tensor(0.731234))
    graph_module = torch.export.export(module, (torch.ones(4),)).module()
    for node in graph_module.graph.nodes:
        node.meta["kept"] = module.scale.detach(), module.scale.detach().reshape(1).numpy() * [1, 1]
    with passviz.record() as recording:
        Idle()(graph_module)
    text = recording.path.read_text()
    assert "0.7312" not in text
    assert f"{zlib.crc32(module.scale.detach().numpy().tobytes()):08x}" not in text
    assert any(node.binding.constant for node in recording.trace.final(1) if node.binding)


def test_one_element_edited_behind_torchs_back_is_seen():
    weight, fingerprints = torch.zeros(1000, 1000), Fingerprints()
    view = weight.numpy()
    before = fingerprints.of(weight)
    view[617, 3] = 1e-30
    fingerprints.forget()
    assert fingerprints.of(weight).digest != before.digest


def test_a_weight_can_still_be_resized():
    weight = torch.ones(4)
    Fingerprints().of(weight)
    assert weight.resize_(400).shape == (400,)


@pytest.mark.parametrize("dtype", [torch.bool, torch.bfloat16, torch.complex64, torch.uint16])
def test_every_kind_of_weight_has_a_checksum(dtype):
    fingerprints = Fingerprints()
    ones, zeros = (fingerprints.of(torch.full((), value).to(dtype)) for value in (1, 0))
    assert ones.digest != zeros.digest


class Scales(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(4))

    def forward(self, x):
        return x * self.scale


@pytest.mark.parametrize("how", ["in place", "replaced", "new data"])
@pytest.mark.parametrize("node", ["placeholder", "get_attr"])
def test_a_weight_that_changes_between_two_passes_is_the_work_of_neither(node, how):
    program = torch.export.export(Scales(), (torch.ones(4),))
    weights, run = program.state_dict, partial(_transform, program, Idle(), Idle())
    if node == "get_attr":
        module = program.module()
        weights, run = module._parameters, partial(Idle(), module)
    with passviz.record() as recording:
        run()
        if how == "in place":
            weights["scale"].detach().mul_(2)
        elif how == "replaced":
            weights["scale"] = torch.nn.Parameter(torch.zeros(4))
        else:
            weights["scale"].data = torch.zeros(4)
        run()
    trace = recording.trace
    changes = [(s.kind, e.fields) for s in trace.steps for e in trace.edits(s).values()]
    assert changes == [("between", ("value",))]


class Idle(PassBase):
    def call(self, graph_module):
        return PassResult(graph_module, False)
