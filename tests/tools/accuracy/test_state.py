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


class Streaming(nn.Module):
    """Takes its state as an input, and either returns the next state or writes it in place."""

    def __init__(self, in_place=False):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.mix, self.head = (nn.Linear(32, 32) for _ in range(3))
        self.in_place = in_place
        self.eval().requires_grad_(False)

    def forward(self, x, hidden):
        new = self.mix(hidden) * 0.3 + hidden * 0.8 + self.embed(x)
        return self.head(hidden.copy_(new)) if self.in_place else (self.head(new), new)


def streaming(in_place, *names):
    config, model = ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32)), Streaming(in_place)
    ao.quantize_(model, config, lambda module, name: name in names)
    return model


def streamed(model, frames, restart=None):
    """Return the calls that a loop over the frames makes, and the outputs."""
    made, outputs, hidden = [], [], torch.zeros(1, 32)
    for index, frame in enumerate(frames):
        hidden = torch.zeros(1, 32) if index == restart else hidden
        made.append((frame, hidden.clone()))
        result = model(frame, hidden)
        output, hidden = result if isinstance(result, tuple) else (result, hidden)
        outputs.append(output)
    return made, torch.cat(outputs)


def recorded_stream(made, folder, *model):
    torch.save(made, path := folder / "stream.pt")
    return q.recorded(
        lambda: torch.export.export(streaming(*model), made[1]), trials=0, inputs=str(path)
    )


@pytest.mark.parametrize(
    ("in_place", "restart", "saved"),
    [
        (False, None, "from the float model"),
        (False, 7, "from the quantized model"),
        (False, 1, "from the float model"),
        (True, None, "from the float model"),
        (True, None, "with one cache"),
    ],
)
def test_state_that_is_an_input_is_carried(calls, tmp_path, in_place, restart, saved):
    frames, layers = [x for x, _ in calls], ("embed", "mix", "head")
    model = streaming(in_place, *layers)
    made, expected = streamed(Streaming(in_place), frames, restart)
    if saved == "from the quantized model":
        made = streamed(model, frames, restart)[0]
    elif saved == "with one cache":
        made = [(frame, made[0][1]) for frame in frames]
    trace = recorded_stream(made, tmp_path, in_place, *layers)
    [method] = methods_of(trace)

    def true(model):
        return q.sqnr(expected, streamed(model, frames, restart)[1])

    assert method.outputs[0] == pytest.approx(true(model), abs=0.01)
    [head] = [layer for layer in method.layers if layer.module == "head"]
    assert head.output_sqnr == pytest.approx(true(streaming(in_place, "head")), abs=0.01)
    for layer in method.layers if in_place else ():  # with one output, that is also the worst
        alone = streaming(in_place, layer.module)
        assert layer.output_sqnr == pytest.approx(true(alone), abs=0.01)
    assert "each with the state (hidden) that the one before left" in q.said(trace)


def test_inputs_that_only_resemble_the_outputs_are_not_taken_for_state(calls, tmp_path):
    model, made = streaming(False, "mix"), [(x, x.flip(1)) for x, _ in calls]
    [method] = methods_of(recorded_stream(made, tmp_path, False, "mix"))
    expected, actual = (torch.cat([m(*call)[0] for call in made]) for m in (Streaming(), model))
    assert method.outputs[0] == pytest.approx(q.sqnr(expected, actual), abs=0.01)
    assert not method.state_inputs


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
