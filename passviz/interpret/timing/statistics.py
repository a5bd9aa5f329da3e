"""Turns repeated, noisy timings into figures."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# A scheduler lets a thread run for about this long before it gives the core to another.
_TIME_SLICE = 1e-3
_Z_95 = 1.96


class Medians(NamedTuple):
    """The typical time of a call, and of each of its parts."""

    parts: list[float]
    total: float  # the sum of the parts, and of the typical time between them
    quartiles: tuple[float, float]  # the sums of the parts' own quartiles
    waited: float  # the fraction of the wall time that was spent waiting for a core


def medians(
    parts: Sequence[Sequence[float]], totals: Sequence[float], waits: Sequence[float] = ()
) -> Medians:
    """Summarize calls, given the wall time of each one's parts and of the whole.

    `waits` has the time for which each call was off the core, if that is known. It is taken out.
    """
    wall = np.array(totals)
    times = np.array(parts).reshape(len(wall), -1)
    times = np.column_stack([times, np.maximum(wall - times.sum(axis=1), 0)])
    before = times.sum()
    if len(waits):
        times = _without_waits(times, np.array(waits))
    typical = np.median(times, axis=0)
    low, high = np.percentile(times, (25, 75), axis=0).sum(axis=1)
    waited = 1 - times.sum() / before if before else 0.0
    return Medians(
        typical[:-1].tolist(), float(typical.sum()), (float(low), float(high)), float(waited)
    )


def _without_waits(times: np.ndarray, waits: np.ndarray) -> np.ndarray:
    """Subtract each call's wait from the parts in which it most likely happened.

    A median alone would not do. On a busy machine, an op that outlasts a time slice is interrupted
    in every call and a short op rarely is, so the long ops' shares would be inflated. The wait is
    taken first from what each part took beyond its fastest time. The rest was in every call, so it
    is taken from the long parts.
    """
    fastest = times.min(axis=0)
    waits = np.maximum(waits, 0)[:, None]
    for room in (times - fastest, np.maximum(fastest - _TIME_SLICE, 0)[None, :]):
        available = room.sum(axis=1, keepdims=True)
        taken = np.minimum(waits, available)
        times = times - room * taken / np.where(available > 0, available, 1)
        waits = waits - taken
    return times


def median_interval(values: Sequence[float]) -> tuple[float, float, float]:
    """Return the median, and a 95 % confidence interval for it that assumes no distribution."""
    ordered, count = sorted(values), len(values)
    outside = max(math.floor((count - _Z_95 * math.sqrt(count)) / 2) - 1, 0)
    return float(np.median(ordered)), ordered[outside], ordered[-1 - outside]
