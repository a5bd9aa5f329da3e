from contextlib import suppress
from pathlib import Path

import pytest
import torch
from executorch.exir import to_edge_transform_and_lower
from msgspec.structs import replace
from torch import nn
from torch.export import Dim

from benchmarks import planting
from passviz import samples
from passviz.backends import load_backend
from passviz.errors import InputError
from passviz.protocol.request import Numerics, Request
from passviz.tools.reduce.result import exported_graphs, node_count
from passviz.tools.reduce.search import reduce
from passviz.tools.reduce.text import reduction_lines
from passviz.worker.quantize import quantize
from tests.models import Function, exported
from tests.tools.bisect import passes as bisected
from tests.tools.check import cases
from tests.tools.check.cases import differs_from_eager
from tests.tools.reduce import passes
from tests.tools.reduce.scripts import published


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
    reduced = shrink(request, keep_values=True)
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


def test_the_test_is_the_model_the_one_faulty_pass_and_an_assertion(
    shrink, outcome_of, lowering, tmp_path
):
    names = ("Harmless", "RefusesTanh", "TanhIsSigmoid@after:RefusesTanh#1")
    request = lowering(*names, backend="portable", option_switches={"RefusesTanh": False})
    reduced = shrink(request, test=tmp_path / "test_it.py")
    text = reduced.test.path.read_text()
    assert "edge.transform([TanhIsSigmoid()])" in text and "Harmless" not in text
    assert text.count("assert") == 1 and len(text.splitlines()) <= 30
    assert (outcome_of(reduced.script), outcome_of(reduced.test)) == ("fault", "assertion")


def test_a_fault_that_needs_a_switch_keeps_it(shrink, outcome_of, lowering):
    names = (f"{passes.__file__}:SinToTanh", "ByIdentities", f"{passes.__file__}:RefusesAnyCos")
    reduced = shrink(lowering(*names, option_switches={"SinToTanh": False, "NoSuchPass": False}))
    assert 'passviz.record(switches="SinToTanh:off")' in reduced.script.path.read_text()
    assert outcome_of(reduced.script, with_passviz=True) == "fault"


def test_a_pass_that_fails_only_where_it_is_placed_is_run_by_the_command(
    shrink, lowering, outcome_of
):
    request = lowering(f"{passes.__file__}:RefusesSpecs@after:SpecPropPass", backend="portable")
    script = shrink(request).script
    assert ":RefusesSpecs@after:SpecPropPass" in script.path.read_text()
    assert outcome_of(script, with_passviz=True) == "fault"


def test_a_quantized_xnnpack_flow_is_written_as_its_few_calls(
    shrink, outcome_of, lowering, tmp_path
):
    request = lowering(model=cases.shifted_lookup, backend="xnnpack", quantize=True)
    with suppress(RuntimeError):
        quantize(cases.shifted_lookup(), load_backend("xnnpack").quantizer())
        pytest.skip("this release of ExecuTorch does not have the fault")
    reduced = shrink(request, test=tmp_path / "test_it.py")
    text = reduced.test.path.read_text()
    assert "XNNPACKQuantizer().set_global(get_symmetric_quantization_config(" in text
    assert "def lower" not in text
    assert (outcome_of(reduced.script), outcome_of(reduced.test)) == ("fault", "assertion")


def test_a_fault_in_state_keeps_its_buffer_and_its_pass(
    shrink, script_shows_it, lowering, tmp_path
):
    request, pte = lowering(model=cases.previous_total, backend="portable"), tmp_path / "plain.pte"
    plain = to_edge_transform_and_lower(torch.export.load(request.recipe.model))
    pte.write_bytes(plain.to_executorch().buffer)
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
def test_a_fault_that_only_the_checker_sees_is_left_to_the_checker(
    shrink, outcome_of, lowering, plant, kind
):
    reduced = shrink(lowering(f"{planting.__file__}:{plant}_0"))
    assert (reduced.fault.kind, len(ops(reduced))) == (kind, 1)
    assert outcome_of(reduced.script, with_passviz=True) == "fault"
    assert any("needs passviz" in note for note in reduced.notes)


def scaled():
    scale = nn.Parameter(torch.tensor([42.0, -1.5, 3.25]))
    return exported(Function(lambda self, x: (x.relu() * self.scale).sin(), scale=scale), 3)


def values(*numbers):
    return torch.tensor(numbers).numpy().tobytes()


def test_weights_and_inputs_are_random_by_default(shrink, lowering):
    request = lowering("RefusesShortChains", model=scaled)
    reduced = shrink(request)
    assert (reduced.weights, ops(reduced)) == ("random", ["mul", "sin"])
    assert values(42.0, -1.5, 3.25) not in published(reduced)
    assert values(42.0, -1.5, 3.25) in published(shrink(request, keep_values=True))


def scaled_and_shifted():
    scale = nn.Parameter(torch.tensor([42.0, -1.5, 3.25]))
    shift = nn.Parameter(torch.tensor([0.123, 4.56, -7.89]))
    model = Function(lambda self, x: x.addcmul(self.scale, self.shift), scale=scale, shift=shift)
    return torch.export.export(model, (torch.tensor([9.87, 6.54, 3.21]),))


def test_only_the_weight_that_the_fault_needs_is_kept_and_the_user_is_told(
    shrink, script_shows_it, lowering
):
    reduced = shrink(lowering("RefusesTheAnswer", model=scaled_and_shifted))
    assert (reduced.weights, reduced.real.weights, reduced.real.inputs) == ("own", ("scale",), ())
    assert values(0.123, 4.56, -7.89) not in published(reduced)
    assert values(9.87, 6.54, 3.21) not in published(reduced)
    assert any("real values for scale" in line.plain for line in reduction_lines(reduced))
    assert script_shows_it(reduced)


def test_a_model_that_cannot_shrink_is_saved_with_the_given_inputs(shrink, lowering, tmp_path):
    def one_tanh():
        return exported(nn.Tanh(), 3)

    torch.save((torch.ones(3),), tmp_path / "inputs.pt")
    request = lowering("TanhIsSigmoid", model=one_tanh)
    reduced = shrink(
        replace(request, numerics=Numerics(str(tmp_path / "inputs.pt"))), keep_values=True
    )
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
    assert reduced.weights == "random"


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
    assert outcome_of(reduced.script, with_passviz=True) == "fault"
    assert outcome_of(reduced.test, with_passviz=True) == "assertion"
    text = reduced.test.path.read_text()
    reduced.test.path.write_text(text.replace(" or larger_is_first:", ":"))
    assert outcome_of(reduced.test, with_passviz=True) == "passes"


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
