"""`passviz steps`: the step tree."""

from __future__ import annotations

from pathlib import Path

import click

from passviz.cli.options import json_option, source_argument
from passviz.cli.output import print_json, print_lines
from passviz.cli.recording_options import RecordingOptions, recording_options
from passviz.cli.source import opened
from passviz.render.documents.runs import steps_document
from passviz.render.text.tree import tree_lines

_EXAMPLES = """\b
Examples:
  passviz steps model.pt2 --backend portable
  passviz steps run.passviz --json | jq '.steps[] | select(.status == "changed") | .key'
"""


@click.command("steps", epilog=_EXAMPLES)
@source_argument
@click.option("--all", "everything", is_flag=True, help="Keep unchanged steps, and every rewrite.")
@json_option
@recording_options
def command(source: Path, everything: bool, as_json: bool, options: RecordingOptions) -> None:
    """Print the tree of steps: ● changed, · unchanged, ○ skipped, ✗ failed.

    Counts are of nodes: + added, - removed, ~ changed. JSON always has every step.
    """
    with opened(source, options) as trace:
        if as_json:
            print_json(steps_document(trace))
        else:
            print_lines(tree_lines(trace, everything))
