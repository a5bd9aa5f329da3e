"""`passviz show` prints a graph at one step."""

from __future__ import annotations

from pathlib import Path

import click

from passviz.analysis.diff import diff, later_values
from passviz.analysis.select import find_graph, find_step
from passviz.analysis.subgraphs import graph_path, orphans
from passviz.cli.options import graph_option, json_option, source_argument, step_option
from passviz.cli.output import print_json, print_lines
from passviz.cli.recording_options import RecordingOptions, recording_options
from passviz.cli.source import opened
from passviz.errors import InputError
from passviz.render.documents.graphs import graph_document
from passviz.render.ink import counted, line
from passviz.render.text.listing import graph_lines
from passviz.trace import Step, Trace

_EXAMPLES = """\b
Examples:
  passviz show run.passviz --step FuseBatchNormPass --before
  passviz show run.passviz --graph 'partition 0' --json
"""


@click.command("show", epilog=_EXAMPLES)
@source_argument
@step_option()
@click.option("--before", is_flag=True, help="Print the graph before the step.")
@graph_option
@json_option
@recording_options
def command(
    source: Path,
    step: str | None,
    before: bool,
    graph: str | None,
    as_json: bool,
    options: RecordingOptions,
) -> None:
    """Print the graph after a step, one node per line, with its id, dtype and shape.

    A tensor that is not contiguous also has its dim order.
    Without --step, print the final graph, or with --before, the initial one.
    """
    with opened(source, options) as trace:
        found = find_step(trace, step) if step is not None else None
        chosen = _graph(trace, graph, found)
        if found:
            shown = (trace.before if before else trace.after)(found, chosen)
        else:
            shown = trace.histories[chosen].first if before else trace.final(chosen)
        if as_json:
            print_json(graph_document(shown))
            return
        title = line(
            (graph_path(trace, chosen), "title"),
            f" {_moment(found, before)}",
            (f" · {counted(len(shown), 'node')}", "muted"),
            (" · orphaned" if found and chosen in orphans(trace, found) else "", "warning"),
        )
        marks = diff(trace, found, chosen).marks if found else {}
        later = later_values(trace, found, chosen, before) if found else {}
        print_lines([title, line(), *graph_lines(shown, marks, later)])


def _graph(trace: Trace, text: str | None, step: Step | None) -> int:
    if text is not None:
        return find_graph(trace, text, step)
    if step and step.graph is not None:
        return step.graph
    if not trace.graphs:
        raise InputError("This lowering ended before it had a graph. `passviz steps` shows why.")
    return next(info.id for info in trace.graphs.values() if trace.in_focus(info))


def _moment(step: Step | None, before: bool) -> str:
    if step is None:
        return "at the start" if before else "at the end"
    return f"{'before' if before else 'after'} step {step.id} {step.key}"
