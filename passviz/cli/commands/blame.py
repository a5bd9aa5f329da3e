"""`passviz blame` prints a node's history."""

from __future__ import annotations

from pathlib import Path

import click

from passviz.analysis.lineage import blame
from passviz.analysis.select import find_step
from passviz.cli.options import json_option, source_argument, step_option
from passviz.cli.output import note, print_json, print_lines
from passviz.cli.recording_options import RecordingOptions, recording_options
from passviz.cli.source import opened
from passviz.render.documents.runs import blame_document
from passviz.render.text.blame import blame_lines
from passviz.tools.why import (
    aten_ops,
    aten_ops_text,
    find_nodes,
    other_nodes_document,
    other_nodes_text,
)

_EXAMPLES = """\b
Examples:
  passviz blame run.passviz aten_convolution_default
  passviz blame run.passviz op:softmax --method decode
  passviz blame run.passviz 42 --json
"""


@click.command("blame", epilog=_EXAMPLES)
@source_argument
@click.argument("node")
@step_option(purpose="The step at which NODE has that name")
@json_option
@recording_options
def command(
    source: Path, node: str, step: str | None, as_json: bool, options: RecordingOptions
) -> None:
    """List every step that made or changed a node or its ancestors, back to the model's source.

    NODE is an id, a name or a search such as op:softmax. A name is looked up at --step, or else
    in the last graph that has it.
    """
    with opened(source, options) as trace:
        at = find_step(trace, step) if step is not None else None
        chosen, *others = find_nodes(trace, node, at)
        if others:
            note(other_nodes_text(chosen, others))
        if ops := aten_ops(trace, *chosen):
            note(f"{aten_ops_text(ops)} To see the later history, give one of those ids.")
        found = blame(trace, chosen.node)
        if as_json:
            where = {"method": chosen.method.name, "others": other_nodes_document(others)}
            print_json({**blame_document(trace, found), **where})
        else:
            print_lines(blame_lines(trace, found))
