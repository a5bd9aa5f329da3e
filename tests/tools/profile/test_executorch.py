"""Times of real programs on ExecuTorch's runtime. The slow ops are many times slower."""

import pytest
import torch

from passviz import samples
from passviz.analysis.op_times import method_seconds, node_seconds
from passviz.errors import InputError
from passviz.protocol.request import Request
from passviz.tools.profile.document import profile_document
from passviz.tools.profile.heat import heat
from passviz.tools.profile.section import section, totals
from passviz.tools.profile.summary import summarize
from passviz.trace import Recipe

MIXED = """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.wide, self.last = nn.Linear(8, 512), nn.Linear(512, 512), nn.Linear(512, 8)

    def forward(self, x):
        x = self.wide(self.first(x)).erf()
        x = self.last(x)
        return torch.cond(x.sum() > -1e30, lambda y: y.cumsum(1), lambda y: y.atan(), (x,))

rows = torch.export.Dim("rows", max=256)
lower(torch.export.export(Model(), (torch.randn(128, 8),), dynamic_shapes=({0: rows},)))
"""


def methods_of(trace):
    return {each["method"]: each for each in profile_document(summarize(trace), [])["methods"]}


def text_of(trace):
    return " ".join(row.text.plain.strip() for row in section(trace, 120).rows)


@pytest.fixture(scope="module")
def mixed(script, timed):
    return timed(script(MIXED))


def test_the_wide_layer_is_the_slowest_op_inside_the_delegates(mixed):
    inside = [op for op in methods_of(mixed)["forward"]["ops"] if op["module"]]
    assert (inside[0]["module"], inside[0]["where"]) == ("wide", "delegate")
    assert {op["module"] for op in inside} == {"first", "wide", "last"}


def test_a_cpu_op_has_its_line_and_the_reason_that_it_was_not_delegated(mixed):
    (erf,) = (op for op in methods_of(mixed)["forward"]["ops"] if "erf" in op["target"])
    assert erf["where"] == "cpu"
    assert erf["source"].startswith("export.py:")
    assert erf["source"].endswith(".erf()")
    assert erf["reason"]


def test_only_the_branch_that_ran_has_a_time(mixed):
    ops = methods_of(mixed)["forward"]["ops"]
    assert [op["target"] for op in ops if "cumsum" in op["kernel"]] == ["aten.cumsum.out"]
    assert not any("atan" in op["kernel"] for op in ops)


def test_the_ops_and_the_unattributed_time_add_up_slowest_first(mixed):
    method = methods_of(mixed)["forward"]
    seconds = [op["seconds"] for op in method["ops"]]
    assert seconds == sorted(seconds, reverse=True)
    assert sum(seconds) + method["unattributed"] == pytest.approx(method["seconds"])
    assert sum(op["share"] for op in method["ops"]) >= 0.95
    assert totals(mixed) == {"seconds": method["seconds"]}
    assert method_seconds(mixed) == {"forward": method["seconds"]}


def test_the_conditions_are_stated(mixed):
    assert "with 1 thread and the example inputs: float32[128,8]." in text_of(mixed)


def test_rows_lead_to_nodes_that_have_heat(mixed):
    rows = [row for row in section(mixed, 120).rows if row.node]
    assert len(rows) > 5
    for row in rows:
        step = mixed.step(row.step)
        assert row.node in mixed.after(step, row.graph).nodes
        assert row.node in heat(mixed, step, row.graph).nodes
        assert row.node in node_seconds(mixed)


def test_a_partition_of_fast_ops_is_not_coloured_as_hot(mixed):
    (method,) = summarize(mixed)
    for op in (op for op in method.ops if op.module == "last"):
        level = heat(mixed, op.step, op.graph).nodes[op.node.id].level
        assert level == pytest.approx(op.time.seconds / method.ops[0].time.seconds)


def test_timing_leaves_the_program_as_it_is(timed, sample_trace):
    trace = timed(Request(samples.recipe("profile")))
    assert trace.outcome.program_sha256 == sample_trace("profile").outcome.program_sha256
    assert "Ops that were not delegated take" in text_of(trace)
    plain = sample_trace("profile")
    assert section(plain, 80).needs_rerun
    assert totals(plain) == {}


TWO_METHODS = """
class Count(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(1, dtype=torch.long))
        self.register_buffer("table", torch.randn(4, 2))

    def forward(self, x):
        row = self.table.index_select(0, self.calls)
        self.calls.add_(1)
        return x.erf() + row

rows = torch.export.Dim("rows", max=64)
project = torch.export.export(nn.Linear(8, 8), (torch.randn(4, 8),), dynamic_shapes=({0: rows},))
lower({"count": torch.export.export(Count(), (torch.randn(1, 2),)), "project": project})
"""


def test_each_method_gets_the_inputs_that_fit_it_and_as_many_calls_as_it_takes(
    script, timed, tmp_path
):
    torch.save([(torch.randn(60, 8),)], tmp_path / "long.pt")
    methods = methods_of(timed(script(TWO_METHODS), inputs=str(tmp_path / "long.pt"), threads=2))
    assert (methods["project"]["inputs"], methods["project"]["threads"]) == (["float32[60,8]"], 2)
    assert (methods["count"]["inputs"], methods["count"]["runs"]) == (["float32[1,2]"], 3)


def test_inputs_that_fit_no_method_are_refused(timed, tmp_path):
    torch.save([(torch.randn(3),)], tmp_path / "other.pt")
    with pytest.raises(InputError, match="but the model takes"):
        timed(Request(samples.recipe("subgraphs")), inputs=str(tmp_path / "other.pt"))


def test_a_program_that_cannot_run_here_says_so_and_has_no_total(timed):
    trace = timed(Request(Recipe(sample="convnet", backend="vulkan")))
    assert "forward was not timed: the installed runtime has no VulkanBackend" in text_of(trace)
    assert methods_of(trace)["forward"]["seconds"] is None
    assert totals(trace) == {}


def test_an_ethos_u_gets_velas_estimates_for_the_same_program(timed, record, script):
    pytest.importorskip("ethosu.vela")
    request = script(
        """
        from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
        from passviz.backends.ethos_u import U55

        model = nn.Sequential(nn.Conv2d(3, 32, 1), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.MaxPool2d(2))
        x = (torch.randn(1, 3, 16, 16),)
        module = torch.export.export(model, x).module(check_guards=False)
        module = prepare_pt2e(module, U55.quantizer())
        module(*x)
        U55.lower(torch.export.export(convert_pt2e(module), x), None)
        """
    )
    trace = timed(request)
    method = methods_of(trace)["forward"]
    slowest = method["ops"][0]
    assert (slowest["where"], slowest["module"], slowest["kernel"]) == ("npu", "2", "Conv2D")
    assert sum(op["cycles"] for op in method["ops"]) == round(method["seconds"] * 500e6)
    assert "estimates for Ethos-U55-128 at 500 MHz" in text_of(trace)
    assert totals(trace) == {}
    assert trace.outcome.program_sha256 == record(request.recipe).outcome.program_sha256
