"""Defines `passviz export`, which writes pictures and the HTML report."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import click

from passviz.analysis.select import find_graph, find_step
from passviz.cli.options import graph_option, json_option, source_argument, step_option
from passviz.cli.output import note, print_json, print_lines
from passviz.cli.recording_options import RecordingOptions, recording_options
from passviz.cli.source import opened, resolve
from passviz.cli.theme_option import chosen_theme, theme_option
from passviz.errors import InputError
from passviz.protocol.request import Request
from passviz.render.export.formats import (
    FORMATS,
    PICTURE_FORMATS,
    check_destination,
    export,
    output_kind,
)
from passviz.render.export.views import default_step
from passviz.render.ink import line
from passviz.tools import TOOLS, tool_module, tools_with
from passviz.tools.node_heat import node_heat
from passviz.trace import Trace

_SECTIONS = tools_with("section")
_EXAMPLES = """\b
Examples:
  passviz export model.pt2 --step FuseBatchNormPass -o fuse.svg
  passviz export run.passviz --step 42 --side-by-side --theme light -o change.png
  passviz export run.passviz -o pictures/ --format pdf
  passviz export run.passviz -o report.html
  passviz export model.pt2 --quantize --section all -o report.html
"""


@click.command("export", epilog=_EXAMPLES)
@source_argument
@click.option(
    "-o",
    "--output",
    metavar="OUT",
    required=True,
    type=click.Path(readable=False),
    help=f"A file ({' '.join(f'.{name}' for name in FORMATS)}), or a folder for every change.",
)
@step_option(purpose="The step, by default the first change")
@graph_option
@click.option(
    "--format",
    type=click.Choice(FORMATS, case_sensitive=False),
    help="The format for a folder (default svg), or for a file with no known extension.",
)
@theme_option
@click.option("--side-by-side", is_flag=True, help="Draw before and after next to each other.")
@click.option(
    "--crop/--no-crop",
    default=None,
    help="Draw only the change and its neighbours, or the whole graph. Default: crop if large.",
)
@click.option(
    "--context",
    metavar="N",
    type=click.IntRange(min=0),
    default=1,
    help="When cropping, keep the nodes within N edges of the change. The default is 1.",
)
@click.option(
    "--clusters/--no-clusters",
    default=True,
    help="Draw frames around modules and partitions. They are on by default.",
)
@click.option("--unfolded", is_flag=True, help="Draw each node of a large match, not one box.")
@click.option("--rewrites", is_flag=True, help="In a folder, also draw each single rewrite.")
@click.option(
    "--section",
    "sections",
    type=click.Choice([*_SECTIONS, "all"], case_sensitive=False),
    multiple=True,
    help="For a report, also record the data for this slow section. Repeatable.",
)
@json_option
@recording_options
def command(
    source: Path,
    output: str,
    step: str | None,
    graph: str | None,
    format: str | None,
    theme: str | None,
    sections: tuple[str, ...],
    as_json: bool,
    options: RecordingOptions,
    **drawing: Any,
) -> None:
    """Draw a step with Graphviz, or write the whole trace as one HTML page."""
    if not output:
        raise InputError("-o is empty. Name a file or a folder.")
    out = Path(output)
    format, folder = output_kind(out, format, folder=output.endswith(("/", os.sep)))
    check_destination(out, format, folder, source, force=options.force)
    colours = chosen_theme(theme)
    if sections and format in PICTURE_FORMATS:
        raise InputError("--section is for a report, not a picture. Use -o report.html.")

    subject = resolve(source, options)
    if format not in PICTURE_FORMATS:
        subject = _with_sections(subject, sections)
    with opened(subject, options) as trace:
        chosen_graph = None if graph is None else find_graph(trace, graph)
        chosen = None if step is None else find_step(trace, step)
        if chosen is None and not folder and format in PICTURE_FORMATS:
            chosen = default_step(trace, chosen_graph)
            note(f"Drawing step {chosen.id}, {chosen.key}. Use --step to choose another.")
        paths = export(
            trace,
            out,
            chosen,
            chosen_graph,
            colours,
            format,
            folder,
            options.force,
            heat=node_heat,
            **drawing,
        )
        if not paths:
            note("No step changed the graph, so no picture was written.")
        if as_json:
            print_json({"files": [str(path) for path in paths]})
        else:
            print_lines([line(str(path)) for path in paths])


def _with_sections(subject: Trace | Request, named: tuple[str, ...]) -> Trace | Request:
    """Extend a request to record the data of the cheap report sections and the `named` ones."""
    if isinstance(subject, Trace):
        if named:
            raise InputError(
                "--section cannot add data to a trace that is already recorded. Name the "
                "model or script instead, to record it again."
            )
        return subject
    for name in _SECTIONS:
        if TOOLS[name].cheap or name in named or "all" in named:
            subject = tool_module(name, "section").asking(subject)
    return subject
