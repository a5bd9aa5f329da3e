"""The `passviz accuracy` command."""

from __future__ import annotations

import dataclasses
import shutil
from collections.abc import Sequence
from pathlib import Path

import click
from msgspec.structs import replace

from passviz.cli.consent import agreed_recipe, yes_option
from passviz.cli.options import FILE, json_option, source_argument
from passviz.cli.output import note, print_json, print_lines, tell
from passviz.cli.recording_options import RecordingOptions, recording_options, samples_path
from passviz.cli.source import exit_if_failed, obtain, resolve
from passviz.errors import InputError
from passviz.outputs import TRACE, check_output
from passviz.protocol.pass_option import is_file
from passviz.protocol.request import Request
from passviz.render.ink import line
from passviz.session.sources import is_script_name, source_kind
from passviz.tools.accuracy.document import accuracy_document
from passviz.tools.accuracy.result import (
    BUILT_IN_METRICS,
    Accuracy,
    AccuracyTask,
    methods_of,
    split_metric,
)
from passviz.tools.accuracy.section import section
from passviz.trace import Trace

_NOT_MEASURED = 1
_LISTED, _WIDEST = 10, 100
_EXAMPLES = """\b
Examples:
  passviz accuracy model.pt2 --quantize
  passviz accuracy model.pt2 --calibration samples.pt --inputs held_out.pt
  passviz accuracy export.py -o accuracy.passviz
  passviz accuracy export_llm.py --inputs tokens.pt --metric top1 --metric kl
  passviz accuracy quantized.pt2 --against float.pt2
"""


@click.command("accuracy", epilog=_EXAMPLES)
@source_argument
@click.option(
    "--against",
    type=FILE,
    metavar="FLOAT.pt2",
    help="The float model to compare with, if SOURCE is already quantized.",
)
@click.option(
    "--inputs",
    type=FILE,
    metavar="FILE",
    help="Samples to measure on (.pt, .npy or .npz). Default: the calibration samples.",
)
@click.option(
    "--metric",
    "metrics",
    multiple=True,
    metavar="NAME",
    help="Also give cosine, top1, kl, or your own FILE.py:FUNCTION. Repeat it for several.",
)
@click.option(
    "--trials",
    type=click.IntRange(min=0),
    metavar="N",
    help="Try at most this many fixes, with no time limit. 0 only measures.",
)
@click.option("--all", "everything", is_flag=True, help=f"List every layer, not only {_LISTED}.")
@click.option("-o", "--output", type=FILE, metavar="TRACE", help="Save the trace and the results.")
@yes_option
@json_option
@recording_options
def command(
    source: Path,
    against: Path | None,
    inputs: Path | None,
    metrics: tuple[str, ...],
    trials: int | None,
    everything: bool,
    output: Path | None,
    yes: bool,
    as_json: bool,
    options: RecordingOptions,
) -> None:
    """Find the layers that lose accuracy to quantization, try fixes, and show what each costs.

    Exits with 1 if the lowering failed, or a quantized method could not be measured.
    """
    if against and options.quantize:
        raise InputError("--against is for a model that is already quantized. Omit --quantize.")
    if against and source_kind(against) != "model":
        raise InputError(f"--against {against} is not a .pt2 model. Give it the float model.")
    calibrates_itself = against or options.is_module or is_script_name(str(source))
    if calibrates_itself and options.calibration and not inputs:
        note(
            f"{source} does its own calibration, so {options.calibration} is only used to measure."
        )
        inputs, options = options.calibration, dataclasses.replace(options, calibration=None)
    task = AccuracyTask(
        str(against.absolute()) if against else None,
        samples_path(inputs) if inputs else None,
        trials,
        _checked_metrics(metrics),
    )
    subject = _subject(source, options, task, yes)
    if output and isinstance(subject, Trace):
        raise InputError(f"{source} is already a trace with these results. Omit -o.")
    if output:
        check_output(output, TRACE, source, against, inputs, force=options.force)
    trace = obtain(subject, options, output)
    methods = methods_of(trace)
    if as_json:
        print_json(accuracy_document(trace, methods or []))
    elif methods is None:
        print_lines([line("The lowering did not finish, so nothing was measured.")])
    else:
        width = min(shutil.get_terminal_size((_WIDEST, 0)).columns, _WIDEST)
        rows = section(trace, width, None if everything else _LISTED).rows
        print_lines([row.text for row in rows])
    unexported = not methods and any(each.unexported for each in trace.results(Accuracy))
    if methods is None or unexported or any(e.state in ("failed", "no-reference") for e in methods):
        raise click.exceptions.Exit(_NOT_MEASURED)
    exit_if_failed(subject, trace)


def _checked_metrics(given: Sequence[str]) -> tuple[str, ...]:
    """Return the metrics with absolute paths. A mistake is refused before the lowering runs."""
    metrics = []
    for each in (word.strip() for value in given for word in _words(value)):
        place, function = split_metric(each)
        if (name := each.lower().replace("-", "")) in BUILT_IN_METRICS:
            metrics.append(name)
        elif not (place and function.isidentifier()):
            raise InputError(
                f"--metric {each} names no metric. Choose from {', '.join(BUILT_IN_METRICS)}, or "
                "write FILE.py:FUNCTION."
            )
        elif not is_file(place):
            metrics.append(each)
        elif (path := Path(place).expanduser()).is_file():
            metrics.append(f"{path.absolute()}:{function}")
        else:
            raise InputError(f"There is no file {place}, which --metric names. Check its path.")
    names = [split_metric(each)[1] for each in dict.fromkeys(metrics)]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"Two metrics are called {twice}. Rename one.")
    return tuple(dict.fromkeys(metrics))


def _words(value: str) -> list[str]:
    return [value] if ":" in value else value.split(",")


def _subject(
    source: Path, options: RecordingOptions, task: AccuracyTask, yes: bool
) -> Trace | Request:
    subject = resolve(source, options)
    if isinstance(subject, Trace):
        if task == AccuracyTask() and methods_of(subject) is not None:
            return subject
        tell("A trace contains no weights, so measuring accuracy needs another run.")
        recipe = replace(agreed_recipe(subject.recipe, yes), versions={})
        subject = Request(recipe, method=options.method)
    return subject.with_task(task)
