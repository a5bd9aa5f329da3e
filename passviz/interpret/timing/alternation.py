"""Compares the speed of two workloads by running them in turns, which cancels a machine's drift."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

from passviz.interpret.timing.statistics import median_interval
from passviz.interpret.timing.workloads import CannotRun, Workload
from passviz.trace.timings import Slowdown

_TURN_SECONDS = 0.002  # a fast method is called repeatedly, so that a turn takes about this long
_FEWEST_ROUNDS, _MOST_ROUNDS, _BUDGET_SECONDS = 8, 200, 3.0
# Where a program's buffers land in memory changes its speed by a percent or two, for as long as
# it stays loaded. So both programs are loaded several times, and each load is one sample.
_LOADS = 8
_RELATIVE_ERROR = 0.05  # quantized kernels that round differently stay below this

_Call = Callable[[], Sequence[Any]]


def slowdown(method: str, baseline: Workload, other: Workload, threads: int) -> Slowdown:
    """Return the other workload's time as a ratio to the baseline's."""
    # With one thread, CPU time leaves out the time for which other processes had the core.
    clock = time.thread_time if threads == 1 else time.perf_counter
    samples, rounds, differ = [], 0, False
    for load in range(_LOADS):
        try:
            order = (baseline, other) if load % 2 else (other, baseline)
            loaded = [workload.load(threads) for workload in order]
        except CannotRun as reason:
            return Slowdown(method, problem=str(reason))
        first, second = loaded if load % 2 else loaded[::-1]
        differ |= _differ(_seeded(first), _seeded(second))
        ratios = _ratios(first, second, clock)
        samples.append(median_interval(ratios)[0])
        rounds += len(ratios)
    return Slowdown(method, *median_interval(samples), rounds, differ)


def _ratios(baseline: _Call, other: _Call, clock: Callable[[], float]) -> list[float]:
    def turn(call: _Call, repeats: int) -> float:
        start = clock()
        for _ in range(repeats):
            call()
        return max(clock() - start, 1e-9)

    start, ratios = clock(), list[float]()
    repeats = math.ceil(_TURN_SECONDS / turn(baseline, 1))
    while len(ratios) < _MOST_ROUNDS / _LOADS:
        a, b, c, d = (turn(each, repeats) for each in (baseline, other, other, baseline))
        ratios.append((b + c) / (a + d))
        if len(ratios) >= _FEWEST_ROUNDS / _LOADS and clock() - start > _BUDGET_SECONDS / _LOADS:
            break
    return ratios


def _seeded(call: _Call) -> list[torch.Tensor]:
    torch.manual_seed(0)
    return [each.clone() for each in call() if isinstance(each, torch.Tensor)]


def _differ(expected: Sequence[torch.Tensor], actual: Sequence[torch.Tensor]) -> bool:
    if [each.shape for each in expected] != [each.shape for each in actual]:
        return False  # a training graph may save other tensors for its backward graph
    pairs = (
        (a.double().nan_to_num(0, 0, 0), b.double().nan_to_num(0, 0, 0))
        for a, b in zip(expected, actual, strict=True)
    )
    return any((a - b).norm() > _RELATIVE_ERROR * a.norm() + 1e-5 for a, b in pairs)
