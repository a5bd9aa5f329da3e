"""No healthy model gains an error, and each is really compared."""

import pytest
import torch
from torch import nn

from passviz.tools.check import unchecked
from passviz.tools.check.result import compared_steps, input_cases, runtime_agrees
from passviz.tools.check.text import findings_lines, verdict_lines
from tests.models import exported
from tests.tools.check import healthy


def printed(result):
    lines = findings_lines(result.trace, result.findings)
    return [line.plain for line in lines + verdict_lines(result.trace, result.findings, False)]


def labels(result, check):
    ((_, cases),) = input_cases(result.trace, check)
    return " | ".join(cases)


TRIED = {
    healthy.cache: "on a third call",
    healthy.prefill: "token is float32[5,3]",
    healthy.any_image: "float32[1,2,4,4] | where input is float32[4,2,40,40]",
    healthy.differences: "float32[4,3] | where x is float32[18,3]",
    healthy.nested_branches: "with x enlarged",
    healthy.branch_by_flag: "with flag negated",
}


@pytest.mark.parametrize("model", healthy.HEALTHY)
def test_it_is_clean_and_every_step_is_compared(check, model):
    result = check(model, "portable" if model in healthy.LOOPING else "xnnpack")
    assert not result.errors, "\n".join(printed(result))
    compared, changing = compared_steps(result.trace)
    assert compared == changing > 0, unchecked(result.trace)
    assert runtime_agrees(result.trace) is (model is not healthy.noisy), unchecked(result.trace)
    for kind in ("values", "runtime") if model in TRIED else ():
        assert TRIED[model] in labels(result, kind)
    assert result.verdict == ("inconclusive" if model is healthy.noisy else "clean")
    warnings = {finding.symptom for finding in result.findings if finding.severity == "warning"}
    assert warnings == ({"undefined-start"} if model is healthy.streaming_conv else set())
    assert warnings or len(printed(result)) <= 8


def test_a_model_that_torchao_quantized_is_compared(check):
    def int4_layers():
        from torchao.quantization import Int8DynamicActivationIntxWeightConfig, quantize_
        from torchao.quantization.granularity import PerGroup

        layers = nn.Sequential(nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 4))
        int4 = {"weight_dtype": torch.int4, "weight_granularity": PerGroup(32)}
        quantize_(layers, Int8DynamicActivationIntxWeightConfig(**int4))
        return exported(layers, 2, 32)

    result = check(int4_layers, "xnnpack")
    assert not result.errors
    assert not unchecked(result.trace)
    assert runtime_agrees(result.trace)


def test_a_large_loss_is_a_warning_that_points_to_accuracy(check):
    def with_an_outlier():
        far = torch.tensor([3000.0, 0, 0, 0])
        model = healthy.model(lambda self, x: self.linear((x + self.far)[:, 1:]), far=far)
        model.linear = nn.Linear(3, 4, bias=False)
        return exported(model, 6, 4)

    result = check(with_an_outlier, "xnnpack", quantize=True)
    warning = result.only("numerics")
    assert (warning.severity, warning.culprit) == ("warning", None)
    assert "`passviz accuracy`" in warning.message
    assert "agrees with eager" not in "\n".join(printed(result))
