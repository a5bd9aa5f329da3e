import runpy
import sys
import traceback
import zipfile

import pytest
import torch
from msgspec.structs import replace
from torch import nn
from torch.export import Dim

from benchmarks import planting
from passviz.errors import InputError
from passviz.interpret.isolation import isolated
from passviz.protocol.request import Numerics
from passviz.tools.reduce.repro import signs
from passviz.tools.reduce.result import node_count
from passviz.tools.reduce.search import reduce
from passviz.tools.reduce.text import reduction_lines
from tests.models import Function, exported
from tests.tools.check import cases
from tests.tools.check.cases import differs_from_eager


def deep():
    def forward(self, x):
        for index, layer in enumerate(self.layers):
            x = layer(x)
            x = x.tanh() if index == 1 else x.sin() if index == 3 else x.abs()
        return x, x + 1

    layers = nn.ModuleList(nn.Linear(3, 3) for _ in range(5))
    return exported(Function(forward, layers=layers), 2, 3)


def ops(reduced):
    graph = torch.export.load(reduced.model).graph
    return [node.target._opname for node in graph.nodes if hasattr(node.target, "_opname")]


def script_shows_it(reduced):
    """In a fork, which saves the imports, and in which passviz cannot be imported."""

    def run():
        sys.modules.update({name: None for name in sys.modules if name.startswith("passviz")})
        try:
            runpy.run_path(str(reduced.script), run_name="__main__")
        except Exception:
            return traceback.format_exc()
        return "It did not fail."

    output = isolated(run, 300)
    assert [sign for sign in signs(reduced.trace, reduced.fault) if sign not in output] == [], (
        output
    )
    return True


@pytest.fixture
def shrink(trial_runner, tmp_path):
    def shrink(request, **options):
        return reduce(trial_runner, request, tmp_path / "it's small.pt2", verify=False, **options)

    return shrink


def test_the_current_node_leads_straight_to_its_op_with_its_real_input(shrink, lowering):
    request = lowering("TanhIsSigmoid", model=deep)
    reduced = shrink(request)
    assert (ops(reduced), reduced.culprit) == (["tanh"], "TanhIsSigmoid")
    assert reduced.runs <= 3
    whole = torch.export.load(request.recipe.model)
    weights, (x,) = whole.state_dict, whole.example_inputs[0]
    for layer in ("layers.0", "layers.1"):
        real = nn.functional.linear(x, weights[f"{layer}.weight"], weights[f"{layer}.bias"])
        x = real.abs()
    assert torch.equal(torch.export.load(reduced.model).example_inputs[0][0], real)
    assert script_shows_it(reduced)


def test_it_does_not_drift_to_another_error(shrink, lowering):
    reduced = shrink(lowering("RefusesShortChains"))
    assert ops(reduced) == ["relu", "sin"]
    assert reduced.fault.summary.endswith(": a sine")


def test_the_nodes_between_two_that_the_fault_needs_are_dropped(shrink, lowering):
    reduced = shrink(lowering("RefusesSinAfterTanh"))
    assert ops(reduced) == ["tanh", "sin"]


def test_dynamic_sizes_stay_dynamic(shrink, lowering):
    def dynamic_wave():
        model = Function(lambda self, x: x.relu().sin().relu())
        return exported(model, 4, 3, dynamic={0: Dim("batch", max=8)})

    assert ops(shrink(lowering("RefusesDynamicSin", model=dynamic_wave))) == ["sin"]


def test_the_script_keeps_switches_and_placed_passes(shrink, lowering):
    passes = ("RefusesTanh", "TanhIsSigmoid@after:RefusesTanh#1")
    off = {"RefusesTanh": False, "remove_unused_parameters_pass": False}
    reduced = shrink(lowering(*passes, backend="portable", option_switches=off))
    assert "run_on_runtime" in reduced.script.read_text()
    assert script_shows_it(reduced)


def test_a_fault_in_state_keeps_its_buffer_and_its_pass(shrink, lowering, trial_runner, tmp_path):
    request, pte = lowering(model=cases.previous_total, backend="portable"), tmp_path / "plain.pte"
    trial_runner.lower(replace(request, program=str(pte)))
    if not differs_from_eager(pte, torch.export.load(request.recipe.model)):
        pytest.skip("this release of ExecuTorch does not have the fault")
    reduced = shrink(request)
    assert reduced.culprit == "RemoveToCopyPass"
    assert "add_" in ops(reduced)
    assert "abs" not in ops(reduced)
    assert script_shows_it(reduced)


@pytest.mark.parametrize(
    ("plant", "kind"),
    [("StaleShape", "stale-meta"), ("BreaksEnsures", "postcondition")],
)
def test_the_script_looks_for_a_fault_that_stops_no_lowering(shrink, lowering, plant, kind):
    reduced = shrink(lowering(f"{planting.__file__}:{plant}_0"))
    assert (reduced.fault.kind, len(ops(reduced))) == (kind, 1)
    assert script_shows_it(reduced)


def scaled():
    scale = nn.Parameter(torch.tensor([42.0, -1.5, 3.25]))
    return exported(Function(lambda self, x: (x.relu() * self.scale).sin(), scale=scale), 3)


def test_random_weights_leave_the_users_out_of_the_file(shrink, lowering):
    reduced = shrink(lowering("RefusesShortChains", model=scaled), random_weights=True)
    assert (reduced.weights, ops(reduced)) == ("random", ["mul", "sin"])
    own = torch.tensor([42.0, -1.5, 3.25]).numpy().tobytes()
    with zipfile.ZipFile(reduced.model) as archive:
        assert not any(own in archive.read(name) for name in archive.namelist())


def test_weights_that_the_fault_needs_are_kept_and_the_user_is_told(shrink, lowering):
    reduced = shrink(lowering("RefusesTheAnswer", model=scaled), random_weights=True)
    assert (reduced.weights, ops(reduced)) == ("own", ["mul"])
    assert any("holds your own" in line.plain for line in reduction_lines(reduced))
    assert script_shows_it(reduced)


def test_a_model_that_cannot_shrink_is_saved_with_the_given_inputs(shrink, lowering, tmp_path):
    def one_tanh():
        return exported(nn.Tanh(), 3)

    torch.save((torch.ones(3),), tmp_path / "inputs.pt")
    request = lowering("TanhIsSigmoid", model=one_tanh)
    reduced = shrink(replace(request, numerics=Numerics(str(tmp_path / "inputs.pt"))))
    assert torch.export.load(reduced.model).example_inputs[0][0].tolist() == [1, 1, 1]
    assert "No smaller model" in reduced.notes[0]


def test_a_pass_that_kills_the_process_is_a_fault_like_any_other(shrink, lowering):
    assert ops(shrink(lowering("Aborts", model=scaled))) == ["sin"]


def test_ctrl_c_keeps_the_smallest_model_so_far(shrink, lowering, ctrl_c_after):
    ctrl_c_after("the same fault")
    reduced = shrink(lowering("RefusesSinAfterTanh"))
    assert reduced.stopped
    assert len(torch.export.load(reduced.model).graph.nodes) == node_count(reduced.trace)
    assert node_count(reduced.trace) < reduced.nodes_before
    assert reduced.script.is_file()


def test_a_healthy_model_is_refused_and_nothing_is_written(shrink, lowering, tmp_path):
    with pytest.raises(InputError, match="no fault to keep"):
        shrink(lowering("Harmless"))
    assert not list(tmp_path.iterdir())
