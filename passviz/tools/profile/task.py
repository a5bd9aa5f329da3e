"""The task that `profile` gives to the worker."""

from __future__ import annotations

from passviz.protocol.request import Task

NANOSECONDS = 1e9


class TimeProgram(Task, frozen=True):
    """Asks the worker to time each program that it builds."""

    tool = "profile"

    inputs: str | None = None  # a file of samples, of which the first is used
    threads: int | None = None
    etdump: str | None = None  # a device's dump, to read instead of running anything
    tick_rate: float = NANOSECONDS  # the ticks per second of that device's clock
    # For --worth, the baseline run saves its methods in the file `save_to`. A later run names
    # that file as `baseline`, and compares its own methods with them instead of timing each op.
    save_to: str | None = None
    baseline: str | None = None


class TimeFile(TimeProgram, frozen=True):
    """Asks the worker to time the .pte that the recipe names as its model."""

    is_job = True

    data: tuple[str, ...] = ()  # its .ptd files
