"""Helpers for all the benchmarks: running and measuring processes, and printing the results."""

from __future__ import annotations

import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from queue import SimpleQueue
from statistics import median
from typing import TypeVar

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / "benchmarks" / ".cache"
_PAIRS_AT_ONCE = 2  # more could exhaust the memory

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Cost:
    """The time and memory used by a process and the children that it waited for.

    CPU time is the figure that a busy machine distorts least.
    """

    cpu_seconds: float
    wall_seconds: float
    megabytes: float  # at its peak
    output: str = ""
    capped: bool = False  # it was stopped, so its true cost is higher


@dataclass(frozen=True)
class Lowering:
    """The cost of one lowering, excluding imports and loading the model."""

    seconds: float  # of CPU time
    own_seconds: float  # in the recorder
    collecting_seconds: float  # the part of `own_seconds` spent in the garbage collector
    program: str  # the program's SHA-256
    megabytes: float = 0  # of the whole process, at its peak


def run_python(*arguments: str | Path, cap_seconds: int | None = None) -> Cost:
    """Run a fresh interpreter in the project's root, and raise if it fails.

    The process is killed after `cap_seconds` of CPU time, if that is given.
    """

    def limit() -> None:
        if cap_seconds is not None:
            resource.setrlimit(resource.RLIMIT_CPU, (cap_seconds, cap_seconds))

    command = [sys.executable, *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=ROOT, stdout=output, stderr=errors, preexec_fn=limit
        )
        cost = reap(process, start)
        capped = cap_seconds is not None and process.returncode == -signal.SIGKILL
        output.seek(0)
        errors.seek(0)
        if process.returncode and not capped:
            raise RuntimeError(f"{' '.join(command)} failed:\n{errors.read()}")
        return replace(cost, output=output.read(), capped=capped)


def reap(process: subprocess.Popen[bytes], start: float) -> Cost:
    """Wait for a process and return its cost. `start` is its start time by `time.perf_counter`."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Cost(usage.ru_utime + usage.ru_stime, time.perf_counter() - start, megabytes)


def at_once(*sides: Callable[[], _Result]) -> tuple[_Result, ...]:
    """Run the sides of a comparison concurrently, since the machine's speed drifts over time."""
    with ThreadPoolExecutor() as pool:
        return tuple(pool.map(lambda side: side(), sides))


def on_one_core(repeats: int, *sides: Callable[[], _Result]) -> list[tuple[_Result, ...]]:
    """Repeat `at_once`, with the processes of each repeat pinned to one core on Linux.

    Two virtual cores can differ in speed by more than recording costs.
    """
    can_pin = sys.platform == "linux"
    cores = sorted(os.sched_getaffinity(0))[:_PAIRS_AT_ONCE] if can_pin else [0]
    free: SimpleQueue[int] = SimpleQueue()
    for core in cores:
        free.put(core)

    def once(_: int) -> tuple[_Result, ...]:
        core = free.get()
        try:
            if can_pin:
                os.sched_setaffinity(0, {core})  # applies to this thread and its children
            return at_once(*sides)
        finally:
            free.put(core)

    with ThreadPoolExecutor(len(cores)) as pool:
        return [*pool.map(once, range(repeats))]


def best_of(runs: int, *arguments: str | Path) -> Cost:
    return min((run_python(*arguments) for _ in range(runs)), key=lambda cost: cost.cpu_seconds)


def percentile(values: Sequence[float], rank: int) -> float:
    return sorted(values)[min(len(values) * rank // 100, len(values) - 1)]


@dataclass
class Table:
    """A Markdown table of results, which prints each row as soon as it is measured."""

    missed: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        print("| measure | ours | baseline | ratio | at most | |\n|---|---|---|---|---|---|")

    def row(
        self, measure: str, ours: float, baseline: float, unit: str, most: float | None
    ) -> None:
        """Print one measurement. `most` is the highest acceptable ratio, or None for no target."""
        self.spread(measure, [(ours, baseline)], unit, most)

    def spread(
        self, measure: str, pairs: Sequence[tuple[float, float]], unit: str, most: float | None
    ) -> None:
        """Print repeated (ours, baseline) measurements. The median ratio is held to the target."""
        ratios = [ours / baseline for ours, baseline in pairs]
        ratio = median(ratios)
        missed = most is not None and ratio > most
        if missed:
            self.missed.append(measure)
        figures = " | ".join(
            f"{_rounded(median(side))} {unit}" for side in zip(*pairs, strict=True)
        )
        spread = f" ({min(ratios):.3g} to {max(ratios):.3g})" if len(pairs) > 1 else ""
        verdict = "|" if most is None else f"{most:g} | {'MISSED' if missed else 'met'}"
        print(f"| {measure} | {figures} | {ratio:.3g}{spread} | {verdict} |", flush=True)

    @property
    def exit_code(self) -> int:
        return 1 if self.missed else 0


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
