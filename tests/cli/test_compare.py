"""`compare` as a gate for CI."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from passviz.analysis.metrics import METRICS, Metric, parse_limits
from passviz.trace import Finding, Outcome, Recipe
from passviz.trace.coverage import Coverage
from tests.builder import TraceBuilder, call, output, placeholder

CHAIN = [placeholder(1, "x"), call(2, "relu", 1), output(3, 2)]

SCRIPT = """
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower


class Net(torch.nn.Module):
    def forward(self, x):
        return x.sigmoid().{op}().sigmoid()


exported = torch.export.export(Net(), (torch.randn(4),))
to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch()
"""


def written(name, size=1000, status="done", checks=(), errors=0, nodes=CHAIN, recipe=None):
    built = TraceBuilder(nodes, recipe)
    built.step("pass", "Idle")
    for check in checks:
        built.writer.coverage(Coverage(check))
    for index in range(errors):
        built.writer.finding(Finding("numerics", "error", f"output {index} differs", step=1))
    built.writer.end(Outcome(status, program_size=size))
    Path(name).write_bytes(built.file.getvalue())
    return name


@pytest.mark.parametrize(
    ("amount", "before", "after", "exceeded"),
    [
        ("+2%", 1000, 1020, False),
        ("+2%", 1000, 1021, True),
        ("+2%", 1000, 10, False),
        ("+2%", 0, 1, True),
        ("+0", 3, 3, False),
        ("+0", 4_000_000_000, 4_000_000_001, True),
        ("-0", 3, 2, True),
        ("-1", 32.2, 31.2, False),
        ("-1", 32.2, 31.1, True),
        ("-1", 32.2, 90, False),
        ("-10%", -10, -10.5, False),
        ("-10%", float("inf"), 40, True),
        ("-1", None, 40, None),
    ],
)
def test_a_limit_holds_in_the_direction_of_its_sign(amount, before, after, exceeded):
    limit = parse_limits([f"sqnr={amount}"])["sqnr"]
    assert Metric("sqnr", before, after, limit).exceeded is exceeded


@pytest.mark.parametrize("limit", ["size=+1", "cpu_ops=1", "cpu_ops", "sqnr=-nan", "sqnr=-1dB"])
def test_a_bad_limit_is_refused_before_anything_is_read(cli, limit):
    assert f"--limit {limit} " in cli("compare", "a", "b", "--limit", limit, code=2).stderr


def test_the_exit_code_and_the_json_follow_the_limits(cli):
    pair = "compare", written("a"), written("b", 1030)
    assert cli.json(*pair)["gate"] is None
    cli(*pair, "--limit", "program_bytes=+3%")
    found = cli.json(*pair, "--limit", "program_bytes=+2%", "--limit", "sqnr=-1", code=1)["metrics"]
    assert list(found) == list(METRICS)
    assert found["program_bytes"] == {
        "before": 1000,
        "after": 1030,
        "limit": "+2%",
        "exceeded": True,
    }
    assert found["sqnr"] == {"before": None, "after": None, "limit": "-1", "exceeded": None}
    shown = cli(*pair, "--limit", "program_bytes=+30", "--limit", "sqnr=-1", code=3).stdout
    assert "sqnr was not checked: it is missing from A and B. `passviz accuracy`" in shown


def test_a_lowering_that_ended_early_passes_no_limit(cli):
    pair = "compare", written("a"), written("b", 10, "stopped")
    assert "did not finish in B" in cli(*pair, "--limit", "program_bytes=+0", code=3).stdout


@pytest.mark.parametrize(
    ("checks", "errors", "code"),
    [((), 0, 3), (("graphs",), 0, 3), (("graphs",), 1, 1), (("graphs", "values"), 0, 0)],
)
def test_fewer_checks_do_not_count_as_no_errors(cli, checks, errors, code):
    pair = written("a", checks=("graphs", "values")), written("b", checks=checks, errors=errors)
    cli("compare", *pair, "--limit", "errors=+0", code=code)


def test_changes_to_meta_are_shown_only_with_all(cli):
    tagged = [replace(node, meta=(("tag", "blue"),)) for node in CHAIN]
    pair = "compare", written("a"), written("b", nodes=tagged)
    assert "node.meta differs on 3 nodes" in cli(*pair).stdout
    assert "blue" not in cli(*pair).stdout and "blue" in cli(*pair, "--all").stdout


def test_markdown_keeps_the_users_text_in_its_code_block_and_private_paths_out(cli):
    recipe = Recipe(model="/home/ann/net/m.pt2", calibration="/home/ann/net/batches.pt")
    pair = written("```<b>"), written("b", 1030, recipe=recipe)
    shown = cli("compare", *pair, "--limit", "program_bytes=+0", "--markdown", code=1).stdout
    outside, block, _ = shown.split("\n````")
    assert "| **program_bytes** | **1,000** | **1,030** | **+30 (+3.0%)** | **+0** |" in outside
    assert "<b>" in block and "<b>" not in outside
    assert "batches.pt" in block and "/home/ann" not in shown


def test_an_op_that_falls_off_the_delegate_fails_the_build(cli, runner, monkeypatch):
    monkeypatch.setattr("passviz.cli.source.Recording", runner.start)
    Path("base.py").write_text(SCRIPT.format(op="abs"))
    Path("new.py").write_text(SCRIPT.format(op="erf"))
    limits = "--limit", "cpu_ops=+0", "--limit", "partitions=+1", "--limit", "errors=+0"
    found = cli.json("compare", "base.py", "new.py", *limits, code=1)["metrics"]
    assert found["cpu_ops"] == {"before": 0, "after": 1, "limit": "+0", "exceeded": True}
    assert found["partitions"] == {"before": 1, "after": 2, "limit": "+1", "exceeded": False}
    assert found["errors"] == {"before": 0, "after": 0, "limit": "+0", "exceeded": False}
    assert found["arena_bytes"]["after"] >= 2 * 4 * 4  # the input and the output
