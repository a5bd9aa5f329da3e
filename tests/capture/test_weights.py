"""Weights are told apart by their content, at no cost to the weights themselves."""

import zlib

import pytest
import torch

from passviz.capture.snapshots import constants
from passviz.capture.snapshots.constants import Fingerprints


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 0, 2)])
def test_a_weight_read_in_pieces_has_the_checksum_of_its_elements_in_order(order, monkeypatch):
    monkeypatch.setattr(constants, "_PIECE_BYTES", 16)
    weight = torch.arange(-5.0, 100).reshape(3, 5, 7).permute(order)
    constant = Fingerprints().of(weight)
    assert constant.digest == f"{zlib.crc32(weight.contiguous().numpy()):08x}"
    assert (constant.low, constant.high) == ("-5", "99")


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
