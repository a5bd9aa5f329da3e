"""Models as users save them either lower, or are told exactly what is lacking."""

import zipfile

import pytest
import torch
from executorch import exir
from executorch.exir._serialize._program import deserialize_pte_binary
from torch import nn
from torch.export import Dim
from torch.export.pt2_archive._package import package_pt2
from torchao.quantization import IntxWeightOnlyConfig, PerAxis, quantize_

from passviz import versions
from passviz.backends import load_backend
from passviz.errors import InputError
from passviz.trace import Recipe
from passviz.worker import flow
from passviz.worker.model import load_program
from passviz.worker.quantize import quantize, quantizer_warnings
from tests import models

CUSTOM_OP = """
import torch

@torch.library.custom_op("flow_test::twice", mutates_args=())
def twice(self: torch.Tensor) -> torch.Tensor:
    return self * 2

twice.register_fake(torch.empty_like)
"""


@pytest.fixture(scope="module")
def linear(tmp_path_factory):
    return models.saved(
        models.exported(nn.Linear(4, 4), 2, 4), tmp_path_factory.mktemp("m") / "m.pt2"
    )


def rewritten(source, target, edit):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            data = old.read(name)
            new.writestr(name, edit(data) if name.endswith("/model.json") else data)
    return str(target)


def test_a_damaged_model_is_refused_with_torchs_reason(linear, tmp_path):
    damaged = rewritten(linear, tmp_path / "damaged.pt2", lambda data: data[:50])
    with pytest.raises(InputError, match=r"cannot load .*damaged.pt2 \(JSONDecodeError"):
        load_program(Recipe(model=damaged, backend="none"))


def test_an_unknown_operator_is_named_and_import_cures_it(record, tmp_path):
    relu = models.saved(models.exported(nn.ReLU(), 2), tmp_path / "relu.pt2")
    model = rewritten(
        relu, tmp_path / "custom.pt2", lambda data: data.replace(b"aten.relu", b"flow_test.twice")
    )
    (tmp_path / "my_ops.py").write_text(CUSTOM_OP)
    with pytest.raises(InputError, match=r"operator flow_test.twice.default.*--import"):
        record(Recipe(model=model, backend="none"))
    cured = Recipe(model=model, backend="none", imports=("my_ops",), directory=str(tmp_path))
    assert record(cured).outcome.status == "done"


def test_only_quantizing_needs_example_inputs(tmp_path):
    program = models.exported(nn.ReLU(), 2)
    program.example_inputs = None
    model = models.saved(program, tmp_path / "bare.pt2")
    plain = Recipe(model=model, backend="portable")
    assert flow.lower(plain, load_program(plain))
    quantized = Recipe(model=model, quantize=True)
    with pytest.raises(InputError, match="saved without any"):
        flow.lower(quantized, load_program(quantized))


def test_a_backend_without_a_quantizer_says_so(linear):
    recipe = Recipe(model=linear, backend="portable", quantize=True)
    with pytest.raises(InputError, match="portable backend has no quantizer"):
        flow.lower(recipe, load_program(recipe))


def test_quantizing_keeps_dynamic_sizes_and_the_start_of_mutable_buffers():
    def forward(self, x):
        self.total.add_(x.sum(0))
        return self.linear(x + self.total)

    model = models.Function(forward, total=nn.Buffer(torch.ones(4)), linear=nn.Linear(4, 4))
    program = models.exported(model, 3, 4, dynamic={0: Dim("batch", min=2, max=8)})
    quantized = quantize(program, load_backend("xnnpack").quantizer())

    assert [(r.lower, r.upper) for r in quantized.range_constraints.values()] == [(2, 8)]
    assert quantized.state_dict["total"].tolist() == [1, 1, 1, 1]
    with pytest.raises(InputError, match="quantized already"):
        flow.check(Recipe(quantize=True), quantized)


def test_a_size_with_no_upper_bound_gets_a_note(record, tmp_path):
    program = models.exported(nn.ReLU(), 3, dynamic={0: Dim("length")})
    trace = record(Recipe(model=models.saved(program, tmp_path / "m.pt2"), backend="portable"))
    assert trace.outcome.status == "done"
    assert any("no upper bound" in note for note in trace.notes)


def test_an_import_that_fails_on_a_wrong_pair_names_the_right_torch(monkeypatch):
    installed = {"executorch": "1.5.1", "torch": "2.13.0+cpu"}
    monkeypatch.setattr(versions, "installed_versions", lambda: installed)
    wanted = r"undefined symbol.*built for torch 2.14, but torch 2.13.0\+cpu is installed"
    with pytest.raises(InputError, match=wanted), versions.explained_imports():
        raise OSError("undefined symbol: _ZN3c10")
    assert versions.mismatch({"executorch": "1.5.1", "torch": "2.14.1+cu130"}) == ""


def test_a_placed_pass_runs_inside_the_pipeline(record, linear, tmp_path):
    (tmp_path / "peek.py").write_text("def peek(module):\n    pass\n")
    placed = f"{tmp_path}/peek.py:peek@after:SpecPropPass"
    trace = record(Recipe(model=linear, backend="portable", passes=(placed,)))
    stage = next(step for step in trace.steps if step.name == "to_executorch")
    names = [step.name for step in trace.children(stage)]
    assert names[names.index("SpecPropPass") + 1] == "peek"


def test_functions_keep_their_names_in_the_trace(record, linear, tmp_path):
    source = "def of_module(module): return module\ndef of_program(program): pass\n"
    (tmp_path / "named.py").write_text(f"{source}BOTH = [of_module, of_program]\n")
    passes = (f"{tmp_path}/named.py:BOTH",)
    trace = record(Recipe(model=linear, backend="none", dialect="aten", passes=passes))
    assert [step.name for step in trace.steps] == ["transform", "of_module", "of_program"]


def notes_on_quantizing(record, program, path):
    trace = record(Recipe(model=models.saved(program, path), backend="xnnpack", quantize=True))
    return "\n".join(trace.notes)


def test_a_quantizer_that_annotates_nothing_says_so_and_why(record, tmp_path):
    decomposed = models.exported(nn.Linear(4, 4), 2, 4).run_decompositions()
    decomposed.example_inputs = ((torch.randn(2, 4),), {})
    notes = notes_on_quantizing(record, decomposed, tmp_path / "m.pt2")
    assert "annotated nothing" in notes and "1 addmm" in notes
    assert "after run_decompositions()" in notes


def warnings_on(model, *inputs):
    said = []
    program = torch.export.export(model.eval(), inputs)
    quantize(
        program,
        load_backend("xnnpack").quantizer(),
        on_prepared=lambda prepared: said.extend(quantizer_warnings(prepared, False)),
    )
    return said


def test_weights_that_are_untied_or_left_in_float_are_named():
    tied = nn.Sequential(nn.Embedding(8, 4), nn.Linear(4, 8, bias=False))
    tied[1].weight = tied[0].weight
    [said] = warnings_on(tied, torch.tensor([[1, 2]]))
    assert "unties the shared weight 1.weight: embedding still reads it in float" in said

    shared = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4))
    shared[2].weight = shared[0].weight
    assert warnings_on(shared, torch.randn(2, 4)) == []

    by_hand = models.Function(lambda self, x: x @ self.w + x, w=nn.Parameter(torch.randn(4, 4)))
    [said] = warnings_on(by_hand, torch.randn(2, 4))
    assert "left the weights of 1 matmul in float" in said


def test_a_model_from_torchaos_quantize_lowers_and_counts_as_quantized(record, tmp_path):
    model = nn.Sequential(nn.Embedding(16, 32), nn.Tanh())
    config = IntxWeightOnlyConfig(weight_dtype=torch.int8, granularity=PerAxis(0))
    quantize_(model, config, lambda module, name: isinstance(module, nn.Embedding))
    path = models.saved(torch.export.export(model, (torch.tensor([[1, 5]]),)), tmp_path / "m.pt2")
    trace = record(Recipe(model=path, backend="portable"))
    assert trace.outcome.status == "done"
    assert any("embedding_byte" in node.target for node in trace.final(1))
    with pytest.raises(InputError, match="quantized already"):
        record(Recipe(model=path, quantize=True))


def test_an_archive_with_several_methods_opens_as_several(record, tmp_path):
    methods = {
        "encode": models.exported(nn.Linear(4, 2), 1, 4),
        "decode": models.exported(nn.Linear(2, 4), 1, 2),
    }
    path, pte = str(tmp_path / "two.pt2"), tmp_path / "two.pte"
    package_pt2(path, exported_programs=methods)
    torch.save([torch.randn(1, 4)], tmp_path / "samples.pt")
    recipe = Recipe(model=path, quantize=True, calibration=str(tmp_path / "samples.pt"))
    trace = record(recipe, program=str(pte))

    partitions = [info.id for info in trace.graphs.values() if info.kind == "partition"]
    assert sorted(trace.method_of_graph(each).name for each in partitions) == ["decode", "encode"]
    plans = deserialize_pte_binary(pte.read_bytes()).program.execution_plan
    assert {plan.name for plan in plans} == set(methods)
    assert [note.split(":")[0] for note in trace.notes if "No sample" in note] == ["decode"]
    assert load_program(recipe, "decode").example_inputs[0][0].shape == (1, 2)
    with pytest.raises(InputError, match="Name one with --method"):
        load_program(recipe)
    with pytest.raises(InputError, match="the nxp flow lowers one"):
        flow.check(Recipe(backend="nxp"), methods)


def test_what_exir_saves_opens_unless_it_is_lowered(tmp_path):
    program, path = models.exported(nn.Linear(4, 4), 2, 4), str(tmp_path / "m.pt2")
    recipe = Recipe(model=path, backend="portable")
    edge = exir.to_edge(program)
    for saved in (program, edge.exported_program()):
        exir.save(saved, path)
        assert flow.lower(recipe, load_program(recipe))
    with pytest.raises(InputError, match="edge dialect"):
        flow.check(Recipe(quantize=True), load_program(recipe))
    exir.save(edge.to_executorch().exported_program(), path)
    with pytest.raises(InputError, match="lowered already"):
        load_program(recipe)
