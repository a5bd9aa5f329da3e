"""A lowering is clean only if every link from the eager model to its result was checked."""

import numpy as np
import pytest
import torch
from torch import fx, nn
from torch.fx.passes.infra.pass_base import PassBase

import passviz
from benchmarks import healthy_scripts
from passviz.protocol.request import Numerics
from passviz.tools.check import findings, open_gaps, unchecked, verdict
from passviz.trace import Recipe
from passviz.trace.coverage import Coverage
from tests.builder import TraceBuilder, call, output, placeholder
from tests.tools.check import cases
from tests.tools.check.test_checks import mine, wave_of_any_batch


def two_passes(*links, ending="done"):
    builder = TraceBuilder([placeholder(1, "x"), call(2, "relu", 1), output(3, 2)])
    for number, name in enumerate(("tanh", "cos")):
        builder.step("pass", f"Pass{number}", [placeholder(1, "x"), call(2, name, 1), output(3, 2)])
    for each in (Coverage("graphs"), Coverage("values", span=(0, 0)), *links):
        builder.writer.coverage(each)
    return builder.finish(ending)


def same(first, last):
    return Coverage("values", graphs=(1,), span=(first, last))


SKIPPED = Coverage("values", "skipped", "no kernel", "forward", ("Pass1",), (1,), (2, 2))


@pytest.mark.parametrize(
    ("links", "expected"),
    [
        ((same(1, 1), same(2, 2)), "clean"),
        ((same(1, 1),), "inconclusive"),
        ((same(1, 1), SKIPPED), "inconclusive"),
        ((same(1, 1), SKIPPED, same(1, 2)), "clean"),
        ((same(1, 2), Coverage("recording", "skipped", "a child process")), "inconclusive"),
    ],
)
def test_every_changing_step_needs_a_link_that_was_compared(links, expected):
    assert verdict(two_passes(*links)) == expected


def test_a_gap_that_a_longer_link_covers_is_still_listed():
    (gap,) = unchecked(two_passes(SKIPPED, same(1, 2)))
    assert "no kernel" in gap and "covers it" in gap


def test_a_lowering_that_was_stopped_is_inconclusive():
    assert verdict(two_passes(same(1, 2), ending="stopped")) == "inconclusive"


class Refuses(PassBase):
    def call(self, module):
        raise KeyError("no rule")


def test_a_pass_that_raised_is_an_error_although_the_script_caught_it():
    with passviz.record(check=True) as recording, pytest.raises(KeyError):
        Refuses()(fx.symbolic_trace(nn.ReLU()))
    (error,) = findings(recording.trace)
    assert (error.kind, error.severity, error.culprit) == ("crash", "error", "Refuses")
    assert "was caught" in error.message


EXITS = """
    import sys, torch

    def tidy(module):
        for node in module.graph.find_nodes(op="call_module"):
            node.op, node.target = "call_function", torch.relu

    tidy(torch.fx.symbolic_trace(torch.nn.Sequential(torch.nn.ReLU())))
    sys.exit(7)
"""


def test_an_exit_after_a_finished_pass_is_not_that_passes_failure(check, script):
    (error,) = check(script(EXITS), numerics=None).errors
    assert (error.culprit, error.step) == (None, None)
    assert "outside any pass" in error.message and "7" in error.message


def test_constant_outputs_prove_nothing():
    model = nn.Sequential(nn.ReLU(), nn.Linear(3, 2))
    nn.init.zeros_(model[1].weight)
    with passviz.record(numerics=True) as recording:
        module = fx.symbolic_trace(model)
        module(torch.randn(2, 3))
        healthy_scripts.inline_relus(module)
    (gap,) = open_gaps(recording.trace)
    assert "constant" in gap


def test_zeros_as_the_example_do_not_hide_a_fault(check):
    def squared_wave():
        return cases.on(torch.zeros(3), lambda self, x: x * x.cos())

    assert check(squared_wave, passes=mine("SinForCos")).blamed == {"SinForCos"}


def test_each_sample_of_a_numpy_file_or_a_list_is_run(check, tmp_path):
    harmless, telling = np.full((2, 3), np.pi / 4, "float32"), np.ones((5, 3), "float32")
    np.save(tmp_path / "one.npy", harmless)
    np.savez(tmp_path / "named.npz", x=telling)
    torch.save([torch.from_numpy(harmless), torch.from_numpy(telling)], tmp_path / "list.pt")

    def errors(name):
        numerics = Numerics(inputs=str(tmp_path / name))
        return check(wave_of_any_batch, numerics=numerics, passes=mine("SinForCos")).errors

    assert not errors("one.npy")
    assert errors("named.npz")
    assert "on sample 2" in errors("list.pt")[0].message


TWO_METHODS = """
    import torch
    from executorch.exir import to_edge

    def program(size):
        return torch.export.export(torch.nn.Tanh(), (torch.randn(size),))

    to_edge({"short": program(2), "long": program(9)})
"""


def test_inputs_that_do_not_fit_one_method_leave_the_check_inconclusive(check, script, tmp_path):
    torch.save(torch.randn(2), tmp_path / "short.pt")
    result = check(script(TWO_METHODS), numerics=Numerics(inputs=str(tmp_path / "short.pt")))
    assert result.verdict == "inconclusive"
    assert result.gaps.startswith("inputs of long: --inputs does not fit")


@pytest.mark.parametrize(
    "name",
    ["quantization_aware_training", "kv_cache_tried_before_lowering", "training_between_fx_passes"],
)
def test_an_ordinary_workflow_is_clean(check, name):
    result = check(Recipe(script=(healthy_scripts.__file__, name), backend=""))
    assert result.verdict == "clean", (result.errors, result.gaps)


RESETS_EPS = """
    import torch
    from torch import nn

    def to_eval(module):
        norm = torch.ops.aten.batch_norm.default
        for node in module.graph.find_nodes(op="call_function", target=norm):
            node.args = (*node.args[:5], False, 0.1, EPS, True)
        module.recompile()

    module = torch.export.export(nn.BatchNorm1d(3, eps=0.5), (torch.randn(4, 3),)).module()
    to_eval(module)
"""


def test_a_switch_to_evaluation_mode_is_compared_in_that_mode(check, script):
    assert check(script(RESETS_EPS.replace("EPS", "0.5"))).verdict == "clean"
    (error,) = check(script(RESETS_EPS.replace("EPS", "1e-5"))).errors
    assert error.culprit == "to_eval" and "eps was 0.5 and is now 1e-05" in error.message


class SwapsTheActivation(PassBase):
    def call(self, module):
        module.add_submodule("1", nn.GELU())


def test_a_pass_answers_for_a_submodule_that_it_replaces_and_not_for_the_scripts_edits():
    with passviz.record(numerics=True) as recording:
        module = fx.symbolic_trace(
            nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.ReLU(), nn.Dropout(0))
        )
        module(torch.randn(8, 3))
        healthy_scripts.inline_relus(module)
        module.get_submodule("0").weight.data.mul_(2)
        module.add_submodule("1", nn.SELU())
        healthy_scripts.drop_dropouts(module)
        SwapsTheActivation()(module)
    assert [error.culprit for error in findings(recording.trace)] == ["SwapsTheActivation"]
