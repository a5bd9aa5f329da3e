"""The printed setting, pasted into a plain script, gives what was promised."""

from unittest import mock

import pytest
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from executorch.backends.vulkan.quantizer import vulkan_quantizer as vulkan
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from torch import nn

from passviz.tools.accuracy.live.fixes.caching import cached_quantization
from passviz.tools.accuracy.live.fixes.lowering import Relowering
from passviz.tools.accuracy.result import methods_of
from passviz.tools.accuracy.section import section
from tests import models
from tests.tools.accuracy import quantizing as q


def filtered():
    return q.xnnpack().set_filter_function(lambda node: node.name != "linear")


def printed_setting(trace, fix):
    """The lines between the sentence that offers it and the next blank one, on a narrow screen."""
    printed = "\n".join(row.text.plain for row in section(trace, 40).rows)
    number = methods_of(trace)[0].offered_fixes.index(fix)
    return printed.split("prepare_pt2e:\n\n")[1 + number].partition("\n\n")[0]


@pytest.mark.parametrize(
    ("build", "make", "part", "layers"),
    [
        (q.masked, q.xnnpack, ..., ("add",)),
        (q.masked, filtered, ..., ("add",)),
        (q.uneven_weights, q.tosa, ..., ("linear",)),
        (q.pixels_beside_odds, q.xnnpack, (..., slice(3)), ("cat",)),
        # Either alone wins nothing: the one rounds its result, and the other its input.
        (q.outlier_channel, q.xnnpack, ..., ("linear_1", "linear_2")),
    ],
)
def test_the_printed_setting_gives_the_stated_gain(build, make, part, layers):
    trace = q.recorded(lambda: q.quantized(build(), make()))
    [method], [x] = methods_of(trace), build().example_inputs[0]

    def true(quantizer):
        expected, actual = build().module()(x), q.quantized(build(), quantizer)(x)
        return min(q.sqnr(expected, actual), q.sqnr(expected[part], actual[part]))

    before = true(make())
    for fix in method.offered_fixes:
        exec(printed_setting(trace, fix), {"quantizer": (quantizer := make())})
        after = true(quantizer)
        assert (fix.gain, fix.worst_sqnr) == pytest.approx((after - before, after), abs=0.05)
    [in_float] = [fix for fix in method.offered_fixes if fix.kind == "float"]
    assert in_float.gain > 15 and method.layers[0].gain > 15
    assert tuple(sorted(in_float.layers)) == layers


def lowered(module, program, partitioner):
    exported = torch.export.export(module, program.example_inputs[0])
    return to_edge_transform_and_lower(exported, partitioner=[partitioner]).to_executorch()


def test_on_ethos_u_a_fix_says_what_it_moves_off_the_npu():
    def script(setting=""):
        spec, program = EthosUCompileSpec("ethos-u55-128"), q.uneven_weights()
        quantizer = EthosUQuantizer(spec).set_global(get_symmetric_quantization_config(False))
        exec(setting, {"quantizer": quantizer})
        return lowered(q.quantized(program, quantizer), program, EthosUPartitioner(spec))

    trace = q.recorded(script)
    [method] = methods_of(trace)
    tried = {fix.kind: fix for fix in method.tried_fixes}
    assert tried.keys() == {"float", "per-channel", "16-bit"}
    assert tried["float"].price.cpu_ops["aten::mm"] == 1 and "aten::mm" not in method.price.cpu_ops
    assert tried["float"].price.file_bytes == len(script(tried["float"].setting).buffer)
    assert "must now also run" in q.said(trace) and "They were not timed" in q.said(trace)


def test_vulkans_4_bit_weights_can_become_8_bit():
    def quantizer():
        return vulkan.VulkanQuantizer().set_global(
            vulkan.get_symmetric_quantization_config(weight_bits=4)
        )

    [method] = methods_of(q.recorded(lambda: q.quantized(q.masked(), quantizer())))
    [fix], [x] = [f for f in method.tried_fixes if f.kind == "8-bit"], q.masked().example_inputs[0]
    exec(fix.setting, {"quantizer": (better := quantizer())})
    true = q.sqnr(q.masked().module()(x), q.quantized(q.masked(), better)(x))
    assert fix.sqnr == pytest.approx(true, abs=0.05) and fix.gain > 15


def test_trials_run_under_the_users_switches():
    def forward(self, x):
        return self.out(x + (torch.arange(8) + 1)[torch.arange(8) * 1])

    def script():
        lowered(
            q.quantized(program, q.xnnpack(is_per_channel=False)), program, XnnpackPartitioner()
        )

    torch.manual_seed(0)
    program = models.exported(models.Function(forward, out=q.uneven_layer()), 32, 8)
    with pytest.raises(Exception, match="indices"):  # the pass makes the integer offset a float
        script()
    [method] = methods_of(q.recorded(script, switches={"_convert_scalars_to_attrs": False}))
    assert method.fix.price and method.price.file_bytes == method.real_file_bytes


def test_a_pass_that_damages_the_model_while_preparing_is_named_and_skipped():
    def forward(self, x):
        return self.fine(self.conv(x)), self.coarse(self.conv(x * 2))

    def build():
        torch.manual_seed(0)
        members = {"conv": nn.Conv2d(3, 4, 1), "fine": models.norm(4), "coarse": models.norm(4)}
        return models.exported(models.Function(forward, **members), 1, 3, 8, 8)

    def true():
        [x] = build().example_inputs[0]
        return list(map(q.sqnr, build().module()(x), q.quantized(build(), q.xnnpack())(x)))

    trace = q.recorded(lambda: q.quantized(build(), q.xnnpack()), trials=1)
    [method] = methods_of(trace)
    assert method.outputs == pytest.approx(true(), abs=0.01) and method.sqnr < 15
    assert "The main cause is _fuse_conv_bn_" in q.said(trace)
    assert trace.step(method.stages[0].step).name == "_fuse_conv_bn_"

    exec(method.fix.setting.replace("...", "fixed = true()"), scope := {"true": true})
    assert method.fix.sqnr == pytest.approx(min(scope["fixed"]), abs=0.01) and method.fix.sqnr > 25


def test_a_search_that_is_cut_short_says_so():
    method = q.measured(q.outlier_channel(), trials=1)
    assert (method.trials, method.trials_ran_out) == (1, True)
    assert method.layers[-1].gain is None


def test_stopping_before_the_fixes_are_lowered_keeps_them():
    def script():
        lowered(q.quantized(q.masked(), q.xnnpack()), q.masked(), XnnpackPartitioner())

    with (
        mock.patch.object(Relowering, "lower", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
        q.recording(trials=3) as block,
    ):
        script()
    [method] = methods_of(block.trace)
    assert method.fix.gain > 15 and method.fix.price is None
    assert "no price, because the run was stopped" in q.said(block.trace)


def test_no_fix_is_offered_for_a_quantization_that_cannot_be_repeated():
    def work():
        prepared = q.prepared_by(q.xnnpack(), program)
        prepared(*program.example_inputs[0])
        prepared.activation_post_process_0(torch.tensor([-90.0, 90.0] * 999))
        q.convert_pt2e(prepared)

    program = q.healthy()
    [method] = methods_of(q.recorded(work))
    assert (method.fix, method.no_fix) == (None, "unrepeatable")


def test_what_trials_cache_leaves_the_quantized_model_the_same():
    def convert():
        prepared = q.prepare_pt2e(program.module(check_guards=False), q.xnnpack(histograms=True))
        prepared(*program.example_inputs[0])
        return q.convert_pt2e(prepared).code

    program = models.exported(nn.Conv2d(3, 8, 3), 4, 3, 32, 32)
    with cached_quantization():
        convert()
        with mock.patch.object(torch.export, "export", side_effect=AssertionError):
            cached = convert()
    assert cached == convert()
