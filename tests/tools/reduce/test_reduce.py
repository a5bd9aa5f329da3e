import zipfile
from pathlib import Path

import pytest
import torch
from msgspec.structs import replace
from torch import nn
from torch.export import Dim

from benchmarks import planting
from passviz import samples
from passviz.errors import InputError
from passviz.protocol.request import Numerics, Request
from passviz.tools.reduce.result import exported_graphs, node_count
from passviz.tools.reduce.search import reduce
from passviz.tools.reduce.text import reduction_lines
from tests.models import Function, exported
from tests.tools.bisect import passes as bisected
from tests.tools.check import cases
from tests.tools.check.cases import differs_from_eager
from tests.tools.reduce import passes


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


@pytest.fixture
def script_shows_it(outcome_of):
    return lambda reduced: outcome_of(reduced.script) == "fault"


@pytest.fixture
def shrink(trial_runner, tmp_path):
    def shrink(request, **options):
        return reduce(trial_runner, request, tmp_path / "it's small.pt2", verify=False, **options)

    return shrink


def test_the_current_node_leads_straight_to_its_op_with_its_real_input(
    shrink, script_shows_it, lowering
):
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


def test_the_script_keeps_switches_and_placed_passes(shrink, script_shows_it, lowering):
    names = ("RefusesTanh", "TanhIsSigmoid@after:RefusesTanh#1")
    off = {"RefusesTanh": False, "remove_unused_parameters_pass": False}
    reduced = shrink(lowering(*names, backend="portable", option_switches=off))
    assert "run_on_runtime" in reduced.script.path.read_text()
    assert script_shows_it(reduced)


def test_a_fault_in_state_keeps_its_buffer_and_its_pass(
    shrink, script_shows_it, lowering, trial_runner, tmp_path
):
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
def test_the_script_looks_for_a_fault_that_stops_no_lowering(
    shrink, script_shows_it, lowering, plant, kind
):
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


def test_weights_that_the_fault_needs_are_kept_and_the_user_is_told(
    shrink, script_shows_it, lowering
):
    reduced = shrink(lowering("RefusesTheAnswer", model=scaled), random_weights=True)
    assert (reduced.weights, ops(reduced)) == ("own", ["mul"])
    assert any("your own are written" in line.plain for line in reduction_lines(reduced))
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
    assert reduced.script.path.is_file()


def branching():
    def forward(self, x):
        x = x.exp()
        x = torch.cond(x.sum() > 0, lambda t: t.abs().sin().relu().neg(), lambda t: t * 2 + 1, (x,))
        return x + 1

    return exported(Function(forward), 3)


def test_a_branch_takes_the_place_of_its_cond(shrink, lowering):
    reduced = shrink(lowering(f"{passes.__file__}:RefusesAnySin", model=branching))
    assert (ops(reduced), node_count(reduced.trace)) == (["sin"], 3)


def test_a_cond_that_the_fault_needs_loses_the_other_ops_of_its_branches(
    shrink, lowering, outcome_of, tmp_path
):
    request = lowering(f"{passes.__file__}:RefusesSinInABranch", model=branching)
    reduced = shrink(request, test=tmp_path / "test_it.py")
    branches = exported_graphs(reduced.trace)[1:]
    assert [sum(node.is_call for node in graph) for graph in branches] == [1, 1]
    assert "torch.cond(" in reduced.test.path.read_text()
    assert outcome_of(reduced.test) == "assertion"


def test_a_fixpoint_fault_has_a_script_and_a_test(shrink, outcome_of, tmp_path):
    reduced = shrink(Request(samples.recipe("never-converges")), test=tmp_path / "test_it.py")
    assert (outcome_of(reduced.script), outcome_of(reduced.test)) == ("fault", "assertion")
    text = reduced.test.path.read_text()
    reduced.test.path.write_text(text.replace(" or larger_is_first:", ":"))
    assert outcome_of(reduced.test) == "passes"


def test_a_test_of_a_model_imports_the_pass_from_where_it_lies(
    trial_runner, lowering, outcome_of, tmp_path
):
    own = tmp_path / "own_passes.py"
    own.write_text(Path(bisected.__file__).read_text())
    request = lowering(f"{own}:RefusesTheAnswer", model=scaled, backend="portable")
    reduced = reduce(trial_runner, request, None, verify=False, test=tmp_path / "test_it.py")
    text = reduced.test.path.read_text()
    assert "torch.tensor([42.0, -1.5, 3.25])" in text and str(tmp_path) not in text
    assert outcome_of(reduced.test) == "assertion"
    own.write_text(own.read_text().replace("weight == 42", "weight == 43"))
    assert outcome_of(reduced.test) == "passes"


def test_a_healthy_model_is_refused_and_nothing_is_written(shrink, lowering, tmp_path):
    with pytest.raises(InputError, match="no fault to keep"):
        shrink(lowering("Harmless"))
    assert not list(tmp_path.iterdir())
