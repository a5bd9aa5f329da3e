"""`passviz compare`: two runs."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import click

from passviz.analysis.compare import compare
from passviz.cli.options import FILE, json_option
from passviz.cli.output import print_json, print_lines
from passviz.cli.recording_options import RecordingOptions, recording_options
from passviz.cli.source import exit_if_failed, is_trace, obtain, resolve
from passviz.render.documents.runs import comparison_document
from passviz.render.ink import line
from passviz.render.text.compare import comparison_lines

_EXAMPLES = """\b
Examples:
  passviz compare before.passviz after.passviz
  passviz compare before.passviz model.pt2 --switch FuseActivationPass:off
"""


@click.command("compare", epilog=_EXAMPLES)
@click.argument("a", type=FILE)
@click.argument("b", type=FILE)
@click.option("--all", "everything", is_flag=True, help="Keep every op count and line of diff.")
@json_option
@recording_options
def command(a: Path, b: Path, everything: bool, as_json: bool, options: RecordingOptions) -> None:
    """Find the first step at which two runs part, and compare how they end.

    A and B are traces, models or scripts. The last two are recorded with the options given.
    --fusion-result describes B.
    """
    traces = [is_trace(path, options) for path in (a, b)]
    # With two traces, the recording options stay, to be refused.
    for_a, for_b = (
        options.for_a_trace() if each and not all(traces) else options for each in traces
    )
    for_a = replace(for_a, fusion_result=None)
    subject_a, subject_b = resolve(a, for_a), resolve(b, for_b)
    trace_a, trace_b = obtain(subject_a, for_a), obtain(subject_b, for_b)
    comparison = compare(trace_a, trace_b)
    if as_json:
        print_json(comparison_document(comparison))
    else:
        names = [line((f"{side} ", "title"), str(path)) for side, path in (("A", a), ("B", b))]
        print_lines([*names, line(), *comparison_lines(comparison, everything)])
    exit_if_failed(subject_a, trace_a)
    exit_if_failed(subject_b, trace_b)
