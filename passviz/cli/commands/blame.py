"""`passviz blame`: a node's history."""

from __future__ import annotations

from pathlib import Path

import click

from passviz.analysis.lineage import blame
from passviz.analysis.select import find_node, find_step
from passviz.cli.options import json_option, source_argument, step_option
from passviz.cli.output import print_json, print_lines
from passviz.cli.recording_options import RecordingOptions, recording_options
from passviz.cli.source import opened
from passviz.render.documents.runs import blame_document
from passviz.render.text.blame import blame_lines

_EXAMPLES = """\b
Examples:
  passviz blame run.passviz aten_convolution_default
  passviz blame run.passviz 42 --json
"""


@click.command("blame", epilog=_EXAMPLES)
@source_argument
@click.argument("node")
@step_option(purpose="Where NODE has that name")
@json_option
@recording_options
def command(
    source: Path, node: str, step: str | None, as_json: bool, options: RecordingOptions
) -> None:
    """List every step that made or changed a node or its ancestors, back to the model's source.

    NODE is an id, or a name: as it stands at --step, or else where it last appears.
    """
    with opened(source, options) as trace:
        at = find_step(trace, step) if step is not None else None
        found = blame(trace, find_node(trace, node, at))
        if as_json:
            print_json(blame_document(trace, found))
        else:
            print_lines(blame_lines(trace, found))
