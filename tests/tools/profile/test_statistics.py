"""The arithmetic behind the figures, on times whose truth is known."""

import random

import pytest

from passviz.interpret.timing.statistics import median_interval, medians
from passviz.tools.profile.live.xnnpack import SerializedOp, candidates
from passviz.tools.profile.text import duration_text, verdict_text
from passviz.tools.profile.worth import Worth
from passviz.trace.timings import Slowdown


def test_waiting_for_a_core_does_not_inflate_the_long_ops():
    truth, generator = [0.030, 0.010, *[0.0002] * 100], random.Random(0)
    parts, waits = [], []
    for _ in range(9):
        # The thread is interrupted after every 3 ms of work, for 5 to 15 ms.
        interruptions = [int(t / 0.003 + generator.random()) for t in truth]
        lost = [sum(generator.uniform(0.005, 0.015) for _ in range(n)) for n in interruptions]
        parts.append([t + wait for t, wait in zip(truth, lost, strict=True)])
        waits.append(sum(lost))
    totals = list(map(sum, parts))
    assert medians(parts, totals).parts[0] > 3 * truth[0]
    found = medians(parts, totals, waits)
    assert found.total == pytest.approx(sum(truth), rel=0.15)
    assert found.parts[0] / found.total == pytest.approx(0.5, abs=0.08)
    assert found.parts[2:] == pytest.approx(truth[2:])


def test_an_idle_machine_gives_plain_medians():
    found = medians([[1.0, 5.0], [2.0, 4.0], [9.0, 6.0]], [6.5, 6.5, 15.5], [0.0, 0.0, 0.0])
    assert (found.parts, found.total, found.waited) == ([2.0, 5.0], 7.5, 0.0)


@pytest.mark.parametrize("count", [8, 30])
def test_the_interval_holds_the_true_median_95_times_in_100(count):
    generator = random.Random(0)
    draws = ([generator.lognormvariate(0, 1) for _ in range(count)] for _ in range(1000))
    assert sum(low <= 1 <= high for _, low, high in map(median_interval, draws)) >= 950


def test_xnnpack_events_align_across_merged_and_renamed_ops():
    kinds = ["conv", "clamp", "conv", "transpose", "transpose", "multiply"]
    ops = [SerializedOp(kind, node) for node, kind in enumerate(kinds, 1)]
    events = [
        "Convolution (NHWC, F32) IGEMM #1",
        "Pack LH (X32) #1",
        "Fully Connected (NC, F32) GEMM #1",
        "Transpose (ND, X32) #1",
        "Square (NC) #1",
    ]
    found = [[op.node for op in each] for each in candidates(ops, events)]
    assert found == [[1], [], [3], [4, 5], [6]]


@pytest.mark.parametrize(
    ("figures", "verdict"),
    [
        ((1.25, 1.2, 1.3, 8), "saves 20% of the time"),
        ((0.8, 0.7, 0.9, 8), "adds 25% to the time"),
        ((1.1, 0.98, 1.2, 8), "no measurable effect"),
        ((1.01, 1.005, 1.02, 8), "no measurable effect"),
        ((), "no effect: the program is identical"),
    ],
)
def test_an_effect_is_claimed_only_beyond_its_uncertainty(figures, verdict):
    assert verdict_text(Worth("Pass", Slowdown("forward", *figures))) == verdict


def test_durations_have_three_figures():
    seconds = [12.34, 0.9996, 0.0123, 0.00099, 2e-7]
    assert list(map(duration_text, seconds)) == ["12.3 s", "1.00 s", "12.3 ms", "990 µs", "0.20 µs"]
