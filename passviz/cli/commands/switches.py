"""Defines `passviz switches`, which lists each pass as on or off."""

from __future__ import annotations

from pathlib import Path

import click

from passviz.analysis.passes import present_switches, switch_rows
from passviz.cli.options import FILE, json_option, source_argument
from passviz.cli.output import print_json, print_lines, tell
from passviz.cli.recording_options import RecordingOptions, recording_options
from passviz.cli.report import report_unknown_switches
from passviz.cli.source import opened, resolve
from passviz.outputs import check_output
from passviz.render.documents.runs import switches_document
from passviz.render.ink import counted
from passviz.render.text.passes import pass_lines
from passviz.switches import SWITCH_FILE, read_switch_file, write_switch_file

_EXAMPLES = """\b
Examples:
  passviz switches model.pt2 --switch 'ALL:off;FuseBatchNormPass:on'
  passviz switches run.passviz -o fusion_switch.cfg
"""


@click.command("switches", epilog=_EXAMPLES)
@source_argument
@click.option(
    "-o",
    "--output",
    type=FILE,
    metavar="FILE",
    help="Write the switches to a switch file. An existing one keeps its other sections.",
)
@json_option
@recording_options
def command(source: Path, output: Path | None, as_json: bool, options: RecordingOptions) -> None:
    """List each pass as on or off, with the rule that decided, its time and its effect.

    The rule is "option" for --switch, "file" for the switch file, "all" for an ALL entry in either,
    "required" for a pass that ALL:off leaves on, "program" for a pass that the script turns off
    with passviz.apply_switches, and otherwise "default".
    """
    subject = resolve(source, options)
    if output:
        check_output(output, SWITCH_FILE, source, options.fusion_result, force=options.force)
    with opened(subject, options) as trace:
        if trace is subject:
            report_unknown_switches(trace)
        if output:
            entries = present_switches(trace)
            based_on = read_switch_file(options.switch_file) if options.switch_file else None
            write_switch_file(output, entries, based_on, options.force)
            tell(f"Wrote {counted(len(entries), 'switch', 'switches')} to {output}")
        if as_json:
            print_json(switches_document(trace))
        else:
            print_lines(pass_lines(switch_rows(trace)))
