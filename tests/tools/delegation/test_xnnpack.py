"""`delegation` on small models, with XNNPACK's own partitioner."""

import copy
import linecache
import re
from collections import Counter

import pytest
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import (
    XnnpackDynamicallyQuantizedPartitioner,
    XnnpackPartitioner,
)
from executorch.devtools.backend_debug import get_delegation_info
from executorch.exir import to_edge_transform_and_lower
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass
from torch import nn

from passviz.tools.delegation.section import section, totals
from passviz.tools.delegation.summary import summarize
from passviz.tools.delegation.text import delegation_rows
from passviz.tools.why.from_trace import examine
from passviz.tools.why.lookup import find_cases
from tests.capture.watching import exported
from tests.tools.delegation.lowering import document, group, lowered


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.query = nn.Embedding(300, 8), nn.Linear(8, 8)
        self.norms = nn.ModuleList([nn.LayerNorm(8), nn.LayerNorm(8)])

    def forward(self, tokens):
        x = self.norms[0](self.words(tokens))[None, None]
        x = nn.functional.scaled_dot_product_attention(self.query(x), x, x, is_causal=True)
        return self.norms[1](x[0, 0]) @ self.words.weight.T


@pytest.fixture(scope="module")
def program():
    return torch.export.export(Reader().eval(), (torch.arange(4),))


@pytest.fixture(scope="module")
def reader(program):
    return lowered(copy.deepcopy(program), XnnpackPartitioner())


@pytest.fixture
def trace(reader):
    return reader[0]


def why(trace, text):
    return examine(trace, find_cases(trace, text, None)[0])


def test_the_counts_and_the_program_are_those_of_an_unrecorded_lowering(program, reader):
    plain = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
    info = get_delegation_info(plain.exported_program().graph_module)
    counts = {op: each for op, each in info.delegation_by_operator.items() if op != "getitem"}
    found = document(reader[0])
    names = (op["name"] for each in found["undelegated"] for op in each["ops"])
    assert Counter(re.sub(r"_\d+$", "", name) for name in names) == {
        op: each.non_delegated for op, each in counts.items() if each.non_delegated
    }
    assert found["partitions"] == info.num_delegated_subgraphs > 1
    assert found["delegated_ops"] == sum(each.delegated for each in counts.values())
    assert reader[1].to_executorch().buffer == plain.to_executorch().buffer


def test_every_group_has_a_reason_and_without_times_the_most_ops_come_first(trace):
    groups = document(trace)["undelegated"]
    assert all(each["reason"] and each["at"] for each in groups)
    assert list(groups[0])[:6] == ["method", "target", "count", "nodes", "reason", "at"]
    assert group(trace, "aten.mm")["work"] == 2 * 4 * 8 * 300
    assert [each["count"] for each in groups] == sorted((g["count"] for g in groups), reverse=True)


def test_ops_are_grouped_by_their_cause_in_the_users_terms(trace):
    first = document(trace)["causes"][0]
    assert first["text"].startswith("scaled_dot_product_attention was decomposed")
    assert set(group(trace, "logical_not")["nodes"]) < set(first["nodes"])
    assert group(trace, "aten.mm")["cause"] == "computed-weight"
    assert group(trace, "embedding")["cause"] == "no-config"
    short = [row.text.plain for row in delegation_rows(trace, summarize(trace), 80, False)]
    assert len(short) <= 23 and any("Untried remedy" in text for text in short)


class Cached(nn.Module):
    """Has a dynamic length, an index that is read from a tensor, and a mutated buffer."""

    def __init__(self):
        super().__init__()
        self.table, self.total = nn.Buffer(torch.randn(16, 4)), nn.Buffer(torch.zeros(2, 2))

    def forward(self, x, start):
        first = start.item()
        torch._check(first >= 0)
        torch._check(first + x.shape[0] <= 16)
        self.total.add_(self.table[0].erf().view(2, 2).erf())
        rows = x + self.table.narrow(0, first, x.shape[0])
        return rows.view(x.shape[0], 2, 2).mean(-1)


@pytest.fixture(scope="module")
def cached():
    inputs = torch.randn(3, 4), torch.tensor(1)
    sizes = {0: torch.export.Dim("length", max=8)}, None
    program = torch.export.export(Cached(), inputs, dynamic_shapes=sizes)
    partitioners = XnnpackPartitioner(), XnnpackDynamicallyQuantizedPartitioner()
    return lowered(program, *partitioners, finish=True)


def test_the_count_is_that_of_the_finished_programs_kernel_calls(cached):
    trace, program = cached
    [chain] = program.executorch_program.execution_plan[0].chains
    kinds = Counter(type(each.instr_args).__name__ for each in chain.instructions)
    found = document(trace)
    assert (found["cpu_ops"], found["partitions"]) == (kinds["KernelCall"], kinds["DelegateCall"])
    assert not any("assert" in each["target"] for each in found["undelegated"])


def test_a_dynamic_size_is_the_cause_only_where_it_decided(cached):
    causes = {each["kind"]: each for each in document(cached[0])["causes"]}
    assert causes["dynamic-size"]["text"] == "x.shape[0] is dynamic."
    assert group(cached[0], "view_copy")["cause"] == "dynamic-size"
    assert group(cached[0], "slice_copy")["cause"] == "data-dependent"
    assert group(cached[0], "mean")["cause"] == "rejected"


def test_the_partitioner_that_tested_the_op_is_cited_and_not_one_that_is_off_for_it(cached):
    mean = group(cached[0], "mean")
    assert "4D tensors" in mean["reason"]
    assert "enabled_precision_types" in mean["partitioners"][1]["reason"]
    assert why(cached[0], "op:mean").at == mean["at"]


def test_a_stock_layer_is_shown_by_its_module_and_not_by_a_line_of_torch():
    program = torch.export.export(nn.Sequential(nn.LayerNorm(4)), (torch.randn(2, 4),))
    trace, _ = lowered(program, XnnpackPartitioner())
    shown = "\n".join(r.text.plain for r in delegation_rows(trace, summarize(trace), 80, False))
    assert "in the module 0" in shown and "normalization.py" not in shown


@torch.library.custom_op("delegation_test::bump", mutates_args=["x"])
def bump(x: torch.Tensor) -> None:
    x.add_(1)


def test_the_op_inside_auto_functionalized_is_named():
    def bumped(x):
        bump(y := x.sigmoid())
        return y

    trace, _ = lowered(exported(bumped), XnnpackPartitioner())
    assert [each["target"] for each in document(trace)["undelegated"]] == ["bump.default"]


def test_each_op_has_its_module_and_line_and_whether_it_splits(trace):
    norms = group(trace, "layer_norm")
    assert norms["count"] == 2 and "no config" in norms["reason"]
    assert {op["module"] for op in norms["ops"]} == {"norms.0", "norms.1"}
    assert "@ self.words.weight.T" in group(trace, "aten.mm")["ops"][0]["model_source"]
    assert group(trace, "logical_not")["splitting"] == 2
    assert group(trace, "embedding")["splitting"] == 0


def test_a_product_with_a_computed_weight_is_refused_for_that(trace):
    answer = why(trace, "op:mm")
    last = answer.conditions[-1]
    assert "is_param_node(ep, weight_node)" in linecache.getline(last.path, last.first_line)
    assert answer.at == group(trace, "aten.mm")["at"] == last.at


def test_attention_is_answered_for_by_the_ops_that_do_its_work(trace):
    answer = why(trace, "scaled_dot_product_attention")
    working = [(each.target, each.answer.verdict) for each in answer.replacements]
    assert working == [("aten.bmm.default", "delegated")] * 2 + [
        ("aten._softmax.default", "delegated")
    ]


def test_the_panels_rows_lead_to_nodes_that_are_there(trace):
    panel = section(trace, 100)
    assert "stay on the CPU" in panel.rows[0].text.plain and not panel.needs_rerun
    places = [row for row in panel.rows if row.node]
    assert len({row.node for row in places}) >= totals(trace)["ops on the CPU"] > 10
    for row in places:
        step = trace.step(row.step)
        graphs = trace.before(step, row.graph), trace.after(step, row.graph)
        assert any(row.node in graph.nodes for graph in graphs)


class SigmoidToErf(ExportPass):
    def call_operator(self, op, args, kwargs, meta):
        op = ops.edge.aten.erf.default if op == ops.edge.aten.sigmoid.default else op
        return super().call_operator(op, args, kwargs, meta)


def test_the_pass_that_made_a_node_ineligible_is_named():
    trace, _ = lowered(exported(torch.sigmoid), XnnpackPartitioner(), passes=[SigmoidToErf()])
    earlier = group(trace, "erf")["ops"][0]["earlier"]
    assert (earlier["name"], earlier["from"]) == ("SigmoidToErf", "aten.sigmoid.default")
    assert earlier["text"].endswith("which XnnpackPartitioner has a config for.")
    assert document(trace)["causes"][0]["text"].startswith("Your pass SigmoidToErf created")
    assert document(trace)["answer"] == "Nothing was delegated: the CPU runs 1 op."


def test_an_op_that_sits_inside_a_branch():
    def choose(x):
        return torch.cond(x.sum() > 0, lambda x: x.relu(), lambda x: x.sigmoid(), (x,))

    trace, _ = lowered(exported(choose), XnnpackPartitioner())
    assert "inside a branch" in group(trace, "relu")["reason"]
    answer = why(trace, "op:relu")
    assert (answer.verdict, answer.graph) == ("in-branch", "forward/true_graph_0")
