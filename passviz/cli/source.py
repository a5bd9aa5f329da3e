"""Turns a command's SOURCE into a trace, by opening it or by recording it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import click
from msgspec.structs import replace

from passviz.analysis.passes import fusion_result
from passviz.cli.options import FILE
from passviz.cli.output import note, tell
from passviz.cli.progress import terminal_if_any, wait_for
from passviz.cli.recording_options import RecordingOptions
from passviz.cli.report import report_printed, report_trace
from passviz.errors import InputError, did_you_mean
from passviz.files import write_whole
from passviz.outputs import FUSION_RESULT, PROGRAM, TRACE, check_output
from passviz.protocol.request import Request
from passviz.pte.opening import open_program
from passviz.pte.program import Program
from passviz.session.recipes import input_files
from passviz.session.recording import Recording
from passviz.session.runner import Runner
from passviz.session.sources import check_module_exists, fingerprinted, is_program, source_kind
from passviz.trace import Recipe, Trace, load
from passviz.trace.saving import shareable

_LOWERING_FAILED = 1
_RUNNING_FLAGS = ("--import", "--timeout")

data_option = click.option(
    "--data",
    type=FILE,
    multiple=True,
    metavar="FILE",
    help="A .ptd file of the .pte. Default: those in its folder that have its data.",
)


class ProgramFile(NamedTuple):
    """A .pte that was given as SOURCE."""

    path: Path
    data: Sequence[Path]
    program: Program


def program_file(
    source: Path,
    data: Sequence[Path],
    options: RecordingOptions,
    output: Path | None,
    runs: bool = False,
) -> ProgramFile | None:
    """Open SOURCE if it is a .pte. `runs` says whether the command will run it."""
    if options.is_module or not is_program(source):
        if data:
            raise InputError(f"--data names the .ptd files of a .pte, and {source} is not one.")
        return None
    flags = [flag for flag in options.given if not (runs and flag in _RUNNING_FLAGS)]
    others = {"-o": output, "--fusion-result": options.fusion_result, "--": options.script_args}
    if flags := flags + [flag for flag, given in others.items() if given]:
        raise InputError(
            f"{source} is already lowered, so {' and '.join(flags)} cannot apply. Name the model "
            "or script instead, to lower it again."
        )
    program, found = open_program(source, data)
    names = [method.name for method in program.methods if not method.is_constant]
    if options.method is not None and options.method not in names:
        raise InputError(
            f"There is no method {options.method!r}.{did_you_mean(options.method, names)} "
            f"{source} has: {', '.join(names) or 'none'}."
        )
    return ProgramFile(source, found, program)


def is_trace(source: Path, options: RecordingOptions) -> bool:
    return _kind(source, options) == "trace"


def resolve(source: Path, options: RecordingOptions) -> Trace | Request:
    """Return the trace in a file, or the request that records the model or script."""
    if not is_trace(source, options):
        return resolve_target(source, options)
    if options.given:
        raise InputError(
            f"{source} is a trace, already recorded, so {' and '.join(options.given)} cannot "
            "apply. Name the model or script instead, to record it again."
        )
    if options.fusion_result:
        check_output(options.fusion_result, FUSION_RESULT, source, force=options.force)
    return load(source).focused_on(options.method)


def resolve_target(source: Path, options: RecordingOptions) -> Request:
    """Return the request that records a model or script. Raises InputError for a trace."""
    kind = _kind(source, options)
    if kind == "trace":
        raise InputError(
            f"{source} is a trace, and this command needs a .pt2 model or a script. Name that."
        )
    if kind == "model":
        return options.request(fingerprinted(Recipe(model=str(source.absolute()))))
    named = ("-m", str(source)) if kind == "module" else (str(source),)
    return options.request(Recipe(script=(*named, *options.script_args), backend=""))


def _kind(source: Path, options: RecordingOptions) -> str:
    # `compare` may be given a file and a module.
    if options.is_module and not (source.suffix and source.is_file()):
        check_module_exists(str(source))
        return "module"
    return source_kind(source)


@contextmanager
def opened(
    source: Path | Trace | Request, options: RecordingOptions, save_to: Path | None = None
) -> Iterator[Trace]:
    """Yield the trace. If the lowering ran here and failed, exit with 1 after the block."""
    subject = resolve(source, options) if isinstance(source, Path) else source
    trace = obtain(subject, options, save_to)
    yield trace
    exit_if_failed(subject, trace)


def obtain(
    subject: Trace | Request,
    options: RecordingOptions,
    save_to: Path | None = None,
    runner: Runner | None = None,
) -> Trace:
    """Return the trace, recording it if necessary, and print its notes and warnings on stderr."""
    trace = subject if isinstance(subject, Trace) else _record(subject, options, save_to, runner)
    report_trace(trace, ran_here=trace is not subject, typed=options.switch)
    trace = trace.focused_on(options.method)
    if options.fusion_result:
        write_whole(
            options.fusion_result, json.dumps(fusion_result(trace), indent=4).encode() + b"\n"
        )
    return trace


def exit_if_failed(subject: Trace | Request, trace: Trace) -> None:
    if isinstance(subject, Request) and not (trace.outcome and trace.outcome.status == "done"):
        raise click.exceptions.Exit(_LOWERING_FAILED)


def _record(
    request: Request, options: RecordingOptions, save_to: Path | None, runner: Runner | None
) -> Trace:
    recipe = request.recipe
    taken: list[str | Path | None] = [*input_files(recipe)]
    outputs = (save_to, TRACE), (options.fusion_result, FUSION_RESULT), (request.program, PROGRAM)
    for output, kind in outputs:
        if output:
            check_output(Path(output), kind, *taken, force=options.force)
            taken.append(output)
    start = runner.start if runner else Recording
    with (
        terminal_if_any() as terminal,
        start(replace(request, terminal=terminal.address if terminal else None)) as recording,
    ):
        try:
            trace = wait_for(recording, terminal)
        finally:
            report_printed(recording, recipe, options.verbose)
        if save_to:
            save_trace(trace, recording.path.read_bytes(), save_to)
    return trace


def save_trace(trace: Trace, trace_file: bytes, path: Path, shown_as: Path | None = None) -> None:
    """Write a trace that was just recorded, unless it was stopped before its first step."""
    name = shown_as or path
    if not trace.steps and trace.outcome and trace.outcome.status == "stopped":
        note(f"No step was recorded, so {name} was not written.")
        return
    write_whole(path, shareable(trace_file))
    tell(f"Wrote {len(trace.steps):,} steps to {name}")
