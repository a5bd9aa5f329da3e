"""Defines what can be timed, and how often it is run."""

from __future__ import annotations

import platform
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import torch

from passviz.interpret.text import tensor_text

TIMEOUT_SECONDS = 900
_FEWEST_RUNS, _MOST_RUNS, _BUDGET_SECONDS = 5, 100, 1.0


class CannotRun(Exception):
    """The method cannot be timed on this machine. The message says why."""


class Workload(Protocol):
    """A method with its inputs. It can be pickled, and so compared with that of another run."""

    def identity(self) -> object:
        """Return a value that is equal for two workloads that run the same code."""

    def load(self, threads: int) -> Callable[[], Sequence[Any]]:
        """Return a function that calls the method once. Raises CannotRun."""


def timed_runs() -> Iterator[int]:
    """Yield once for each run that there is time for."""
    start = time.process_time()
    for run in range(_MOST_RUNS):
        if run >= _FEWEST_RUNS and time.process_time() - start > _BUDGET_SECONDS:
            return
        yield run


def wait_during(call: Callable[[], object]) -> float:
    """Make a call on this thread alone, and return the time for which it was off the core."""
    wall, cpu = time.perf_counter(), time.thread_time()
    call()
    cpu = time.thread_time() - cpu
    return time.perf_counter() - wall - cpu


def copies(values: Sequence[Any]) -> list[Any]:
    """Copy inputs with their exact strides, since the method may write to them."""
    return [
        torch.empty_strided(v.shape, v.stride(), dtype=v.dtype).set_(
            v.untyped_storage().clone(), v.storage_offset(), v.shape, v.stride()
        )
        if isinstance(v, torch.Tensor) and v.layout == torch.strided and not v.is_quantized
        else v
        for v in values
    ]


def inputs_text(values: Sequence[Any]) -> tuple[str, ...]:
    """Describe inputs by dtype and shape, or by type. A trace holds no values."""
    return tuple(
        tensor_text(v.dtype, v.shape) if isinstance(v, torch.Tensor) else type(v).__name__
        for v in values
    )


def this_machine() -> str:
    """Return the processor's model, or else its architecture."""
    with suppress(OSError):
        if found := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.M):
            return found[1]
    return f"{platform.system()} {platform.machine()}"
