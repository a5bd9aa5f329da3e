"""What the benchmarks share: fresh processes, their time and memory, and a table of targets."""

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
_PAIRS_AT_ONCE = 2  # more could run out of memory

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Cost:
    """Of a process and those that it waited for. CPU time suffers least from a busy machine."""

    cpu_seconds: float
    wall_seconds: float
    megabytes: float  # at its peak
    output: str = ""
    capped: bool = False  # it was stopped, so its true cost is higher


@dataclass(frozen=True)
class Lowering:
    """What one lowering cost, without imports and loading."""

    seconds: float  # of CPU time
    own_seconds: float  # in the recorder
    collecting_seconds: float  # of those, in the garbage collector
    program: str  # its hash
    megabytes: float = 0  # of the whole process, at its peak


def run_python(*arguments: str | Path, cap_seconds: int | None = None) -> Cost:
    """Runs a fresh interpreter in the project's root, and raises if it fails. Caps CPU time."""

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
    """Waits for a process that began at `start` on the performance counter."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Cost(usage.ru_utime + usage.ru_stime, time.perf_counter() - start, megabytes)


def at_once(*sides: Callable[[], _Result]) -> tuple[_Result, ...]:
    """Runs the sides of a ratio at the same time, since the machine's speed drifts."""
    with ThreadPoolExecutor() as pool:
        return tuple(pool.map(lambda side: side(), sides))


def on_one_core(repeats: int, *sides: Callable[[], _Result]) -> list[tuple[_Result, ...]]:
    """`at_once`, repeated. On Linux the sides' processes take turns on one core, since two virtual
    cores can differ in speed by more than recording costs."""
    can_pin = sys.platform == "linux"
    cores = sorted(os.sched_getaffinity(0))[:_PAIRS_AT_ONCE] if can_pin else [0]
    free: SimpleQueue[int] = SimpleQueue()
    for core in cores:
        free.put(core)

    def once(_: int) -> tuple[_Result, ...]:
        core = free.get()
        try:
            if can_pin:
                os.sched_setaffinity(0, {core})  # of this thread, and of what it starts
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
    """Prints each row in Markdown as soon as it is measured."""

    missed: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        print("| measure | ours | yardstick | ratio | at most | |\n|---|---|---|---|---|---|")

    def row(
        self, measure: str, ours: float, yardstick: float, unit: str, most: float | None
    ) -> None:
        """`most` is the target for the ratio, where it has one."""
        self.spread(measure, [(ours, yardstick)], unit, most)

    def spread(
        self, measure: str, pairs: Sequence[tuple[float, float]], unit: str, most: float | None
    ) -> None:
        """Repeated measurements of ours and the yardstick. The median ratio is judged."""
        ratios = [ours / yardstick for ours, yardstick in pairs]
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
