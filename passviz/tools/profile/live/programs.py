"""Times the methods of a finished ExecuTorch program, here or from a device's ETDump."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from msgspec.structs import replace

from passviz.errors import InputError
from passviz.interpret.frozen import freeze_program
from passviz.interpret.inputs import fits, inputs_for
from passviz.interpret.isolation import ChildFailed, isolated
from passviz.interpret.samples_file import SamplesFile
from passviz.interpret.sizes import memory_format
from passviz.interpret.timing.etdump import Event, NotAnEtdump, calls_in
from passviz.interpret.timing.runtime import Runs, RuntimeMethod
from passviz.interpret.timing.workloads import TIMEOUT_SECONDS, inputs_text, this_machine
from passviz.tools.profile.live.attribution import attributed, estimated, misfit
from passviz.tools.profile.live.instructions import Instruction
from passviz.tools.profile.task import NANOSECONDS
from passviz.trace.timings import MethodTimes


@dataclass(frozen=True)
class FinishedMethod:
    """A method of a finished program, not yet timed."""

    times: MethodTimes
    instructions: Sequence[Instruction]


def chosen_inputs(
    exported: Any, name: str, file: SamplesFile | None, examples: Sequence[Any] | None
) -> tuple[list[Any], str]:
    """Return a method's inputs, and where they come from. Raises InputError if the file does not
    fit the method."""
    plan = freeze_program(exported)
    # A pass may have changed the method's inputs since it was exported, as by quantizing them.
    has_examples = examples is not None and len(examples) == len(plan.inputs)
    if file:
        values, origin = file.samples_for(name, exported)[0], Path(file.path).name
    elif examples is not None and has_examples and all(map(fits, examples, plan.inputs)):
        values, origin = list(examples), "the example inputs"
    else:
        values, origin = inputs_for(plan, {}), "random inputs"
    laid_out = (
        value.contiguous(memory_format=memory_format(op.meta["val"]) or torch.contiguous_format)
        if isinstance(value, torch.Tensor)
        else value
        for value, op in zip(values, plan.inputs, strict=True)
    )
    return list(laid_out), origin


def time_here(method: FinishedMethod, workload: RuntimeMethod, threads: int) -> MethodTimes:
    """Run a method in a child process. For an Ethos-U, return Vela's estimates instead."""
    times = replace(method.times, inputs=inputs_text(workload.inputs))
    if estimate := estimated(times, method.instructions):
        return estimate
    try:
        runs = isolated(partial(workload.profile, threads), TIMEOUT_SECONDS)
    except ChildFailed as failure:
        return replace(times, problem=f"it fails on the runtime: {' '.join(str(failure).split())}")
    if isinstance(runs, str):
        return replace(times, problem=f"{runs}. To time it on a device, use `profile --etdump`")
    if not runs.calls:
        return replace(times, problem="the installed runtime was built without its event tracer")
    times = replace(times, basis="measured", machine=this_machine(), threads=threads)
    return attributed(times, method.instructions, runs, NANOSECONDS)


def read_dump(path: str) -> list[list[Event]]:
    """Return the calls in a device's ETDump. Raises InputError."""
    try:
        calls = calls_in(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except NotAnEtdump as error:
        raise InputError(f"{path} is not an ETDump, or it is damaged.") from error
    if not calls:
        raise InputError(
            f"{path} has no timed call. Build the runtime with EXECUTORCH_ENABLE_EVENT_TRACER, "
            "and run a method before you write the dump."
        )
    return calls


def times_on_device(
    methods: Sequence[FinishedMethod],
    path: str,
    calls: Sequence[list[Event]],
    tick_rate: float,
    focus: str | None,
) -> list[MethodTimes]:
    """Give each call in a dump to the method that made it. Raises InputError if there is none.

    With `focus`, only that method is considered where a call fits several.
    """
    own: dict[int, list[list[Event]]] = {}
    for events in calls:
        reasons = [misfit(method.instructions, events) for method in methods]
        fitting = [index for index, reason in enumerate(reasons) if not reason]
        if not fitting:
            raise InputError(_refusal(path, dict(zip(_names(methods), reasons, strict=True))))
        fitting = [i for i in fitting if focus in (None, methods[i].times.method)]
        if len(fitting) > 1:
            names = " and ".join(_names([methods[i] for i in fitting]))
            raise InputError(
                f"A call in {path} fits {names}, which run the same ops. Write a dump of one "
                "method, and name it with --method."
            )
        for index in fitting:
            own.setdefault(index, []).append(events)
    name = Path(path).name
    return [
        attributed(
            replace(method.times, basis="device", machine=name),
            method.instructions,
            Runs(own[index], []),
            tick_rate,
        )
        if index in own
        else replace(method.times, problem=f"{name} has no call of it")
        for index, method in enumerate(methods)
    ]


def _names(methods: Sequence[FinishedMethod]) -> list[str]:
    return [method.times.method for method in methods]


def _refusal(path: str, reasons: Mapping[str, str]) -> str:
    details = " ".join(f"Against {name}, {reason}." for name, reason in reasons.items())
    return (
        f"{path} is not a dump of this program. {details} Give the script and the options that "
        "built the .pte on the device."
    )
