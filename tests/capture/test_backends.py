"""Each backend runs its real flow as far as what is installed allows."""

import hashlib
import os
import sys
from importlib.util import find_spec

import pytest
import torch
from torch import nn

from passviz.analysis.diff import diff
from passviz.backends import load_backend
from passviz.errors import InputError
from passviz.protocol.request import Numerics
from passviz.trace import Recipe
from tests import models

PLUGIN = """
from executorch.exir import to_edge
from passviz.backends import Backend

BACKEND = Backend(lambda program, passes: to_edge(program).to_executorch())
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    program = models.exported(nn.Sequential(nn.Linear(4, 4), nn.ReLU()), 1, 4)
    return models.saved(program, tmp_path_factory.mktemp("backends") / "model.pt2")


def ran(trace):
    return {step.name for step in trace.steps if step.kind == "pass"}


@pytest.mark.parametrize(
    ("backend", "quantize", "own_pass"),
    [
        ("arm-tosa", False, "DecomposeLinearPass"),
        ("ethos-u85", True, "FoldAndAnnotateQParamsPass"),
        ("cortex-m", True, "ActivationFusionPass"),
        ("vulkan", True, "TagMemoryMetaPass"),
    ],
)
def test_a_backend_lowers_through_its_own_passes(
    record, model, tmp_path, backend, quantize, own_pass
):
    pte = tmp_path / "model.pte"
    trace = record(Recipe(model=model, backend=backend, quantize=quantize), program=str(pte))
    assert own_pass in ran(trace)
    assert ("ReplaceQuantNodesPass" in ran(trace)) == (backend in ("ethos-u85", "cortex-m"))
    assert trace.outcome.program_sha256 == hashlib.sha256(pte.read_bytes()).hexdigest()


def test_qualcomm_without_its_sdk_records_up_to_partitioning(record, tmp_path):
    if not find_spec("cpuinfo") or "QNN_SDK_ROOT" in os.environ:
        pytest.skip("needs passviz[qualcomm], and no SDK")
    program = models.exported(models.Function(lambda self, x: torch.avg_pool1d(x, 2)), 1, 2, 8)
    model = models.saved(program, tmp_path / "pool.pt2")
    trace = record(Recipe(model=model, backend="qualcomm", quantize=True))
    # It finds its nodes only after a strict export, which upstream's flow begins with.
    assert diff(trace, trace.step("AnnotateAvgPool1D")).changed
    assert [each.name for each in trace.graphs.values()] == ["forward"]
    assert {"FoldQDQ", "ResolveDebugHandle"} <= ran(trace)
    assert trace.outcome.status == "stopped"
    assert "QNN_SDK_ROOT" in trace.outcome.message
    assert not [step for step in trace.steps if step.error]


@pytest.mark.skipif(find_spec("eiq_neutron_sdk") is not None, reason="the SDK is installed")
def test_nxp_without_its_sdk_says_what_is_missing(record, model):
    trace = record(Recipe(model=model, backend="nxp"))
    assert "ConvertReshapingNodesToViewPass" in ran(trace)
    assert trace.outcome.status == "stopped"
    assert "eiq_neutron_sdk" in trace.outcome.message
    with pytest.raises(InputError, match="quantizer needs NXP's eIQ Neutron SDK"):
        record(Recipe(model=model, backend="nxp", quantize=True))


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "passviz.backends.ethos_u", raising=False)
    monkeypatch.setitem(sys.modules, "ethosu.vela", None)
    with pytest.raises(InputError, match=r"pip install 'passviz\[arm\]'"):
        load_backend("ethos-u55")


def test_another_package_can_register_a_backend(tmp_path, monkeypatch):
    (tmp_path / "acme_npu.py").write_text(PLUGIN)
    about = tmp_path / "acme_npu-1.0.dist-info"
    about.mkdir()
    (about / "METADATA").write_text("Name: acme-npu\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text("[passviz.backends]\nacme = acme_npu:BACKEND\n")
    monkeypatch.syspath_prepend(tmp_path)

    lowered = load_backend("acme").lower(models.exported(nn.ReLU(), 2), None)
    assert lowered.buffer[4:6] == b"ET"
    with pytest.raises(InputError, match="Did you mean acme"):
        load_backend("acne")


def targets(trace):
    return {node.target for node in trace.final(1)}


@pytest.fixture(scope="module")
def convolution(tmp_path_factory):
    program = models.exported(nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU()), 1, 3, 6, 6)
    return models.saved(program, tmp_path_factory.mktemp("backends") / "convolution.pt2")


def test_cortex_m_quantizes_convolutions(record, convolution):
    trace = record(
        Recipe(model=convolution, backend="cortex-m", quantize=True), numerics=Numerics()
    )
    assert any(target.startswith("cortex_m.quantized_conv2d") for target in targets(trace))
    assert not [finding.message for finding in trace.findings if finding.severity == "error"]


@pytest.mark.skipif(not find_spec("coremltools"), reason="it has no wheel for this system")
@pytest.mark.parametrize("quantize", [False, True])
def test_core_ml_lowers_to_a_program(record, convolution, quantize):
    trace = record(Recipe(model=convolution, backend="coreml", quantize=quantize))
    assert trace.outcome.status == "done", trace.outcome.message
    assert [each.backend for each in trace.graphs.values()] == ["", "CoreMLBackend"]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="Cadence's passes need Python 3.12")
def test_cadence_swaps_in_its_own_operators(record, convolution):
    trace = record(Recipe(model=convolution, backend="cadence", quantize=True))
    assert trace.outcome.status == "done", trace.outcome.message
    assert any(target.startswith("cadence.quantized_conv") for target in targets(trace))
    assert "FuseQuantDequantToRequantizePass" in ran(trace)


def test_cadence_on_an_old_python_says_which_it_needs(monkeypatch):
    monkeypatch.setattr(sys, "version_info", (3, 11, 0))
    with pytest.raises(InputError, match=r"cadence backend needs Python 3\.12"):
        load_backend("Cadence")
