"""`passviz accuracy` on models, scripts and traces."""

import json

import pytest
import torch
from torch import nn

from passviz import samples
from passviz.protocol.request import Request
from passviz.tools.accuracy.result import AccuracyTask
from passviz.tools.accuracy.section import asking, section, totals
from tests import models
from tests.cli.conftest import cli  # noqa: F401
from tests.tools.accuracy import quantizing as q

SCRIPT = """
import sys
import torch
from executorch.exir import to_edge
from tests.tools.accuracy import quantizing as q

def again(program):
    return torch.export.export(q.quantized(program, q.xnnpack()), program.example_inputs[0])

to_edge({"good": again(q.healthy()), "bad": again(q.masked()), "plain": q.healthy()})
sys.exit("no room on the device")
"""


@pytest.fixture
def passviz(cli, runner, monkeypatch):  # noqa: F811
    """The command line, with its recordings forked from the warm worker."""
    monkeypatch.setattr("passviz.cli.source.Recording", runner.start)
    return cli


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, program = tmp_path_factory.mktemp("accuracy"), q.outlier_channel()
    models.saved(program, folder / "float.pt2")
    module = q.quantized(program, q.xnnpack())
    models.saved(torch.export.export(module, program.example_inputs[0]), folder / "int8.pt2")
    models.saved(models.exported(nn.Linear(8, 3), 32, 8), folder / "other.pt2")
    torch.save([torch.randn(32, 8) for _ in range(3)], folder / "samples.pt")
    return folder


def words(result):
    return " ".join(result.stdout.split())


def test_the_demo_names_its_mask_and_its_rows_lead_to_the_node(runner, sample_trace):
    unmeasured = sample_trace("accuracy")
    assert section(unmeasured, 100).needs_rerun and totals(unmeasured) == {}

    request = Request(samples.recipe("accuracy")).with_task(AccuracyTask(trials=1))
    with runner.start(asking(request)) as recording:
        trace = recording.wait()
    rows = section(trace, 100).rows
    assert "The worst layer is add" in rows[0].text.plain
    assert trace.after(trace.step(rows[0].step), rows[0].graph).nodes[rows[0].node].name == "add"
    assert any("A mask of" in row.text.plain for row in rows)
    assert totals(trace)["SQNR (dB)"] < 10
    assert trace.outcome.program_sha256 == unmeasured.outcome.program_sha256


def test_a_model_is_measured_on_real_samples_and_its_trace_keeps_the_answer(passviz, files):
    options = (
        "--calibration",
        files / "samples.pt",
        "--trials",
        2,
        "--metric",
        "Top-1,kl",
        "-o",
        "kept.passviz",
    )
    answer = passviz.json("accuracy", files / "float.pt2", *options)
    worst = answer["layers"][0]
    assert worst.keys() >= {"node", "name", "target", "sqnr", "local_sqnr", "scale", "gain"}
    assert (worst["name"], worst["module"]) == ("linear_1", "1")
    assert answer["sqnr"] < 15 < worst["gain"]
    [method] = answer["methods"]
    assert method["samples"] == 3 and method["metrics"].keys() == {"top1", "kl"}
    assert method["fixes"] == [method["fix"]] and method["fix"]["price"]["file_bytes"]
    assert passviz.json("accuracy", "kept.passviz") == answer


def test_a_model_quantized_elsewhere_needs_its_float_one(passviz, files):
    command = "accuracy", files / "int8.pt2", "--backend", "none"
    assert "add --against FLOAT.pt2" in words(passviz(*command, code=1))

    said = words(passviz(*command, "--against", files / "float.pt2"))
    assert "The worst layer is linear_1" in said and "channel 5" in said
    assert "Only one example input" in said and "No fix was tried" in said

    for wrong, reason in (
        ("other.pt2", "where the quantized model has"),
        ("int8.pt2", "also quantized"),
    ):
        assert reason in passviz(*command, "--against", files / wrong, code=2).stderr


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ("cosin", "Choose from cosine"),
        ("absent.py:score", "no file"),
        ("m.py:", "FILE.py:FUNCTION"),
    ],
)
def test_a_wrong_metric_is_refused_before_anything_runs(passviz, files, metric, message):
    assert message in passviz("accuracy", files / "float.pt2", "--metric", metric, code=2).stderr


def test_a_float_model_has_nothing_to_report(passviz, files):
    command = "accuracy", files / "float.pt2", "--backend", "none"
    assert "forward is not quantized" in words(passviz(*command))
    answer = passviz.json(*command)
    assert (answer["sqnr"], answer["layers"]) == (None, [])


def test_a_script_is_measured_by_method_even_if_it_then_fails(passviz, tmp_path, request):
    root = f"import sys; sys.path.append({str(request.config.rootpath)!r})"
    (tmp_path / "export.py").write_text(root + SCRIPT)
    answer = passviz.json("accuracy", "export.py", "--trials", 0, code=1)
    states = [(each["method"], each["state"]) for each in answer["methods"]]
    assert states == [("bad", "measured"), ("good", "measured"), ("plain", "float")]
    assert (answer["layers"][0]["method"], answer["layers"][0]["name"]) == ("bad", "add")
    assert answer["lowering"] == "failed"


PLACED_PASS = """
import torch
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass

class AddSine(ExportPass):
    def __init__(self, exported_program):
        super().__init__()
        assert exported_program.graph_signature.user_outputs

    def output(self, results, meta):
        sine = ops.edge.aten.sin.default
        return super().output([self.call_operator(sine, (x,), {}, meta) for x in results], meta)
"""


def test_the_price_of_a_fix_includes_a_pass_that_is_placed_in_the_pipeline(
    passviz, files, tmp_path
):
    (tmp_path / "sine.py").write_text(PLACED_PASS)
    placed = f"{tmp_path}/sine.py:AddSine@before:SpecPropPass#1"
    arguments = files / "float.pt2", "--quantize", "--pass", placed, "--trials", "3", "--json"
    [method] = json.loads(passviz("accuracy", *arguments).stdout)["methods"]
    assert method["price"]["file_bytes"] == method["real_file_bytes"]
    assert all(each["price"]["cpu_ops"]["aten::sin"] == 1 for each in (method, method["fix"]))
