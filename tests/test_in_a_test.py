"""passviz inside a pass's own test."""

import pytest
import torch
from executorch.exir import to_edge

import passviz
from passviz.tools.check.live.validity import ValidityCheck
from tests.tools.check import passes


class Wave(torch.nn.Module):
    def forward(self, x):
        return x.cos() + 1


def transformed(graph_pass, **options):
    edge = to_edge(torch.export.export(Wave(), (torch.randn(4),)))
    with passviz.record(**options) as recording:
        edge.transform([graph_pass])
    return recording.trace


def test_a_wrong_pass_fails_the_assertion_with_its_name_node_and_line():
    trace = transformed(passes.SinForCos(), numerics=True)
    assert trace.step("SinForCos").status == "changed"
    assert trace.step("SinForCos#1") is trace.step(trace.step("SinForCos").id)
    with pytest.raises(AssertionError) as failure:
        passviz.assert_clean(trace)
    for fact in ("pass: SinForCos", "aten.sin.default", "line: passes.py:"):
        assert fact in str(failure.value)


def test_a_sound_pass_is_clean_only_if_it_was_checked():
    passviz.assert_clean(transformed(passes.Retrace(), numerics=True))
    passviz.assert_clean(transformed(passes.Retrace(), check=True))
    with pytest.raises(AssertionError, match="never checked"):
        passviz.assert_clean(transformed(passes.Retrace()))


def test_a_block_in_which_no_pass_ran_is_not_clean():
    with passviz.record(check=True) as recording:
        pass
    with pytest.raises(AssertionError, match="no pass ran"):
        passviz.assert_clean(recording.trace)
    passviz.assert_clean(recording.trace, allow_unchecked=True)


def test_an_unknown_step_gets_the_nearest_name():
    with pytest.raises(passviz.InputError, match="Did you mean Retrace"):
        transformed(passes.Retrace()).step("Retrase")


def test_a_checker_that_crashes_never_looks_like_a_clean_lowering(monkeypatch, tmp_path):
    from click.testing import CliRunner

    from passviz.cli import main
    from passviz.tools.check import faults, judge

    baseline = transformed(passes.SinForCos(), numerics=True)
    monkeypatch.setattr(ValidityCheck, "graph_changes", lambda *args: 1 / 0)
    with pytest.raises(Exception) as strict:
        transformed(passes.SinForCos(), numerics=True)
    assert isinstance(strict.value.__cause__ or strict.value, ZeroDivisionError)

    monkeypatch.delenv("PASSVIZ_STRICT")
    trace = transformed(passes.SinForCos(), numerics=True, path=tmp_path / "t.passviz")
    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        passviz.assert_clean(trace)
    result = CliRunner().invoke(main, ["check", str(tmp_path / "t.passviz")])
    assert result.exit_code == 3 and "Inconclusive: passviz itself failed" in result.stdout
    known = faults(baseline)
    assert judge(trace, known[0], baseline, known).verdict == "other"
    assert judge(transformed(passes.SinForCos()), known[0], baseline, known).verdict == "other"


def test_upstreams_passes_are_upstreams_wherever_their_files_lie(monkeypatch):
    from executorch.exir.passes.remove_noop_pass import RemoveNoopPass

    assert transformed(passes.Retrace()).step("Retrace").users
    assert not transformed(RemoveNoopPass()).step("RemoveNoopPass").users
    # As in a source checkout, whose files are in no site-packages.
    monkeypatch.setattr(passes.Retrace, "__module__", "executorch.backends.mine.retrace")
    assert not transformed(passes.Retrace()).step("Retrace").users
