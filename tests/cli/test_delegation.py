"""`delegation`, and `why` and `blame` on a script of two methods."""

import sysconfig
from contextlib import nullcontext
from pathlib import Path

import pytest

TWO_METHODS = """
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass


class SubToAdd(ExportPass):
    def call_operator(self, op, args, kwargs, meta):
        if op == ops.edge.aten.sub.Tensor:
            op = ops.edge.aten.add.Tensor
        return super().call_operator(op, args, kwargs, meta)


class Score(torch.nn.Module):
    def forward(self, x):
        return x.relu().erf()


models = {"embed": torch.nn.ReLU(), "score": Score()}
methods = {name: torch.export.export(each, (torch.randn(2),)) for name, each in models.items()}
to_edge_transform_and_lower(methods, [SubToAdd()], [XnnpackPartitioner()])
"""


@pytest.fixture(autouse=True)
def warm(runner, monkeypatch):
    monkeypatch.setattr("passviz.cli.source.Recording", runner.start)
    monkeypatch.setattr("passviz.tools.why.command.Runner", lambda: nullcontext(runner))


def test_a_script_with_two_methods(cli):
    Path("export.py").write_text(TWO_METHODS)
    found = cli.json("delegation", "export.py", "-o", "t.passviz")
    [left] = found["undelegated"]
    assert (found["partitions"], left["method"], left["target"]) == (2, "score", "aten.erf.default")
    stored = Path("t.passviz").read_text()
    assert "config_partitioner.py" in stored and sysconfig.get_path("purelib") not in stored
    assert "Fully delegated" in cli("delegation", "t.passviz", "--method", "embed").stdout

    answer = cli.json("why", "t.passviz", "op:erf")
    assert (answer["verdict"], answer["method"]) == ("no-config", "score")
    assert answer["node"] == left["nodes"][0] == cli.json("blame", "t.passviz", "op:erf")["node"]
    assert "--method" in cli("why", "t.passviz", "op:relu").stderr
    assert cli.json("why", "t.passviz", "op:relu", "--method", "score")["method"] == "score"
    assert "matches 'op:tanh'" in cli("why", "t.passviz", "op:tanh", code=2).stderr

    assert "--yes" in cli("why", "t.passviz", "op:erf", "--by", "SubToAdd", code=2).stderr
    answer = cli.json("why", "t.passviz", "op:erf", "--by", "SubToAdd", "--yes")
    assert "`op == ops.edge.aten.sub.Tensor` is false" in answer["reason"]


def test_a_trace_without_reasons_gives_the_ops_and_asks_before_it_runs(cli):
    Path("export.py").write_text(TWO_METHODS)
    cli("record", "export.py", "-o", "t.passviz")
    found = cli.json("delegation", "t.passviz")
    assert not found["has_reasons"] and found["undelegated"][0]["reason"] is None
    assert "no config" in cli.json("delegation", "t.passviz", "--yes")["undelegated"][0]["reason"]
    assert cli.json("why", "t.passviz", "op:erf", "--yes")["verdict"] == "no-config"


def test_a_finished_program_is_timed_unless_that_is_declined(cli):
    Path("export.py").write_text(f"{TWO_METHODS.rstrip()}.to_executorch()")
    timed = cli.json("delegation", "export.py")
    assert 0 < timed["cpu_seconds"] == timed["causes"][0]["seconds"] < timed["seconds"]
    assert "of the measured time" in timed["answer"]
    counted = cli.json("delegation", "export.py", "--no-time")
    assert counted["seconds"] is None and "%" not in counted["answer"]


def test_the_sample(cli, sample_path):
    shown = cli("delegation", sample_path("delegation")).stdout
    assert shown.startswith("4 of 8 ops stay on the CPU")
    assert "scores = x @ self.embed.weight.t()" in shown


def test_a_lowering_that_failed_has_nothing_to_report(cli, sample_path):
    shown = cli("delegation", sample_path("crash")).stdout
    assert shown.startswith("The lowering failed in") and "nothing to report" in shown
