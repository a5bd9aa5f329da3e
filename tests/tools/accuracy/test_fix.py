"""The printed setting, pasted into a plain script, gives what was promised."""

from unittest import mock

import pytest
import torch
from executorch.backends.arm.quantizer import TOSAQuantizer, get_symmetric_quantization_config
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from torch import nn

from passviz.tools.accuracy.live.fixes.caching import cached_quantization
from passviz.tools.accuracy.result import methods_of
from passviz.tools.accuracy.section import section
from tests import models
from tests.tools.accuracy import quantizing as q


def tosa():
    quantizer = TOSAQuantizer(TosaCompileSpec("TOSA-1.0+INT"))
    return quantizer.set_global(get_symmetric_quantization_config(is_per_channel=False))


def filtered():
    return q.xnnpack().set_filter_function(lambda node: node.name != "linear")


def printed_setting(trace):
    """The lines between the sentence that offers it and the next blank one, on a narrow screen."""
    printed = "\n".join(row.text.plain for row in section(trace, 40).rows)
    return printed.partition("prepare_pt2e:\n\n")[2].partition("\n\n")[0]


@pytest.mark.parametrize(
    ("build", "make", "part", "layers"),
    [
        (q.masked, q.xnnpack, ..., ("add",)),
        (q.masked, filtered, ..., ("add",)),
        (q.uneven_weights, tosa, ..., ("linear",)),
        (q.pixels_beside_odds, q.xnnpack, (..., slice(3)), ("cat",)),
        # Either alone wins nothing: the one rounds its result, and the other its input.
        (q.outlier_channel, q.xnnpack, ..., ("linear_1", "linear_2")),
    ],
)
def test_the_printed_setting_gives_the_stated_gain(build, make, part, layers):
    trace = q.recorded(lambda: q.quantized(build(), make()))
    [method], quantizer = methods_of(trace), make()
    exec(printed_setting(trace), {"quantizer": quantizer})

    [x] = build().example_inputs[0]
    expected = build().module()(x)
    outputs = [q.quantized(build(), each)(x) for each in (make(), quantizer)]
    before, after = (min(q.sqnr(expected, y), q.sqnr(expected[part], y[part])) for y in outputs)
    assert after - before == pytest.approx(method.fix.gain, abs=0.05)
    assert after == pytest.approx(method.fix.worst_sqnr, abs=0.05)
    assert method.fix.gain > 15 and method.layers[0].gain > 15
    assert tuple(sorted(method.fix.layers)) == layers


def test_a_search_that_is_cut_short_says_so():
    method = q.measured(q.outlier_channel(), trials=1)
    assert (method.trials, method.trials_ran_out) == (1, True)
    assert method.layers[-1].gain is None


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
