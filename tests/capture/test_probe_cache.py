"""The cache of loop probes never gives an installed pass other code than its own."""

import linecache
import runpy

import pytest

from passviz.capture.conditions.probes import ConditionProbes
from passviz.capture.loops import probe_insertion, probed_code
from passviz.capture.patches import Patches
from tests.capture.watching import effect, exported, inside, watch

SOURCE = """
import torch
from torch.fx.passes.infra.pass_base import PassBase, PassResult

class Swap(PassBase):
    def call(self, module):
        for node in module.graph.nodes:
            if node.target == torch.ops.aten.sin.default:
                node.target = torch.ops.aten.{}.default
        return PassResult(module, True)
"""


@pytest.fixture
def installed(tmp_path, monkeypatch):
    monkeypatch.setattr(probed_code, "user_cache_path", lambda name: tmp_path / "cache")
    path = tmp_path / "site-packages" / "swap.py"
    path.parent.mkdir()
    path.write_text(SOURCE.format("cos"))
    return path


def loaded(path):
    return runpy.run_path(str(path))["Swap"]()


def recorded(graph_pass):
    """The ops that it leaves, the nodes that each rewrite changed, and its notes."""
    probed_code.compiled.cache_clear()  # as in a new process
    module = exported(lambda x: x.sin().sin()).graph_module
    trace, step, _ = watch(graph_pass, module)
    ops = {str(node.target) for node in module.graph.nodes if node.op == "call_function"}
    return ops, [[*effect(trace, each)[2]] for each in inside(trace, step, "rewrite")], step.notes


def turn_by_turn(op):
    return {f"aten.{op}.default"}, [["sin"], ["sin_1"]], ()


def test_a_second_recording_compiles_nothing(installed, monkeypatch):
    assert recorded(loaded(installed)) == turn_by_turn("cos")
    monkeypatch.delattr(probe_insertion, "compile_probed")
    assert recorded(loaded(installed)) == turn_by_turn("cos")


def test_a_new_release_replaces_the_entry(installed, tmp_path):
    recorded(loaded(installed))
    installed.write_text(SOURCE.format("tanh"))
    assert recorded(loaded(installed)) == turn_by_turn("tanh")
    assert len([*(tmp_path / "cache" / "probes").iterdir()]) == 1


def test_a_pass_that_was_loaded_before_an_upgrade_runs_as_loaded(installed):
    old = loaded(installed)
    recorded(old)
    installed.write_text(SOURCE.format("tanh"))
    ops, _, (note,) = recorded(old)
    assert ops == {"aten.cos.default"}
    assert "loops of Swap.call are unknown" in note


@pytest.mark.parametrize("kept", [0, 100])
def test_an_entry_that_was_cut_short_is_made_again(installed, tmp_path, kept):
    recorded(loaded(installed))
    (entry,) = (tmp_path / "cache" / "probes").iterdir()
    entry.write_bytes(entry.read_bytes()[:kept])
    assert recorded(loaded(installed)) == turn_by_turn("cos")


def test_conditions_are_never_probed_from_the_text_of_an_older_release(installed):
    linecache.getlines(str(installed))
    installed.write_text(SOURCE.format("tanh"))
    call = type(loaded(installed)).call
    code, probes = call.__code__, ConditionProbes(Patches(), object(), lambda callee: True)
    probes.add(call)
    assert (call.__code__, probes.unreadable) == (code, ["Swap.call"])
