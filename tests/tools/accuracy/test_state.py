"""A model's state is carried from one sample to the next, and the user's metrics are measured."""

from copy import deepcopy

import pytest
import torch
from torch import nn
from torchao import quantization as ao

from passviz.errors import InputError
from passviz.tools.accuracy.result import methods_of
from tests.tools.accuracy import quantizing as q

STEPS = 12


class Decoder(nn.Module):
    """Attention over a KV cache, and a recurrence that feeds a layer its own earlier error."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.query, self.key, self.value, self.mix = (nn.Linear(32, 32) for _ in range(4))
        self.keys, self.values = (nn.Buffer(torch.zeros(STEPS, 32)) for _ in range(2))
        self.hidden = nn.Buffer(torch.ones(1, 32))
        self.eval().requires_grad_(False)

    def forward(self, x, position):
        self.keys.index_copy_(0, position, self.key(x))
        self.values.index_copy_(0, position, self.value(x))
        scores = (self.query(x) @ self.keys.T).masked_fill(torch.arange(STEPS) > position, -1e9)
        self.hidden.copy_(self.mix(self.hidden) * 1.5 + scores.softmax(-1) @ self.values)
        return self.hidden * 1


@pytest.fixture
def calls(tmp_path):
    generator = torch.Generator().manual_seed(1)
    calls = [(torch.randn(1, 32, generator=generator), torch.tensor([i])) for i in range(STEPS)]
    torch.save(calls, tmp_path / "calls.pt")
    return calls


def quantized(*names):
    config = ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32))
    layers = names or ("query", "key", "value", "mix")
    ao.quantize_(model := Decoder(), config, lambda module, name: name in layers)
    return model


def decoded(model, calls):
    model = deepcopy(model)
    return torch.cat([model(*call) for call in calls])


def recorded(calls, **task):
    return q.recorded(lambda: torch.export.export(quantized(), calls[0]), trials=0, **task)


def test_the_state_is_carried_for_the_model_and_for_each_layer(calls, tmp_path):
    trace = recorded(calls, inputs=str(tmp_path / "calls.pt"))
    [method], expected = methods_of(trace), decoded(Decoder(), calls)
    assert method.sqnr == pytest.approx(q.sqnr(expected, decoded(quantized(), calls)), abs=0.01)
    assert (method.samples, method.layer_samples, len(method.layers)) == (STEPS, STEPS, 4)
    for layer in method.layers:
        true = q.sqnr(expected, decoded(quantized(layer.module), calls))
        assert layer.output_sqnr == pytest.approx(true, abs=0.01)
    assert "They ran in order" in q.said(trace)


def test_one_token_on_an_empty_cache_does_not_rate_the_query_or_the_key(calls):
    trace = recorded(calls)
    idle = [layer for layer in methods_of(trace)[0].layers if not layer.exercised]
    assert {(layer.module, layer.output_sqnr) for layer in idle} == {("query", None), ("key", None)}
    assert "Not rated: key and query" in q.said(trace) and "exact" not in q.said(trace)


def test_pt2e_carries_the_state_too(calls):
    def work():
        program = torch.export.export(Decoder(), calls[0])
        results.append(q.quantized(program, q.xnnpack(is_dynamic=True), calls))

    results, original = [], Decoder()
    [method] = methods_of(q.recorded(work, trials=0))
    for call in calls:  # calibration leaves its state in the model
        original(*call)
    actual = torch.cat([results[0](*call) for call in calls])
    assert method.sqnr == pytest.approx(q.sqnr(decoded(original, calls), actual), abs=0.01)


def test_metrics_agree_with_torchs_own(calls, tmp_path):
    (tmp_path / "my metrics.py").write_text("def gap(a, b):\n    return (a - b).abs().max()\n")
    metrics = "cosine", "top1", "kl", f"{tmp_path}/my metrics.py:gap"
    [method] = methods_of(recorded(calls, inputs=str(tmp_path / "calls.pt"), metrics=metrics))

    def true(model):
        a, b = decoded(Decoder(), calls), decoded(model, calls)
        kl = nn.functional.kl_div(b.log_softmax(-1), a.softmax(-1), reduction="batchmean")
        values = (
            torch.cosine_similarity(a, b),
            a.argmax(1) == b.argmax(1),
            kl,
            (a - b).abs().amax(1),
        )
        means = [float(each.float().mean()) for each in values]
        return pytest.approx(
            dict(zip(("cosine", "top1", "kl", "gap"), means, strict=True)), rel=1e-3
        )

    assert method.metrics == true(quantized())
    assert method.layers[0].metrics == true(quantized(method.layers[0].module))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def other(a, b): return 1", "has no function score"),
        ("def score(a): return 1", r"called as score\(float_output, quantized_output\)"),
        ("def score(a, b): return {'x': 1}", "returned a dict"),
    ],
)
def test_a_broken_metric_is_explained(calls, tmp_path, source, message):
    (tmp_path / "broken.py").write_text(source)
    with pytest.raises(InputError, match=message):
        recorded(calls, metrics=(f"{tmp_path}/broken.py:score",))
