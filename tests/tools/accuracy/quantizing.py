"""Small models with known losses, quantized as a user's script would do it."""

import math
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import torch
from executorch.backends.arm import quantizer as arm
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import (
    XNNPACKQuantizer,
    get_symmetric_quantization_config,
)
from torch import nn
from torchao.quantization.pt2e import MinMaxObserver
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from passviz.capture.patches import Patches
from passviz.protocol.request import Request
from passviz.tools.accuracy.live import monitor
from passviz.tools.accuracy.live.fixes.caching import cached_quantization
from passviz.tools.accuracy.result import AccuracyTask, methods_of
from passviz.tools.accuracy.section import section
from passviz.trace import Recipe
from passviz.worker.in_process import recording_block
from tests import models


def xnnpack(histograms=False, **options):
    """XNNPACK's default histogram observers take seconds on small tensors."""
    config = get_symmetric_quantization_config(**{"is_per_channel": True, **options})
    if not (histograms or config.is_qat or config.input_activation.is_dynamic):
        spec = replace(config.input_activation, observer_or_fake_quant_ctr=MinMaxObserver)
        config = replace(config, input_activation=spec, output_activation=spec)
    return XNNPACKQuantizer().set_global(config)


def tosa():
    quantizer = arm.TOSAQuantizer(TosaCompileSpec("TOSA-1.0+INT"))
    return quantizer.set_global(arm.get_symmetric_quantization_config(is_per_channel=False))


def prepared_by(quantizer, program):
    with cached_quantization():
        return prepare_pt2e(program.module(check_guards=False), quantizer)


def quantized(program, quantizer, calls=()):
    prepared = prepared_by(quantizer, program)
    for args in calls or [program.example_inputs[0]]:
        prepared(*args)
    return convert_pt2e(prepared)


@contextmanager
def recording(switches=(), **task):
    """Record in this process, and remove the tool's hooks afterwards."""
    patches = Patches()
    request = Request(Recipe(backend="", option_switches=dict(switches))).with_task(
        AccuracyTask(**task)
    )
    try:
        with (
            mock.patch.object(monitor, "Patches", lambda: patches),
            recording_block(None, request) as block,
        ):
            yield block
    finally:
        patches.remove()


def recorded(work, **task):
    with recording(**task) as block:
        work()
    return block.trace


def recorded_without_task(work):
    with recording_block(None, Request(Recipe(backend=""))) as block:
        work()
    return block.trace


def said(trace):
    return " ".join(row.text.plain for row in section(trace, 200).rows)


def measured(program, quantizer=None, calls=(), **task):
    trace = recorded(lambda: quantized(program, quantizer or xnnpack(), calls), **task)
    [method] = methods_of(trace)
    return method


def sqnr(expected, actual):
    expected, actual = expected.detach().double(), actual.detach().double()
    return 10 * math.log10(expected.square().sum() / (expected - actual).square().sum())


def seeded(build):
    def program(*args):
        torch.manual_seed(0)
        return build(*args)

    return program


@seeded
def healthy():
    layers = [nn.Conv2d(3, 8, 3), models.norm(8), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    return models.exported(nn.Sequential(*layers, nn.Flatten(), nn.Linear(72, 16)), 4, 3, 8, 8)


@seeded
def masked(fill=-1e4):
    def forward(self, x):
        return self.out((self.score(x) * 3 + self.mask).softmax(-1))

    mask = nn.Buffer(torch.full((8, 8), fill).triu(1))
    members = {"score": nn.Linear(4, 8), "out": nn.Linear(8, 8), "mask": mask}
    return models.exported(models.Function(forward, **members), 8, 4)


@seeded
def pixels_beside_odds():
    def forward(self, x):
        return torch.cat([self.odds(x).sigmoid(), self.place(x) * 900], -1)

    members = {"odds": nn.Linear(6, 3), "place": nn.Linear(6, 2)}
    return models.exported(models.Function(forward, **members), 16, 6)


@seeded
def outlier_channel():
    """Channel 5 is huge, and the next layer almost ignores it."""
    layers = [nn.Linear(8, 8), nn.Linear(8, 16), nn.Linear(16, 8), nn.Linear(8, 8)]
    with torch.no_grad():
        layers[1].weight[5] *= 300
        layers[2].weight[:, 5] /= 300
    return models.exported(nn.Sequential(*layers), 32, 8)


def uneven_layer():
    layer = nn.Linear(8, 16, bias=False)
    with torch.no_grad():
        layer.weight[3, 0] = 200
    return layer


@seeded
def uneven_weights():
    layer = uneven_layer()
    inputs = torch.randn(32, 8)
    inputs[:, 0] = 0
    return torch.export.export(nn.Sequential(layer, nn.Linear(16, 4)), (inputs,))
