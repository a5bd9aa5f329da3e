"""The `passviz size` command."""

from __future__ import annotations

import shutil
from pathlib import Path

import click

from passviz.cli.options import FILE, json_option, source_argument
from passviz.cli.output import print_json, print_lines
from passviz.cli.recording_options import RecordingOptions, recording_options
from passviz.cli.source import data_option, opened, program_file, resolve
from passviz.errors import InputError
from passviz.tools.size.document import size_document
from passviz.tools.size.summary import SizeSummary, summarize, summarize_file
from passviz.tools.size.text import size_rows
from passviz.trace import Trace

_WIDEST = 120
_MOST_LISTED = 6
_EXAMPLES = """\b
Examples:
  passviz size model.pt2
  passviz size model.pt2 --backend ethos-u55 --quantize -o run.passviz
  passviz size export.py --method decode --all
  passviz size model.pte
  passviz size run.passviz --json
"""


@click.command("size", epilog=_EXAMPLES)
@source_argument
@click.option("--all", "everything", is_flag=True, help="Do not shorten the lists.")
@click.option("-o", "--output", type=FILE, metavar="TRACE", help="Save the trace.")
@data_option
@json_option
@recording_options
def command(
    source: Path,
    everything: bool,
    output: Path | None,
    data: tuple[Path, ...],
    as_json: bool,
    options: RecordingOptions,
) -> None:
    """Break down the .pte and its .ptd files, and each method's planned memory.

    This also finds weights that are stored twice, or in a larger dtype or shape than in the model,
    and names the step responsible. SOURCE may also be a .pte.
    """
    if file := program_file(source, data, options, output):
        _print(*summarize_file(file.program, options.method), everything, as_json)
        return
    subject = resolve(source, options)
    if output and isinstance(subject, Trace):
        raise InputError(f"{source} is already a trace, so there is nothing to save. Omit -o.")
    with opened(subject, options, output) as trace:
        _print(trace, summarize(trace), everything, as_json)


def _print(trace: Trace, summary: SizeSummary, everything: bool, as_json: bool) -> None:
    if as_json:
        print_json(size_document(trace, summary))
    else:
        width = min(shutil.get_terminal_size((100, 0)).columns, _WIDEST)
        rows = size_rows(trace, summary, width, None if everything else _MOST_LISTED)
        print_lines([row.text for row in rows])
