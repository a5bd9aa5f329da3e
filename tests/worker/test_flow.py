"""Models as users save them either lower, or are told exactly what is lacking."""

import zipfile

import pytest
import torch
from torch import nn
from torch.export import Dim

from passviz import versions
from passviz.backends import load_backend
from passviz.errors import InputError
from passviz.trace import Recipe
from passviz.worker import flow
from passviz.worker.model import load_program
from passviz.worker.quantize import quantize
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
