"""`size` on real lowerings, against the files that ExecuTorch writes for them."""

import dataclasses
import re
import tracemalloc
from functools import cache
from xml.etree import ElementTree

import pytest
import torch
from executorch.exir import to_edge
from executorch.exir._serialize._program import deserialize_pte_binary
from msgspec.structs import replace

import passviz
from passviz.pte.program import program_of
from passviz.render.ink import bytes_text
from passviz.tools.size.document import size_document
from passviz.tools.size.live.arenas import planned_arenas
from passviz.tools.size.live.files import parts_with_nodes
from passviz.tools.size.section import section, totals
from passviz.tools.size.summary import summarize, summarize_file
from passviz.trace import GraphInfo
from tests.builder import TraceBuilder, output, placeholder
from tests.tools.size import lowerings

ALL = (
    "tied",
    "tied_in_a_data_file",
    "tied_and_shared",
    "tied_inside_a_blob",
    "convolutions",
    "quantized",
    "folded",
    "two_methods",
    "float_embedding",
)


@cache
def lowered(name):
    torch.manual_seed(0)
    with passviz.record() as recording:
        manager = getattr(lowerings, name)()
    return recording.trace, manager


def document(trace):
    return size_document(trace, summarize(trace))


def size_of(name):
    return document(lowered(name)[0])


def text(trace, width=200):
    return "\n".join(row.text.plain for row in section(trace, width).rows)


@pytest.mark.parametrize("name", ALL)
def test_the_parts_add_up_to_each_file_and_none_is_unknown(name, tmp_path):
    size, manager = size_of(name), lowered(name)[1]
    manager.save(str(tmp_path / ".pte"))
    manager.write_tensor_data_to_file(tmp_path)
    for file in tmp_path.iterdir():
        own = [part["bytes"] for part in size["parts"] if part["file"] == file.name]
        assert sum(own) == file.stat().st_size
    assert size["program_bytes"] == (tmp_path / ".pte").stat().st_size
    assert {each["file"] for each in size["files"]} == {file.name for file in tmp_path.iterdir()}
    assert "unknown" not in {part["kind"] for part in size["parts"]}


@pytest.mark.parametrize("name", ["tied", "two_methods"])
def test_the_arenas_are_those_in_the_file_and_hold_their_tensors_apart(name):
    plans = deserialize_pte_binary(lowered(name)[1].buffer).program.execution_plan
    asked = {plan.name: plan.non_const_buffer_sizes[1] for plan in plans if plan.name != "ids"}
    arenas = size_of(name)["arenas"]
    assert {arena["method"]: arena["bytes"] for arena in arenas} == asked
    for arena in arenas:
        for time in range(max(tensor["last"] for tensor in arena["tensors"]) + 1):
            alive = [t for t in arena["tensors"] if t["first"] <= time <= t["last"]]
            edges = sorted((t["offset"], t["offset"] + t["bytes"]) for t in alive)
            flat = [0, *(edge for pair in edges for edge in pair), arena["bytes"]]
            assert flat == sorted(flat)
            assert sum(tensor["bytes"] for tensor in alive) <= arena["lower_bound"]
        assert sum(tensor["bytes"] for tensor in arena["peak"]) == arena["lower_bound"]


def test_a_tied_weight_is_stored_twice_under_each_of_its_names():
    size = size_of("tied")
    assert [(p["name"], p["kind"], p["where"]) for p in size["parts"] if p["bytes"] == 6400] == [
        ("words.weight", "constant", "forward"),
        ("scores.weight", "delegate_constant", "forward/partition 0"),
    ]
    [twice] = size["duplicates"]
    assert (twice["names"], twice["bytes"]) == (["words.weight", "scores.weight"], 6400)
    assert twice["identical"]
    assert [copy["step_name"] for copy in twice["copies"]] == [None, "partition"]
    assert totals(lowered("tied")[0])["bytes of extra copies"] == 6400


def test_a_copy_in_a_data_file_counts_and_an_inline_blob_is_no_part_of_the_program():
    size = size_of("tied_in_a_data_file")
    [twice] = size["duplicates"]
    assert {copy["file"] for copy in twice["copies"]} == {".pte", "_default_external_constant.ptd"}
    blobs = [
        [p["bytes"] for p in s["parts"] if p["kind"] == "delegate"] for s in (size, size_of("tied"))
    ]
    assert blobs[0] == blobs[1] != []


def test_a_weight_that_the_cpu_and_a_delegate_share_is_stored_once():
    size = size_of("tied_and_shared")
    assert size["parts"][0]["names"] == ["words.weight", "scores.weight"]
    assert (size["parts"][0]["file"], size["duplicates"]) == ("weights.ptd", [])


def test_a_delegate_that_stores_half_precision_as_float32_is_named():
    [wide] = size_of("half_convolution")["widened"]
    assert (wide["name"], wide["original_bytes"], wide["bytes"]) == ("conv.weight", 1152, 2304)
    assert "by the delegate, during serialization" in text(lowered("half_convolution")[0])


def test_a_copy_inside_a_blob_is_only_an_upper_bound():
    [twice] = size_of("tied_inside_a_blob")["duplicates"]
    assert [copy["in_blob"] for copy in twice["copies"]] == [False, True]
    assert "take up to 6.40 kB" in text(lowered("tied_inside_a_blob")[0])


@pytest.mark.parametrize(("name", "each"), [("convolutions", 2304), ("quantized", 576)])
def test_fused_rearranged_and_quantized_weights_keep_the_models_names(name, each):
    size = size_of(name)
    names = [part["name"] for part in size["parts"] if part["bytes"] == each]
    assert names == ["first.weight", "second.weight", "third.weight"]
    assert size["duplicates"] == size["widened"] == []


def test_scales_are_not_taken_for_their_weight():
    sizes = {part["name"]: part["bytes"] for part in size_of("quantized")["parts"]}
    assert sizes["scales of second.weight"] == 32


@pytest.mark.parametrize("name", ALL)
def test_the_file_alone_gives_the_parts_and_the_peaks_that_the_lowering_does(name):
    def facts(size):
        parts = [(p["kind"], p["bytes"], p["file"], p["dtype"], p["role"]) for p in size["parts"]]
        arenas = {a["method"]: (a["bytes"], a["lower_bound"]) for a in size["arenas"]}
        # The planner holds a branch's operands and results for longer than its instructions do.
        assert arenas.pop("count", None) in (None, (3296, 3296), (3296, 3264))
        copies = [d["wasted"] for d in size["duplicates"] if not d["copies"][-1]["in_blob"]]
        return parts, arenas, copies

    alone = size_document(*summarize_file(program_of(lowered(name)[1]), None))
    assert facts(alone) == facts(size_of(name))
    assert alone.keys() == size_of(name).keys()


def test_the_answer_is_the_float_embedding_that_is_also_the_int4_head():
    size = size_of("float_embedding")
    assert size["answer"].startswith("164 of ")
    assert (
        " kB is the float32 embedding words.weight, which is also stored in packed int4 as "
        "head.weight (20.5 kB)."
    ) in size["answer"]
    parts = {p["name"]: (p["value"], p["bytes"]) for p in size["parts"]}
    assert parts["head.weight"] == ("i4[640,64]", 640 * 64 // 2)
    assert parts["scales of head.weight"] == ("bf16[640,2]", 640 * 2 * 2)


def test_two_quantized_forms_of_a_weight_are_recognised_and_no_step_is_blamed():
    size = size_of("int4_embedding")
    [twice] = size["duplicates"]
    assert [(c["name"], c["value"], c["step"]) for c in twice["copies"]] == [
        ("words.weight", "i4[640,64]", None),
        ("head.weight", "i4[640,64]", None),
    ]
    assert "scales of words.weight" in [part["name"] for part in size["parts"]]


def test_int4_that_takes_a_byte_each_and_zero_points_are_called_so():
    size = size_of("int4_on_the_cpu")
    assert " kB is the unpacked int4 tensor w." in size["answer"]
    named = {part["name"]: part["bytes"] for part in size["parts"] if part["role"]}
    assert named == {"scales of w": 256, "zero points of w": 512}


def test_only_the_values_decide_whether_a_weight_is_stored_again():
    torch.manual_seed(0)
    weight, kernel = torch.randn(64, 64), torch.randn(32, 16, 3, 3)
    angles = torch.arange(64.0)[:, None] / 100 ** (torch.arange(64) / 64)

    def int8(tensor):
        return (tensor * 127 / tensor.abs().amax(1, keepdim=True)).round().to(torch.int8)

    tensors = {
        "weight": weight,
        "transposed": weight.t().contiguous(),
        "half": weight.half(),
        "bfloat16, transposed": weight.t().bfloat16().contiguous(),
        "int8 by column": int8(weight.t()),
        "kernel": kernel,
        "channels last": kernel.permute(0, 2, 3, 1).contiguous(),
        "doubled": 2 * weight,
        "fine-tuned": int8(weight + 0.05 * torch.randn(64, 64)),
        "unrelated": int8(torch.randn(64, 64)),
        "mask": torch.ones(64, 64).tril(),
        "ramp": torch.arange(64, dtype=torch.int8).repeat(64, 1),
        "cos": angles.cos(),
        "sin": int8(angles.sin()),
    }
    with passviz.record() as recording:
        lowerings.with_constants(*tensors.values())
    names = {f"t{i}": name for i, name in enumerate(tensors)}
    found = [{names[n] for n in each["names"]} for each in document(recording.trace)["duplicates"]]
    assert found == [{*list(tensors)[:5]}, {"kernel", "channels last"}]


def test_without_one_large_tensor_the_answer_is_the_largest_kind_of_part():
    answer = size_of("convolutions")["answer"]
    assert (
        " is 6 float32 constants in delegates. The largest is first.weight, at 2.30 kB." in answer
    )


@pytest.mark.parametrize("mode", ["Shared_Sram", "Dedicated_Sram_384KB"])
def test_an_ethos_u_needs_the_memory_that_vela_prints(mode, capfd):
    pytest.importorskip("ethosu.vela")
    with passviz.record() as recording:
        manager = lowerings.ethos_u(mode)
    printed = dict(re.findall(r"Total (.+) used +([\d.]+) KiB", capfd.readouterr().out))
    size = document(recording.trace)
    [npu], [arena] = size["npu"], size["arenas"]
    [alone] = size_document(*summarize_file(program_of(manager), None))["npu"]
    if mode == "Shared_Sram":
        ours = {"SRAM": npu["scratch_bytes"], "Off-chip Flash": npu["weight_bytes"]}
        total, sram = (bytes_text(npu["scratch_bytes"] + n) for n in (arena["bytes"], 0))
        assert f"takes {total}: {sram} of SRAM for the NPU" in size["answer"]
        assert alone == npu
    else:
        ours = {"SRAM": npu["cache_bytes"], "DRAM": npu["scratch_bytes"] + npu["weight_bytes"]}
        assert alone == {**npu, "cache_bytes": None}
    assert {memory: f"{count / 1024:.2f}" for memory, count in ours.items()} == printed


def test_the_pass_that_widened_one_weight_and_transposed_another_is_named():
    size = size_of("folded")
    [wide], [twice] = size["widened"], size["duplicates"]
    assert (wide["name"], wide["original_bytes"], wide["bytes"]) == ("table", 512, 2048)
    assert wide["step_name"] == "constant_prop_pass"
    assert (twice["names"], twice["identical"]) == (["square"], False)
    assert [copy["step_name"] for copy in twice["copies"]] == [None, "constant_prop_pass"]


def test_slices_of_a_weight_are_no_copies_of_it():
    size = size_of("sliced")
    assert [part["bytes"] for part in size["parts"] if part["name"] == "both"] == [1024, 1024]
    assert size["duplicates"] == []


def test_state_unread_constants_and_constant_methods_are_told_apart():
    parts = {part["name"]: part for part in size_of("two_methods")["parts"]}
    assert (parts["total"]["kind"], parts["total"]["where"]) == ("initial_state", "count")
    assert parts["a constant of ids"]["bytes"] == 40
    assert [name for name, part in parts.items() if part["unread"]] == ["unused"]


def test_the_peak_names_its_dynamic_bounds_and_reaches_into_a_branch():
    count, grow = size_of("two_methods")["arenas"]
    assert [tensor["shape"] for tensor in grow["peak"]] == [[64, 1000], [64, 1000]]
    bounds = [(each["of"], each["dimension"], each["upper"]) for each in grow["bounds"]]
    assert bounds == [("x", 0, 64), ("x", 1, 1000)]
    assert [tensor["shape"] for tensor in count["peak"][:2]] == [[100, 4], [100, 4]]
    assert count["bounds"] == []


def test_a_method_narrows_the_arenas_and_leaves_the_file_whole():
    size = document(lowered("two_methods")[0].focused_on("count"))
    assert [arena["method"] for arena in size["arenas"]] == ["count"]
    assert size["parts"] == size_of("two_methods")["parts"]


@pytest.mark.parametrize("name", ALL)
def test_each_row_leads_to_a_node_that_its_step_has(name):
    trace = lowered(name)[0]
    rows = [row for row in section(trace, 80).rows if row.node]
    assert rows
    for row in rows:
        step = trace.step(row.step)
        assert row.node in {
            *trace.after(step, row.graph).nodes,
            *trace.before(step, row.graph).nodes,
        }


def test_the_plan_is_drawn_with_lifetimes_across_and_offsets_up():
    shown = section(lowered("folded")[0], 36)
    assert [row.text.plain[10:] for row in shown.rows if row.drawing][1:] == [
        "┤     BBBBBBBBBB",
        "│     BBBBBBBBBB",
        "│     BBBBBBBBBB",
        "│AAAAAAAAAA░░░░░░░░░░",
        "│AAAAAAAAAA░░░░░░░░░░",
        "│AAAAAAAAAA░░░░░░░░░░",
        "│AAAAAAAAAA░░░░░░░░░░",
        "│AAAAAAAAAA     ▒▒▒▒▒▒▒▒▒▒",
        "│AAAAAAAAAA     ▒▒▒▒▒▒▒▒▒▒",
        "┤AAAAAAAAAA     ▒▒▒▒▒▒▒▒▒▒",
        "└───────▲─────────────────",
        " inputs            outputs",
    ]
    assert len(ElementTree.fromstring(shown.svg).findall("rect[@data-node]")) == 4


def test_markup_in_a_modules_name_stays_text_in_the_picture():
    name = '<b a="1">&'
    net = lowerings.Net(lambda m, x: getattr(m, name)(x), **{name: torch.nn.Tanh()})
    with passviz.record() as recording:
        to_edge(torch.export.export(net, (torch.ones(4),))).to_executorch()
    titles = ElementTree.fromstring(section(recording.trace, 80).svg).iter("title")
    assert any(name in title.text for title in titles)


def test_two_programs_are_accounted_for_apart_and_a_later_failure_is_told():
    with pytest.raises(KeyError), passviz.record() as recording:
        sizes = [len(lowerings.tied().buffer), len(lowerings.convolutions().buffer)]
        raise KeyError
    size = document(recording.trace)
    assert [sum(p["bytes"] for p in size["parts"] if p["program"] == n) for n in (1, 2)] == sizes
    assert [each["program"] for each in size["duplicates"]] == [1]
    assert size["answer"].startswith("2 programs were made")
    assert "The lowering failed in test_two_programs" in size["answer"]


def test_reading_the_layout_copies_no_weight():
    net = lowerings.Net(lambda m, x: x @ m.a @ m.b, a=torch.rand(500, 500), b=torch.rand(500, 500))
    manager = to_edge(torch.export.export(net, (torch.ones(1, 500),))).to_executorch()
    tracemalloc.start()
    try:
        parts = list(parts_with_nodes(manager, program_of(manager), lambda node: None, {}))
        list(planned_arenas(manager, lambda node: None))
        _, most = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert most < 100_000
    assert [(p.label, p.bytes) for p in parts if p.label] == [("b_a", 10**6), ("b_b", 10**6)]


def test_an_older_trace_gives_the_total_and_says_what_it_lacks():
    trace, manager = lowered("tied")
    older = dataclasses.replace(trace, stored_results=())
    size = document(older)
    assert (size["program_bytes"], size["missing"]) == (len(manager.buffer), "not-recorded")
    assert "has no breakdown or memory plan" in text(older)
    assert section(older, 80).needs_rerun


def test_without_a_program_it_says_why(sample_trace):
    failed = sample_trace("crash")
    assert text(failed).startswith("The lowering failed in TagElementwiseAdds (step ")
    assert (document(failed)["program_bytes"], totals(failed)) == (None, {})
    built = TraceBuilder([placeholder(1, "x"), output(2, 1)])
    built.graph(GraphInfo(2, "0/0 forward", role="forward"), [placeholder(3, "y"), output(4, 3)])
    assert "torch.compile, which makes no .pte" in text(built.finish())
    edge_only = dataclasses.replace(failed, outcome=replace(failed.outcome, status="done"))
    assert text(edge_only).startswith("The run ended before to_executorch made a program")


@pytest.mark.parametrize(
    ("count", "said"),
    [(999, "999 B"), (1000, "1.00 kB"), (524_288, "524 kB"), (999_999, "1.00 MB")],
)
def test_sizes_have_three_figures(count, said):
    assert bytes_text(count) == said
