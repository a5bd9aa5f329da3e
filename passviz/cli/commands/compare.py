"""`passviz compare` compares two runs."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import click

from passviz.analysis.compare import compare
from passviz.cli.options import FILE, json_option
from passviz.cli.output import note, print_json, print_lines
from passviz.cli.recording_options import RecordingOptions, recording_options
from passviz.cli.source import exit_if_failed, is_trace, obtain, resolve
from passviz.protocol.request import Request
from passviz.render.documents.runs import comparison_document
from passviz.render.ink import line
from passviz.render.text.compare import comparison_lines
from passviz.tools import TOOLS, tool_module, tools_with
from passviz.trace import Trace

_EXAMPLES = """\b
Examples:
  passviz compare before.passviz after.passviz
  passviz compare before.passviz model.pt2 --switch FuseActivationPass:off
"""


@click.command("compare", epilog=_EXAMPLES)
@click.argument("a", type=FILE)
@click.argument("b", type=FILE)
@click.option("--all", "everything", is_flag=True, help="Show every op count and the whole diff.")
@click.option(
    "--section",
    "asked",
    type=click.Choice(tools_with("section")),
    multiple=True,
    help="Also record this tool's totals, which takes longer. Repeatable.",
)
@json_option
@recording_options
def command(
    a: Path,
    b: Path,
    everything: bool,
    asked: tuple[str, ...],
    as_json: bool,
    options: RecordingOptions,
) -> None:
    """Find the first step at which two runs differ, and compare their results.

    A and B are traces, models or scripts. Models and scripts are recorded with the options given.
    --fusion-result describes B.
    """
    traces = [is_trace(path, options) for path in (a, b)]
    # With two traces, the recording options are kept so that `resolve` refuses them.
    for_a, for_b = (
        options.for_a_trace() if each and not all(traces) else options for each in traces
    )
    for_a = replace(for_a, fusion_result=None)
    subject_a, subject_b = _asking(resolve(a, for_a), asked), _asking(resolve(b, for_b), asked)
    trace_a, trace_b = obtain(subject_a, for_a), obtain(subject_b, for_b)
    totals = {name: tool_module(name, "section").totals for name in tools_with("section")}
    comparison = compare(trace_a, trace_b, totals)
    for tool in asked:
        for path, figures in zip((a, b), comparison.tools.get(tool, ({}, {})), strict=True):
            if not figures:
                note(f"{path} has no figures for {tool}. `passviz {tool}` on it says why.")
    if as_json:
        print_json(comparison_document(comparison))
    else:
        names = [line((f"{side} ", "title"), str(path)) for side, path in (("A", a), ("B", b))]
        print_lines([*names, line(), *comparison_lines(comparison, everything)])
    exit_if_failed(subject_a, trace_a)
    exit_if_failed(subject_b, trace_b)


def _asking(subject: Trace | Request, tools: tuple[str, ...]) -> Trace | Request:
    cheap = [name for name in tools_with("section") if TOOLS[name].cheap]
    for tool in dict.fromkeys((*cheap, *tools)) if isinstance(subject, Request) else ():
        subject = tool_module(tool, "section").asking(subject)
    return subject
