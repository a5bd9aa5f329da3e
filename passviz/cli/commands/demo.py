"""`passviz demo` opens a bundled sample."""

from __future__ import annotations

import dataclasses
from pathlib import Path

import click
from msgspec.structs import replace

from passviz.cli.commands.view import ViewOptions, view, view_options
from passviz.cli.options import FILE
from passviz.cli.output import print_lines
from passviz.cli.recording_options import RecordingOptions, recording_options
from passviz.cli.source import exit_if_failed, obtain
from passviz.render.ink import line, table
from passviz.samples import DEFAULT, SAMPLES, recipe
from passviz.tools import TOOLS, tool_module, tools_with

_EXAMPLES = """\b
Examples:
  passviz demo
  passviz demo convnet --switch FuseActivationPass:off
  passviz demo fixpoint -o fixpoint.passviz
"""


@click.command("demo", epilog=_EXAMPLES)
@click.argument(
    "name",
    default=DEFAULT,
    shell_complete=lambda ctx, _, typed: [n for n in SAMPLES if n.startswith(typed)],
)
@click.option("--list", "listing", is_flag=True, help="List the samples.")
@click.option("-o", "--output", type=FILE, metavar="TRACE", help="Record to this file, with no UI.")
@view_options
@recording_options
def command(
    name: str,
    listing: bool,
    output: Path | None,
    viewing: ViewOptions,
    options: RecordingOptions,
) -> None:
    """Step through a bundled sample. Its real passes run now, on a small model."""
    if listing:
        rows = [[line((key, "title")), sample.summary] for key, sample in SAMPLES.items()]
        print_lines(table(rows, "<<"))
        return
    request = options.request(recipe(name))
    own_demo = getattr(tool_module(name, "command"), "demo", None) if name in TOOLS else None
    if own_demo and output is None:  # that tool's sample is to be run, and not stepped through
        own_demo(request, options)
        return
    request = replace(request, check=True)  # several samples are faults
    tool = name if name in tools_with("section") else None  # the sample that shows that tool
    if output is None:
        view(request, options, dataclasses.replace(viewing, tool=tool))
    elif viewing != ViewOptions(numerics=viewing.numerics):
        raise click.UsageError("-o records with no UI. Drop --step, --graph, --theme and --watch.")
    else:
        request = replace(request, numerics=viewing.numerics)
        request = tool_module(tool, "section").asking(request) if tool else request
        exit_if_failed(request, obtain(request, options, output))
