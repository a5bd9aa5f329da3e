"""`passviz compare` compares two runs, and can fail a build if a metric got worse."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping
from pathlib import Path

import click
from msgspec.structs import replace

from passviz.analysis.compare import Comparison, compare
from passviz.analysis.metrics import METRICS, Limit, Metric, gate_verdict, metrics, parse_limits
from passviz.cli.options import FILE, json_option
from passviz.cli.output import note, print_json, print_lines
from passviz.cli.recording_options import RecordingOptions, recording_options
from passviz.cli.source import exit_if_failed, is_trace, obtain, resolve
from passviz.errors import InputError
from passviz.protocol.request import Numerics, Request
from passviz.render.documents.runs import comparison_document
from passviz.render.ink import line
from passviz.render.text.compare import comparison_lines, comparison_markdown
from passviz.tools import TOOLS, tool_module, tools_with
from passviz.tools.accuracy.result import AccuracyTask, methods_of
from passviz.tools.check import findings, open_gaps
from passviz.trace import Trace
from passviz.trace.privacy import Redactor

_EXIT_CODES = {"passed": 0, "exceeded": 1, "inconclusive": 3}
_EXAMPLES = """\b
Examples:
  passviz compare before.passviz after.passviz
  passviz compare before.passviz model.pt2 --switch FuseActivationPass:off
  passviz compare base.passviz export.py --limit program_bytes=+2% --limit cpu_ops=+0 --markdown
"""


@click.command("compare", epilog=_EXAMPLES)
@click.argument("a", type=FILE)
@click.argument("b", type=FILE)
@click.option(
    "--limit",
    "limit_words",
    metavar="NAME=AMOUNT",
    multiple=True,
    help="Exit with 1 if a metric moved further than a signed amount, such as +2%, +0 or -1. "
    f"The metrics are {', '.join(METRICS)}. Repeatable.",
)
@click.option("--markdown", is_flag=True, help="Print Markdown, for a pull request.")
@click.option(
    "--all", "everything", is_flag=True, help="Show every op count, and the whole diff with meta."
)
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
    limit_words: tuple[str, ...],
    markdown: bool,
    everything: bool,
    asked: tuple[str, ...],
    as_json: bool,
    options: RecordingOptions,
) -> None:
    """Find the first step at which two runs differ, and compare their results.

    A and B are traces, models or scripts. Models and scripts are recorded with the options given.
    --fusion-result describes B.

    With --limit, exits with 1 if a limit is exceeded, and with 3 if a run lacks a limited metric.
    """
    limits = parse_limits(limit_words)
    if markdown and as_json:
        raise InputError("--markdown and --json cannot be combined. Keep one.")
    traces = [is_trace(path, options) for path in (a, b)]
    # With two traces, the recording options are kept so that `resolve` refuses them.
    for_a, for_b = (
        options.for_a_trace() if each and not all(traces) else options for each in traces
    )
    for_a = dataclasses.replace(for_a, fusion_result=None)
    given = resolve(a, for_a), resolve(b, for_b)
    tools = [*asked, *(METRICS[name].tool for name in limits)]
    # Error counts are comparable only if both runs had the same checks.
    numerics = all(isinstance(each, Request) or each.ran("values") for each in given)
    subject_a, subject_b = (_asking(each, tools, numerics) for each in given)
    trace_a, trace_b = obtain(subject_a, for_a), obtain(subject_b, for_b)
    totals = {name: tool_module(name, "section").totals for name in tools_with("section")}
    comparison = compare(trace_a, trace_b, totals)
    for tool in asked:
        for path, figures in zip((a, b), comparison.tools.get(tool, ({}, {})), strict=True):
            if not figures:
                note(f"{path} has no figures for {tool}. `passviz {tool}` on it says why.")
    found = _metrics(comparison, trace_a, trace_b, limits)
    names = [line((f"{side} ", "title"), str(path)) for side, path in (("A", a), ("B", b))]
    if as_json:
        print_json(comparison_document(comparison, found))
    elif markdown:
        hide_a, hide_b = (Redactor.of(trace.recipe).text for trace in (trace_a, trace_b))
        click.echo(
            comparison_markdown(comparison, found, names, lambda s: hide_b(hide_a(s)), everything)
        )
    else:
        print_lines([*names, line(), *comparison_lines(comparison, found, everything)])
    exit_if_failed(subject_a, trace_a)
    exit_if_failed(subject_b, trace_b)
    if code := _EXIT_CODES[gate_verdict(found)]:
        raise click.exceptions.Exit(code)


def _asking(subject: Trace | Request, tools: Collection[str], numerics: bool) -> Trace | Request:
    """Add to a request what the cheap tools and the given ones need to have recorded."""
    if isinstance(subject, Trace):
        return subject
    if "accuracy" in tools:  # a comparison shows no fixes, and trying them takes minutes
        subject = subject.with_task(AccuracyTask(trials=0))
    for tool in tools_with("section"):
        if TOOLS[tool].cheap or tool in tools:
            subject = tool_module(tool, "section").asking(subject)
    if "check" in tools:
        return replace(subject, check=True, numerics=Numerics() if numerics else None)
    return subject


def _metrics(
    comparison: Comparison, a: Trace, b: Trace, limits: Mapping[str, Limit]
) -> list[Metric]:
    """Return the metrics. A value that covers only part of a run can fail a limit, but not pass."""
    before, after = (sum(each.severity == "error" for each in findings(t)) for t in (a, b))
    partial = set()
    if open_gaps(b) or comparison.b.status != "done" or (a.ran("values") and not b.ran("values")):
        partial.add("errors")
    if any(method.state not in ("measured", "float") for method in methods_of(b) or ()):
        partial.add("sqnr")
    is_known = after > 0 or "errors" not in partial
    errors = before if a.ran("graphs") else None, after if is_known else None
    return metrics(comparison, limits, errors, partial)
