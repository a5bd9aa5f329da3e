"""The commands, on real lowerings. Recordings fork from the shared warm worker."""

import hashlib
import json

import pytest
import torch

from passviz.cli.recording_options import RecordingOptions
from passviz.trace import Recipe, load

ONLY = ("--backend", "none", "--dialect", "aten")
PASSES = """
import torch
from executorch.exir.pass_base import PassResult


def Greet(module):
    print("hello from Greet")
    return PassResult(module, False)


def Boom(module):
    raise ValueError("no such luck")


def Spin(module):
    while True:
        pass
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "relu.pt2"
    torch.export.save(torch.export.export(torch.nn.ReLU(), (torch.ones(2, 3),)), path)
    return path


@pytest.fixture(autouse=True)
def warm(runner, monkeypatch, tmp_path):
    monkeypatch.setattr("passviz.cli.source.Recording", runner.start)
    (tmp_path / "mine.py").write_text(PASSES)


def test_record_with_a_pass_a_switch_file_and_a_program(cli, model, tmp_path):
    (tmp_path / "f.cfg").write_text("Boom:off\r\nGreat:on\r\n")
    options = "--backend portable --pass mine.py:Greet --pass mine.py:Boom --pte m.pte"
    result = cli("record", model, *options.split(), "--fusion-switch-file", "f.cfg")
    assert result.stdout == ""
    assert "hello from Greet" in result.stderr
    assert (
        "The switch Great matches no pass that this lowering reached. Did you mean Greet"
        in result.stderr
    )
    trace = load(tmp_path / "relu.passviz")
    assert trace.recipe.passes[0] == f"{tmp_path}/mine.py:Greet"
    assert trace.recipe.model_sha256 == hashlib.sha256(model.read_bytes()).hexdigest()
    program = (tmp_path / "m.pte").read_bytes()
    assert trace.outcome.program_sha256 == hashlib.sha256(program).hexdigest()
    (boom,) = [step for step in trace.steps if step.name == "Boom"]
    assert boom.skip_reason == "Boom:off in f.cfg"


def test_a_failed_lowering_exits_with_1_and_still_prints(cli, model):
    result = cli("steps", model, *ONLY, "--pass", "mine.py:Boom", "--json", code=1)
    error = json.loads(result.stdout)["steps"][-1]["error"]
    assert (error["type"], error["message"], error["at"]) == (
        "ValueError",
        "no such luck",
        "mine.py:12",
    )
    assert "The lowering failed in Boom" in result.stderr


def test_a_pass_that_never_returns_is_stopped_and_its_trace_is_kept(cli, model, tmp_path):
    options = "--pass mine.py:Spin --timeout 2 -o spin.passviz"
    result = cli("record", model, *ONLY, *options.split(), code=1)
    assert "stopped" in result.stderr
    assert load(tmp_path / "spin.passviz").outcome.status == "stopped"


def test_a_run_that_cannot_start_leaves_the_old_trace(cli, model, tmp_path):
    (tmp_path / "old.passviz").write_text('{"passviz":2}')
    result = cli("record", model, *ONLY, "--pass", "mine.py:Gret", "-o", "old.passviz", code=2)
    assert "Greet" in result.stderr
    assert (tmp_path / "old.passviz").read_text() == '{"passviz":2}'


def test_a_switch_applies_to_a_demo_and_compare_finds_it(cli, sample_path):
    cli("demo", "convnet", "--switch", "FuseBatchNormPass:off", "-o", "off.passviz")
    comparison = cli.json("compare", sample_path("convnet"), "off.passviz")
    divergence = comparison["parting"]
    assert (divergence["b"]["name"], divergence["b"]["status"]) == ("FuseBatchNormPass", "skipped")
    assert comparison["same_program"] is False
    assert comparison["a"]["ops"]["aten.convolution.default"] == 2
    assert comparison["b"]["ops"]["aten.convolution.default"] == 4


def test_blame_follows_a_convolution_from_the_model_into_its_delegate(cli, sample_path):
    node = "aten_convolution_default"
    blame = cli.json("blame", sample_path("convnet"), node, "--step", "FuseActivationPass")
    passes = [event["pass"] for event in blame["history"]]
    assert passes.index("FuseBatchNormPass") < passes.index("FuseActivationPass")
    assert "delegated" in [event["event"] for event in blame["history"]]
    assert "self.stem(image)" in blame["model_source"]


def test_a_loop_that_never_converges_shows_its_cycle(cli, sample_path):
    path = sample_path("never-converges")
    assert "hit its limit  cycles every 2 iterations" in cli("steps", path).stdout
    told = "the graph after iteration 2 is the same as before iteration 1"
    assert told in cli("diff", path, "--step", "OrderOperands").stdout


@pytest.mark.parametrize("typed", ["ethos-u55", "Ethos-U55"])
def test_a_backend_may_be_named_in_any_case(typed):
    assert RecordingOptions(backend=typed).request(Recipe()).recipe.backend == "ethos-u55"


def test_a_mistyped_switch_is_an_error_unless_the_lowering_failed_first(cli, model):
    options = ["--backend", "none", "--pass", "mine.py:Greet", "--switch", "Great:off"]
    assert "Did you mean Greet" in cli("steps", model, *options, code=2).stderr
    assert (
        "Great matches no" in cli("steps", model, *options, "--pass", "mine.py:Boom", code=1).stderr
    )
