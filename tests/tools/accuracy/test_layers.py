"""The figures for each layer are right, and the cause of a loss is named where it shows."""

import math
from copy import deepcopy

import pytest
import torch
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import XNNPACKQuantizer
from torch import nn
from torchao.quantization.pt2e import move_exported_model_to_eval
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_qat_pt2e

from passviz.tools.accuracy import text
from passviz.tools.accuracy.result import methods_of
from tests import models
from tests.tools.accuracy import quantizing as q


def kinds(layer):
    return [cause.kind for cause in layer.causes]


def test_a_healthy_model_has_its_true_figures_and_no_cause():
    program = q.healthy()
    [x] = program.example_inputs[0]
    method = q.measured(program, trials=0)
    true = q.sqnr(program.module()(x), q.quantized(q.healthy(), q.xnnpack())(x))
    by_name = {layer.name: layer for layer in method.layers}

    assert set(by_name) == {"conv2d", "linear"}
    assert method.sqnr == pytest.approx(true, abs=0.01)
    assert by_name["linear"].sqnr == pytest.approx(true, abs=0.01)
    assert by_name["linear"].local_sqnr > true > 30
    assert not method.lost_slices and not any(layer.causes for layer in method.layers)


def test_a_layers_own_loss_is_apart_from_what_it_inherits():
    method = q.measured(q.outlier_channel(), trials=0)
    worst, last = method.layers[0], next(each for each in method.layers if each.name == "linear_3")
    assert (worst.name, kinds(worst)) == ("linear_1", ["outlier-channel"])
    assert (worst.causes[0].channel, worst.causes[0].dim) == (5, 1)
    assert last.sqnr < 15 and last.local_sqnr > 35


def test_a_mask_is_named_though_its_layer_looks_fine_as_a_whole():
    worst = q.measured(q.masked(), trials=0).layers[0]
    assert (worst.name, kinds(worst)) == ("add", ["mask"])
    assert worst.local_sqnr > 40 > 10 > worst.output_sqnr
    assert worst.scale == pytest.approx(1e4 / 255, rel=0.01)
    assert worst.causes[0].needed_scale < 0.1


@pytest.mark.parametrize("fill", [-math.inf, torch.finfo(torch.float32).min])
def test_an_endless_mask_is_named_too(fill):
    worst = q.measured(q.masked(fill), q.xnnpack(histograms=True), trials=0).layers[0]
    assert worst.name == "add" and "mask" in kinds(worst)


def test_a_dead_slice_is_found_behind_a_good_total():
    method = q.measured(q.pixels_beside_odds(), trials=0)
    [lost], worst = method.lost_slices, method.layers[0]
    assert method.sqnr > 35 and lost.sqnr < 3
    assert (lost.dim, lost.start, lost.stop) == (1, 0, 3)
    assert (worst.name, kinds(worst), worst.causes[0].tensor) == (
        "cat",
        ["shared-scale"],
        "sigmoid",
    )


def test_one_scale_for_uneven_weights_is_named():
    layer = q.measured(q.uneven_weights(), q.xnnpack(is_per_channel=False), trials=0).layers[0]
    assert (kinds(layer), layer.causes[0].channel) == (["weight-outlier"], 3)
    [cause] = layer.causes
    assert (cause.extreme, cause.usual) == (None, None)  # these would be weight values
    assert "larger than most" in text.cause_text(cause, layer)


def test_a_constant_that_shares_a_scale_is_named_without_its_values():
    def forward(self, x):
        return torch.cat([self.token, x.relu()], 1)

    torch.manual_seed(0)
    model = models.Function(forward, token=nn.Parameter(torch.full((4, 2), 731.0)))
    layer = q.measured(models.exported(model, 4, 8), trials=0).layers[0]
    [cause] = layer.causes
    assert (cause.kind, cause.extreme, cause.usual) == ("shared-scale", None, None)
    assert cause.ratio > 100 and "731" not in text.cause_text(cause, layer)


def test_inputs_beyond_the_calibration_are_clipped(tmp_path):
    program = q.healthy()
    torch.save([program.example_inputs[0][0] * 6], tmp_path / "loud.pt")
    method = q.measured(program, inputs=str(tmp_path / "loud.pt"), trials=0)
    assert method.sqnr < 10 and "clipping" in kinds(method.layers[0])


def test_every_sample_of_the_calibration_counts():
    program, calls = q.healthy(), [(torch.randn(4, 3, 8, 8) * size,) for size in (1, 2, 3)]
    method = q.measured(program, calls=calls, trials=0)
    both = program.module(), q.quantized(q.healthy(), q.xnnpack(), calls)
    true = q.sqnr(*(torch.cat([module(*call) for call in calls]) for module in both))
    assert method.sqnr == pytest.approx(true, abs=0.01)
    assert "the 3 samples" in next(text.caveats(method, True))


@pytest.mark.parametrize("build", models.VARIED[2:])
def test_models_of_many_kinds_agree_with_a_plain_comparison(build):
    build = q.seeded(build)
    program, results = build(), []
    [x] = program.example_inputs[0]
    reference = deepcopy(program).module()
    [method] = methods_of(
        q.recorded(lambda: results.append(q.quantized(program, q.xnnpack())), trials=1)
    )
    if "quantize" not in results[0].code:
        assert method.state == "float"
        return
    reference(x)  # as calibration did, which moves a model's state on
    true = q.sqnr(reference(x), results[0](x))
    assert method.sqnr == pytest.approx(true, abs=0.05)
    assert method.layers and not method.unpaired
    assert method.no_fix in (None, "no-gain"), method.error


def test_dynamic_quantization_is_measured():
    method = q.measured(q.outlier_channel(), q.xnnpack(is_dynamic=True), trials=0)
    worst = method.layers[0]
    assert (worst.name, worst.scale, kinds(worst)) == ("linear_2", None, ["outlier-channel"])


def test_a_model_trained_with_its_quantizer_is_measured_and_gets_no_fix():
    def train():
        prepared = prepare_qat_pt2e(program.module(check_guards=False), q.xnnpack(is_qat=True))
        prepared(*program.example_inputs[0])
        convert_pt2e(prepared)

    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU())
    program = torch.export.export(model, (torch.randn(4, 3, 8, 8),))
    [method] = methods_of(q.recorded(train))
    assert [layer.name for layer in method.layers] != []
    assert method.sqnr > 20 and method.no_fix == "trained"


def test_a_trained_model_is_compared_with_its_trained_weights_and_statistics():
    def train():
        prepared = prepare_qat_pt2e(program.module(check_guards=False), q.xnnpack(is_qat=True))
        for _ in range(10):
            prepared.zero_grad()
            prepared(x).square().mean().backward()
            for weight in prepared.parameters():
                weight.data -= 0.1 * weight.grad  # like batch norm's writes, this bumps no version
        state = prepared.state_dict()
        trained.load_state_dict({name: state[name] for name in trained.state_dict()})
        results.append(convert_pt2e(prepared))

    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 4, 1))
    x, trained, results = torch.randn(4, 3, 8, 8) * 3, deepcopy(model).eval(), []
    program = torch.export.export(model, (x,))
    [method] = methods_of(q.recorded(train))
    assert method.sqnr == pytest.approx(q.sqnr(trained(x), results[0](x)), abs=0.01)
    assert not method.stages and not method.state_buffers


def with_dropout(seed=0):
    torch.manual_seed(seed)
    layers = nn.Conv2d(3, 8, 3), models.norm(8).eval(), nn.ReLU(), nn.Dropout(), nn.Conv2d(8, 4, 1)
    return nn.Sequential(*layers)


IMAGES = torch.randn(4, 3, 8, 8, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("after", ["preparing", "converting"])
def test_dropout_that_is_switched_off_late_is_not_taken_for_noise(after):
    def work():
        prepared = q.prepared_by(q.xnnpack(), torch.export.export(with_dropout(), (IMAGES,)))
        if after == "preparing":
            move_exported_model_to_eval(prepared)
        prepared(IMAGES)
        results.append(convert_pt2e(prepared))
        if after == "converting":
            move_exported_model_to_eval(results[0])

    results = []
    [method] = methods_of(q.recorded(work, trials=0))
    true = q.sqnr(with_dropout().eval()(IMAGES), results[0](IMAGES))
    assert method.sqnr == pytest.approx(true, abs=0.01) and not method.stages


def test_a_checkpoint_that_is_loaded_after_preparing_is_the_float_model():
    def prepared(seed):
        program = torch.export.export(with_dropout(seed).eval(), (IMAGES,))
        (module := q.prepared_by(q.xnnpack(), program))(IMAGES)
        return module

    def work():
        (module := prepared(1)).load_state_dict(checkpoint)
        results.append(convert_pt2e(module))

    checkpoint, results = prepared(0).state_dict(), []
    [method] = methods_of(trace := q.recorded(work))
    true = q.sqnr(with_dropout().eval()(IMAGES), results[0](IMAGES))
    assert method.sqnr == pytest.approx(true, abs=0.01) and not method.stages
    assert method.no_fix == "unrepeatable" and "The weights changed" in q.said(trace)


def test_a_model_that_is_converted_after_each_epoch_is_measured_each_time():
    def train():
        program = torch.export.export(with_dropout().train(), (IMAGES,))
        prepared = prepare_qat_pt2e(program.module(check_guards=False), q.xnnpack(is_qat=True))
        optimizer = torch.optim.SGD(prepared.parameters(), 0.1)
        for _ in range(2):
            prepared(IMAGES).square().mean().backward()
            optimizer.step()
            trained, state = with_dropout().eval(), prepared.state_dict()
            trained.load_state_dict({name: state[name] for name in trained.state_dict()})
            converted = move_exported_model_to_eval(convert_pt2e(deepcopy(prepared)))
            true.append(q.sqnr(trained(IMAGES), converted(IMAGES)))

    true = []
    methods = methods_of(q.recorded(train))
    assert [each.sqnr for each in methods] == pytest.approx(sorted(true), abs=0.01)


def test_exact_scalars_and_large_biases_are_no_sign_of_weights_that_were_rounded_before():
    torch.manual_seed(0)
    layer = nn.Linear(8, 8)
    layer.bias.data += 10
    model = models.Function(lambda self, x: (self.layer(x) + 3) * 2, layer=layer)
    method = q.measured(models.exported(model, 4, 8), trials=0)
    assert len(method.layers) == 3 and not method.were_rounded_before


def test_measuring_changes_neither_the_model_nor_the_generator():
    def work():
        results.append(q.quantized(q.masked(), q.xnnpack()))

    results, states = [], []
    for run in (work, lambda: q.recorded(work)):
        run()
        states.append(torch.get_rng_state())
    assert results[0].code == results[1].code and torch.equal(*states)
    torch.testing.assert_close(results[0].state_dict(), results[1].state_dict(), rtol=0, atol=0)


def test_what_cannot_be_measured_says_why():
    program = q.healthy()
    assert "annotated nothing" in q.said(
        q.recorded(lambda: q.quantized(program, XNNPACKQuantizer()))
    )
    assert "never converted" in q.said(q.recorded(lambda: q.prepared_by(q.xnnpack(), program)))


def test_a_lowering_that_fails_in_calibration_says_so():
    program = q.healthy()
    with pytest.raises(RuntimeError), q.recording() as recording:
        q.quantized(program, q.xnnpack(), [(torch.zeros(1),)])
    assert "The lowering failed before forward was quantized" in q.said(recording.trace)


def test_a_run_of_torch_compile_has_nothing_to_measure():
    trace = q.recorded(lambda: torch.compile(lambda x: x.view(-1))(torch.ones(2, 2)))
    assert q.said(trace).startswith("This is a run of torch.compile")


def test_the_reference_representation_is_measured_as_it_is():
    def work():
        prepared = q.prepared_by(q.xnnpack(is_per_channel=False), program)
        prepared(x)
        results.append(convert_pt2e(prepared, use_reference_representation=True))

    program, results = q.outlier_channel(), []
    [x] = program.example_inputs[0]
    [method] = methods_of(q.recorded(work, trials=0))
    true = q.sqnr(q.outlier_channel().module()(x), results[0](x))
    assert method.sqnr == pytest.approx(true, abs=0.01) and len(method.layers) == 4


def test_an_infinity_that_the_quantized_graph_clamps_does_not_make_a_layer_the_worst():
    def forward(self, x):
        return self.out(torch.log(x * x * 1000 + 1e-3))

    torch.manual_seed(0)
    x = torch.randint(17, (16, 8)) / 16
    program = torch.export.export(models.Function(forward, out=nn.Linear(8, 8)), (x,))
    method = q.measured(program, q.tosa(), trials=0)
    assert min(layer.output_sqnr or 150 for layer in method.layers) > method.sqnr - 3 > 20


def test_a_wrapper_around_a_quantized_model_is_not_a_second_failure():
    def work():
        wrapper = nn.Sequential(nn.Tanh(), q.quantized(program, q.xnnpack()))
        torch.export.export(wrapper, program.example_inputs[0]).run_decompositions({})

    program = q.uneven_weights()
    assert [each.state for each in methods_of(q.recorded(work, trials=0))] == ["measured", "wraps"]
