import pytest
import torch

from passviz.interpret.closeness import Tolerance, gap

RAMP = torch.linspace(-1, 1, 12)


@pytest.mark.parametrize(
    ("dtype", "harmless", "harmful"),
    [(torch.float64, 1e-12, 1e-8), (torch.float32, 1e-6, 1e-3), (torch.float16, 2e-3, 1e-1)],
)
def test_the_tolerance_follows_the_dtype_at_any_scale(dtype, harmless, harmful):
    for scale in (0.01, 1, 1000):
        values = (RAMP * scale).to(dtype)
        assert gap(values, values * (1 + harmless), Tolerance()) is None
        assert gap(values, values * (1 + harmful), Tolerance())


def test_an_attention_mask_does_not_widen_the_tolerance():
    scores = torch.tensor([0.5, torch.finfo(torch.float32).min, -torch.inf])
    assert gap(scores, scores + 0.01, Tolerance())


def test_nans_agree_only_with_nans():
    values = torch.tensor([1.0, torch.nan, torch.inf])
    assert gap(values, values.clone(), Tolerance()) is None
    assert (
        "0 NaN where there were 1" in gap(values, values.nan_to_num(0, torch.inf), Tolerance()).text
    )
    assert gap(values, -values, Tolerance(atol=10))


def test_integers_are_exact_however_large():
    assert gap(torch.tensor([2**60]), torch.tensor([2**60 + 1]), Tolerance())


def test_a_few_quantized_values_may_tip_but_not_all():
    values = torch.arange(12, dtype=torch.int8)
    assert gap(values, values + (values < 2), Tolerance(step=1)) is None
    assert gap(values, values + 1, Tolerance(step=1))


def test_the_error_is_measured():
    found = gap(torch.ones(4), torch.tensor([1, 1, 1, 1.2]), Tolerance())
    assert found.text == "largest error 0.2, SQNR 20.0 dB, 1 of 4 values off"
