"""Models whose modules are quantized before they are exported, as LLMs are."""

from copy import deepcopy

import pytest
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.examples.models.llama.source_transformation.quantize import (
    get_quant_embedding_transform,
)
from executorch.exir import to_edge_transform_and_lower
from torch import nn
from torchao import quantization as ao
from torchao.prototype.smoothquant import SmoothQuantConfig
from torchao.quantization.qat import Int8DynActInt4WeightQATQuantizer, QATConfig
from torchao.utils import unwrap_tensor_subclass

from passviz.tools.accuracy.result import methods_of
from tests import models
from tests.tools.accuracy import quantizing as q

GROUPED = ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(32))
TOKENS = (torch.arange(16)[None],)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.up, self.head = nn.Embedding(32, 64), nn.Linear(64, 64), nn.Linear(64, 32)
        self.eval().requires_grad_(False)
        self.head.weight[:, ::32] *= 4  # so that smaller groups help

    def forward(self, tokens):
        x = self.embed(tokens)
        return self.head(x + self.up(self.up(x).relu()))


class OwnLinear(nn.Module):
    def __init__(self, linear):
        super().__init__()
        scale = linear.weight.abs().amax(1) / 7
        self.weight = nn.Buffer((linear.weight / scale[:, None]).round().to(torch.int8))
        self.scale, self.bias = nn.Buffer(scale), linear.bias

    def forward(self, x):
        return x @ self.weight.float().T * self.scale + self.bias


def by_hand(model):
    model.up, model.head = OwnLinear(model.up), OwnLinear(model.head)


def unwrapped(model):
    ao.quantize_(model, GROUPED)
    unwrap_tensor_subclass(model)


def trained(model):
    ao.quantize_(model, QATConfig(GROUPED, step="prepare"))
    ao.quantize_(model, QATConfig(GROUPED, step="convert"))


def trained_with_a_class(model):
    quantizer = Int8DynActInt4WeightQATQuantizer(groupsize=32)
    quantizer.convert(quantizer.prepare(model))


def smoothed(model):
    base = ao.Int8DynamicActivationInt8WeightConfig()
    ao.quantize_(model, SmoothQuantConfig(base, "prepare"))
    model(*TOKENS)
    ao.quantize_(model, SmoothQuantConfig(base, "convert"))


def embedding_too(model):
    get_quant_embedding_transform("4,32")(model)
    ao.quantize_(model, ao.Int8WeightOnlyConfig())


def all_in_4_bits(model):
    config = ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32))
    ao.quantize_(model, config, lambda module, name: hasattr(module, "weight"))


def exported(model, quantize):
    quantize(model)
    return torch.export.export(model, TOKENS)


@pytest.mark.parametrize(
    ("quantize", "names"),
    [
        (lambda model: ao.quantize_(model, ao.Int8WeightOnlyConfig()), {"up", "head"}),
        (lambda model: ao.quantize_(model, GROUPED), {"up", "head"}),
        (unwrapped, {"up", "head"}),
        (trained_with_a_class, {"up", "head"}),
        (trained, {"up", "head"}),
        (smoothed, {"up", "head"}),
        (by_hand, {"up", "head"}),
        (embedding_too, {"embed", "up", "head"}),
    ],
)
def test_the_figures_are_those_of_swapping_each_module_by_hand(quantize, names):
    model, original = Tagger(), Tagger()
    [method] = methods_of(q.recorded(lambda: exported(model, quantize), trials=0))

    expected = original(*TOKENS)
    assert method.sqnr == pytest.approx(q.sqnr(expected, model(*TOKENS)), abs=0.01)
    assert sorted(layer.module for layer in method.layers) == sorted(names)
    for layer in method.layers:
        alone = Tagger()
        alone.set_submodule(layer.module, model.get_submodule(layer.module))
        assert layer.output_sqnr == pytest.approx(q.sqnr(expected, alone(*TOKENS)), abs=0.01)
    assert sum(map(method.share_of, method.layers)) == pytest.approx(1)


@pytest.mark.parametrize("quantize", [embedding_too, all_in_4_bits])
def test_a_layer_whose_input_is_fixed_has_its_own_row(quantize):
    class WithPositions(Tagger):
        def __init__(self):
            super().__init__()
            self.positions, self.project = nn.Embedding(16, 64), nn.Linear(64, 64)
            self.requires_grad_(False)

        def forward(self, tokens):
            places = self.project(self.positions(torch.arange(16)))[None]
            return self.head(self.up(self.embed(tokens) + places))

    model, expected = WithPositions(), WithPositions()(*TOKENS)
    [method] = methods_of(q.recorded(lambda: exported(model, quantize), trials=0))
    assert {layer.module for layer in method.layers} == set(dict(model.named_children()))
    for layer in method.layers:
        alone = WithPositions()
        alone.set_submodule(layer.module, model.get_submodule(layer.module))
        assert layer.output_sqnr == pytest.approx(q.sqnr(expected, alone(*TOKENS)), abs=0.01)


@pytest.mark.parametrize("is_rounded_first", [False, True])
def test_weights_that_were_rounded_in_place_do_not_pass_for_lossless(is_rounded_first):
    def quantize(model):
        for layer in (model.up, model.head) if is_rounded_first else ():
            own = OwnLinear(layer)
            layer.weight.data = own.weight * own.scale[:, None]
        by_hand(model)

    trace = q.recorded(lambda: exported(Tagger(), quantize), trials=0)
    assert ("That loss was not measured" in q.said(trace)) == is_rounded_first


def test_one_value_that_an_input_of_zeros_repeats_is_no_lost_slice():
    def work():
        ao.quantize_(model, ao.Int8WeightOnlyConfig())
        torch.export.export(model, (zeros,))

    model, zeros = Tagger(), torch.zeros(1, 16, dtype=torch.long)
    model.head.bias[3] -= model(zeros)[0, 0, 3] - 1e-5
    [method] = methods_of(q.recorded(work, trials=0))
    assert not method.lost_slices


def test_layers_inside_no_grad_are_found():
    class Frozen(Tagger):
        @torch.no_grad()
        def forward(self, tokens):
            return super().forward(tokens)

    def sqnrs(model):
        trace = q.recorded(lambda: exported(model, embedding_too), trials=0)
        return {layer.module: layer.output_sqnr for layer in methods_of(trace)[0].layers}

    assert sqnrs(Frozen()) == sqnrs(Tagger()) != {}


def test_a_copy_of_a_quantized_model_in_another_dtype_is_still_known():
    def work():
        ao.quantize_(model, GROUPED)
        copies.append(deepcopy(model).to(torch.float32))
        torch.export.export(copies[0], TOKENS)

    model, copies = Tagger().bfloat16(), []
    [method] = methods_of(q.recorded(work, trials=0))
    true = q.sqnr(Tagger().bfloat16().float()(*TOKENS), copies[0](*TOKENS))
    assert method.sqnr == pytest.approx(true, abs=0.01)


def test_the_embedding_is_still_counted_when_pt2e_follows():
    def work():
        program = exported(Tagger(), get_quant_embedding_transform("4,32"))
        results.append(q.quantized(program, q.xnnpack(is_dynamic=True)))

    results = []
    trace = q.recorded(work, trials=4)
    [method] = methods_of(trace)
    assert method.sqnr == pytest.approx(q.sqnr(Tagger()(*TOKENS), results[0](*TOKENS)), abs=0.01)
    assert "The worst layer is embed" in q.said(trace)
    assert method.layers[0].module == "embed" and len(method.layers) == 4


def test_a_compiled_model_is_measured():
    def work():
        ao.quantize_(model, ao.Int8WeightOnlyConfig())
        torch.compile(model, backend="eager")(*TOKENS)

    model = Tagger()
    [method] = methods_of(q.recorded(work, trials=0))
    assert method.sqnr == pytest.approx(q.sqnr(Tagger()(*TOKENS), model(*TOKENS)), abs=0.01)


def test_weights_that_are_loaded_after_quantizing_have_no_float_model():
    def load(model):
        ao.quantize_(model, GROUPED)
        model.load_state_dict(checkpoint.state_dict(), assign=True)

    checkpoint = Tagger()
    for linear in (checkpoint.up, checkpoint.head):
        linear.reset_parameters()
    ao.quantize_(checkpoint, GROUPED)
    trace = q.recorded(lambda: exported(Tagger(), load))
    assert methods_of(trace)[0].state == "no-reference"
    assert "do not resemble" in q.said(trace)


@pytest.mark.parametrize(
    "quantize", [by_hand, lambda m: ao.quantize_(m, ao.Int8WeightOnlyConfig())]
)
def test_a_model_that_came_quantized_is_never_called_float(quantize, tmp_path):
    program = exported(model := Tagger(), quantize)
    lower = lambda: program.run_decompositions({})  # noqa: E731
    assert methods_of(q.recorded(lower))[0].state == "no-reference"
    assert methods_of(q.recorded_without_task(lower)) is None

    torch.export.save(torch.export.export(Tagger(), TOKENS), tmp_path / "float.pt2")
    [method] = methods_of(q.recorded(lower, against=str(tmp_path / "float.pt2")))
    assert method.sqnr == pytest.approx(q.sqnr(Tagger()(*TOKENS), model(*TOKENS)), abs=0.01)
    assert len(method.layers) == 3  # one for each call


def test_masks_and_index_tables_do_not_make_a_model_quantized():
    def forward(self, x):
        return x[self.order] * self.mask

    tables = {"order": torch.arange(4).view(2, 2).int(), "mask": torch.ones(2, 2, 4).byte().tril()}
    model = models.Function(forward, **{name: nn.Buffer(each) for name, each in tables.items()})
    trace = q.recorded(lambda: models.exported(model, 4, 4).run_decompositions({}))
    assert methods_of(trace)[0].state == "float"


def test_a_config_in_a_table_of_names_gets_its_own_fixes():
    def table(config):
        return lambda model: ao.quantize_(model, ao.FqnToConfig({"re:up|head": config}), None)

    [method] = methods_of(q.recorded(lambda: exported(Tagger(), table(GROUPED)), trials=2))
    [fix] = [each for each in method.tried_fixes if each.placement == "config-entry"]
    exec(fix.setting, scope := {"torch": torch})
    table(scope["better"])(model := Tagger())
    assert fix.sqnr == pytest.approx(q.sqnr(Tagger()(*TOKENS), model(*TOKENS)), abs=0.01)


def lowered(model):
    program = torch.export.export(model, TOKENS)
    return to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()]).to_executorch()


def test_each_offered_fix_gives_its_gain_and_its_file_size_when_pasted():
    def script():
        model = Tagger()
        ao.quantize_(model, GROUPED)
        sizes.append(len(lowered(model).buffer))

    sizes = []
    [method] = methods_of(q.recorded(script, trials=3))
    assert method.price.file_bytes == sizes[0]
    assert {fix.placement for fix in method.offered_fixes} == {"around", "config"}
    for fix in method.offered_fixes:
        scope = {"model": Tagger(), "torch": torch, "ao": ao, "GROUPED": GROUPED}
        if fix.placement == "around":
            exec(fix.setting.replace("...", "ao.quantize_(model, GROUPED)"), scope)
        else:
            exec(f"{fix.setting}\nao.quantize_(model, better)", scope)
        true = q.sqnr(Tagger()(*TOKENS), scope["model"](*TOKENS))
        assert (fix.sqnr, fix.gain) == pytest.approx((true, true - method.sqnr), abs=0.01)
        assert fix.price.file_bytes == len(lowered(scope["model"]).buffer)
        assert fix.price.slowdown.ratio > 0

    [smaller] = [fix for fix in method.tried_fixes if fix.kind == "smaller-groups"]
    assert smaller.rejection == "unsupported" and "multiple of 32" in smaller.error
