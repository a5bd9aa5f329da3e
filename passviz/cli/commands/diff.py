"""`passviz diff` prints what one step changed."""

from __future__ import annotations

from pathlib import Path

import click

from passviz.analysis.diff import changed_graphs, diff, later_values
from passviz.analysis.match_folds import match_folds
from passviz.analysis.select import find_graph, find_step
from passviz.analysis.subgraphs import graph_path
from passviz.cli.options import graph_option, json_option, source_argument, step_option
from passviz.cli.output import print_json, print_lines
from passviz.cli.recording_options import RecordingOptions, recording_options
from passviz.cli.source import opened
from passviz.render.documents.graphs import diff_document
from passviz.render.ink import line
from passviz.render.steps import counts_parts
from passviz.render.text.details import step_details, step_title
from passviz.render.text.listing import diff_lines

_EXAMPLES = """\b
Examples:
  passviz diff run.passviz --step FuseBatchNormPass
  passviz diff model.pt2 --pass my.py:MyPass --step MyPass --json
"""


@click.command("diff", epilog=_EXAMPLES)
@source_argument
@step_option(required=True)
@graph_option
@click.option("--unfolded", is_flag=True, help="List every node of a large match or a partition.")
@json_option
@recording_options
def command(
    source: Path,
    step: str,
    graph: str | None,
    unfolded: bool,
    as_json: bool,
    options: RecordingOptions,
) -> None:
    """Print what a step changed: + added, - removed, ~ changed, ◆ matched.

    The text covers each graph that the step changed. JSON covers one: --graph, or the outermost.
    """
    with opened(source, options) as trace:
        found = find_step(trace, step)
        chosen = find_graph(trace, graph, found) if graph is not None else None
        if as_json:
            print_json(diff_document(trace, found, chosen))
            return
        lines = [step_title(trace, found), *step_details(trace, found)]
        everywhere = dict.fromkeys((found.graph, *changed_graphs(trace, found)))
        for each in filter(None, everywhere if chosen is None else [chosen]):
            changes = diff(trace, found, each)
            body = diff_lines(
                trace.before(found, each),
                trace.after(found, each),
                changes,
                folds=[] if unfolded else match_folds(trace, found, each),
                later=later_values(trace, found, each),
            )
            if body or chosen:
                counts = counts_parts(changes.counts) or [("no change", "muted")]
                lines += [line(), line((graph_path(trace, each), "title"), "  ", *counts), *body]
        print_lines(lines)
