"""The `passviz profile` command."""

from __future__ import annotations

import dataclasses
import shutil
from pathlib import Path

import click
from msgspec.structs import asdict, replace

from passviz.cli.consent import agreed_recipe, yes_option
from passviz.cli.options import FILE, json_option, source_argument
from passviz.cli.output import print_json, print_lines, tell
from passviz.cli.progress import wait_for
from passviz.cli.recording_options import RecordingOptions, recording_options, samples_path
from passviz.cli.source import (
    ProgramFile,
    data_option,
    exit_if_failed,
    obtain,
    program_file,
    resolve,
)
from passviz.cli.trials import trial_runner
from passviz.errors import InputError
from passviz.outputs import TRACE, check_output
from passviz.protocol.request import Request
from passviz.scratch import scratch_folder
from passviz.session.recording import Recording
from passviz.session.trial_runner import trial_timeout
from passviz.tools.profile.document import profile_document
from passviz.tools.profile.section import asking
from passviz.tools.profile.summary import MethodProfile, summarize
from passviz.tools.profile.task import NANOSECONDS, TimeFile, TimeProgram
from passviz.tools.profile.text import file_rows, profile_rows, worth_rows
from passviz.tools.profile.worth import Worth, candidates, measure
from passviz.trace import Recipe, Trace

_NOT_TIMED = 1
_LISTED, _WIDEST = 10, 140
_EVERY_PASS = "ALL"
_EXAMPLES = """\b
Examples:
  passviz profile export.py
  passviz profile model.pt2 --inputs long_prompt.pt --threads 4
  passviz profile export.py --etdump phone.etdump
  passviz profile model.pte
  passviz profile model.pt2 --worth FuseBatchNormPass
"""


@click.command("profile", epilog=_EXAMPLES)
@source_argument
@click.option(
    "--inputs",
    type=FILE,
    metavar="FILE",
    help="Time the first sample in this file (.pt, .npy or .npz). Default: the example inputs.",
)
@click.option(
    "--threads",
    type=click.IntRange(1, 1024),
    metavar="N",
    help="Use this many threads. Default: 1.",
)
@click.option(
    "--etdump", type=FILE, metavar="FILE", help="Read the times from a device's ETDump instead."
)
@click.option(
    "--tick-rate",
    type=click.FloatRange(min=1),
    metavar="HZ",
    help="The ticks per second in that dump, if they are not nanoseconds.",
)
@click.option(
    "--worth",
    is_flag=False,
    flag_value=_EVERY_PASS,
    metavar="[PASS]",
    help="Also time the program without this pass, or without each one in turn.",
)
@click.option("--all", "everything", is_flag=True, help="Do not shorten the lists.")
@click.option("-o", "--output", type=FILE, metavar="TRACE", help="Save the trace and the times.")
@data_option
@yes_option
@json_option
@recording_options
def command(
    source: Path,
    inputs: Path | None,
    threads: int | None,
    etdump: Path | None,
    tick_rate: float | None,
    worth: str | None,
    everything: bool,
    output: Path | None,
    data: tuple[Path, ...],
    yes: bool,
    as_json: bool,
    options: RecordingOptions,
) -> None:
    """Run the finished program, and list its ops by time, each with its module and its cause.

    SOURCE may also be a .pte. Exits with 1 if the lowering failed, or a method could not be timed.
    """
    if etdump and (inputs or threads or worth):
        raise InputError("--etdump runs nothing here, so omit --inputs, --threads and --worth.")
    if tick_rate and not etdump:
        raise InputError("--tick-rate is for the dump of a device. Give that with --etdump.")
    if etdump and not etdump.is_file():
        raise InputError(f"There is no file {etdump}.")
    task = TimeProgram(
        samples_path(inputs) if inputs else None,
        threads,
        str(etdump.absolute()) if etdump else None,
        tick_rate or NANOSECONDS,
    )
    subject: Trace | Request
    if file := program_file(source, data, options, output, runs=True):
        if worth:
            raise InputError(f"--worth lowers again, so it needs the script that made {source}.")
        subject = timed_file(file, options, task)
    else:
        subject = _subject(source, options, task == TimeProgram() and not worth, yes)
    if output and isinstance(subject, Trace):
        raise InputError(f"{source} is already a trace with times. Omit -o.")
    if output:
        check_output(output, TRACE, source, inputs, etdump, force=options.force)
    worths: list[Worth] | None = None
    if isinstance(subject, Trace):
        trace = subject if file else obtain(subject, options)
    elif worth:
        trace, worths = _with_worth(subject, task, worth, options, output)
    else:
        trace = obtain(asking(subject, task), options, output)
    methods = summarize(trace)
    if as_json:
        print_json(profile_document(methods or [], worths or []))
    else:
        width = min(shutil.get_terminal_size((100, 0)).columns, _WIDEST)
        rows = profile_rows(trace, methods, width, None if everything else _LISTED)
        rows += worth_rows(worths, width) if worths is not None else []
        rows += file_rows(width) if file else []
        print_lines([row.text for row in rows])
    exit_if_failed(subject, trace)
    if not _is_complete(methods or [], from_dump=bool(etdump)) or (worth and worths is None):
        raise click.exceptions.Exit(_NOT_TIMED)


def timed_file(
    file: ProgramFile, options: RecordingOptions, task: TimeProgram | None = None
) -> Trace:
    """Time a .pte in a worker, and return a trace that has only the times."""
    data = tuple(str(each.absolute()) for each in file.data)
    request = options.request(Recipe(str(file.path.absolute()), backend="portable"))
    request = request.with_task(TimeFile(**asdict(task or TimeProgram()), data=data))
    with Recording(request) as recording:
        trace = wait_for(recording)
    if trace.outcome and trace.outcome.status != "done":
        raise InputError(f"Timing {file.path} did not finish. {trace.outcome.message}")
    return dataclasses.replace(trace, focus=options.method)


def _subject(source: Path, options: RecordingOptions, is_plain: bool, yes: bool) -> Trace | Request:
    subject = resolve(source, options)
    if isinstance(subject, Request) or (is_plain and summarize(subject) is not None):
        return subject
    tell("A trace does not contain the program, so timing it needs another run.")
    return Request(replace(agreed_recipe(subject.recipe, yes), versions={}), method=options.method)


def _with_worth(
    request: Request, task: TimeProgram, name: str, options: RecordingOptions, output: Path | None
) -> tuple[Trace, list[Worth] | None]:
    """Return the baseline's trace, and the passes' worth unless the baseline cannot run here."""
    with scratch_folder() as folder, trial_runner(request.recipe, options) as trials:
        task = replace(task, save_to=str(Path(folder, "baseline")))
        trace = obtain(asking(request, task), options, output)
        if not any(method.times.basis for method in summarize(trace) or ()):
            return trace, None
        trials.timeout = trial_timeout(request, trace)
        names = candidates(trace, None if name == _EVERY_PASS else name)
        worths = list(measure(trials, request, task, names))
    return trace, sorted(worths, key=lambda each: (not each.slowdown.rounds, -each.slowdown.ratio))


def _is_complete(methods: list[MethodProfile], from_dump: bool) -> bool:
    """Return whether every method has times. A dump only has the methods that the device ran."""
    timed = [method.times.basis is not None for method in methods]
    return any(timed) if from_dump else bool(timed) and all(timed)
