"""The `passviz delegation` command."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from pathlib import Path

import click

from passviz.analysis.op_times import method_times
from passviz.cli.consent import agreed_recipe, yes_option
from passviz.cli.options import FILE, json_option, source_argument
from passviz.cli.output import note, print_json, print_lines, warn
from passviz.cli.recording_options import RecordingOptions, recording_options
from passviz.cli.source import (
    ProgramFile,
    data_option,
    exit_if_failed,
    obtain,
    program_file,
    resolve,
)
from passviz.errors import InputError
from passviz.protocol.request import Request
from passviz.tools import tool_module
from passviz.tools.delegation.decisions import asking
from passviz.tools.delegation.document import delegation_document
from passviz.tools.delegation.from_file import file_document, file_lines, summarize_file
from passviz.tools.delegation.summary import DelegationSummary, summarize
from passviz.tools.delegation.text import delegation_rows
from passviz.trace import Trace
from passviz.trace.timings import MethodTimes

_WIDEST = 120
_EXAMPLES = """\b
Examples:
  passviz delegation model.pt2
  passviz delegation model.pt2 --backend ethos-u55 --quantize -o run.passviz
  passviz delegation export.py --method decode --all
  passviz delegation model.pte --no-time
  passviz delegation run.passviz --yes --json
"""


@click.command("delegation", epilog=_EXAMPLES)
@source_argument
@click.option("--all", "every_op", is_flag=True, help="List every op, with its evidence.")
@click.option(
    "--no-time", is_flag=True, help="Do not run the program, and rank by the number of ops."
)
@click.option(
    "-o", "--output", type=FILE, metavar="TRACE", help="Save the trace, including the reasons."
)
@data_option
@yes_option
@json_option
@recording_options
def command(
    source: Path,
    every_op: bool,
    no_time: bool,
    output: Path | None,
    data: tuple[Path, ...],
    yes: bool,
    as_json: bool,
    options: RecordingOptions,
) -> None:
    """List the ops that were not delegated, grouped by cause, with the slowest first.

    If SOURCE is a trace without the partitioners' reasons, passviz offers to record it again. If
    you decline, it lists only the ops, as it does for a .pte.
    """
    width = min(shutil.get_terminal_size((100, 0)).columns, _WIDEST)
    if file := program_file(source, data, options, output, runs=not no_time):
        times = [] if no_time else _times(file, options)
        found = summarize_file(file.program, options.method, times)
        if as_json:
            print_json(file_document(found))
        else:
            print_lines(file_lines(found, width, every_op))
        return
    # `profile` builds on this tool, so it is loaded by name.
    ask = asking if no_time else tool_module("profile", "section").asking
    subject = resolve(source, options)
    if isinstance(subject, Request):
        trace = obtain(ask(subject), options, output)
    else:
        trace = _with_reasons(obtain(subject, options), ask, options, output, yes)
    summary = summarize(trace)
    if as_json:
        print_json(delegation_document(trace, summary))
    else:
        rows = delegation_rows(trace, summary, width, every_op)
        print_lines([row.text for row in rows])
    exit_if_failed(subject, trace)


def _times(file: ProgramFile, options: RecordingOptions) -> list[MethodTimes]:
    return method_times(tool_module("profile", "command").timed_file(file, options)) or []


def _with_reasons(
    trace: Trace,
    ask: Callable[[Request], Request],
    options: RecordingOptions,
    output: Path | None,
    yes: bool,
) -> Trace:
    summary = summarize(trace)
    if not (summary.lacks_reasons or output):
        return trace
    try:
        recipe = agreed_recipe(trace.recipe, yes)
    except InputError as refused:
        if output:
            raise
        note(f"Finding the reasons needs another run. {refused}")
        return trace
    again = obtain(ask(Request(recipe, method=options.method)), options, output)
    if _counts(summarize(again)) == _counts(summary):
        return again
    warn(
        "The new run left different ops on the CPU, so this is the trace's list, without reasons. "
        "To see the current result, give the model or the script instead of the trace."
    )
    return trace


def _counts(summary: DelegationSummary) -> object:
    ops = ((g.method, g.target, op.node.id) for g in summary.groups for op in g.ops)
    return summary.partitions, sorted(ops)
