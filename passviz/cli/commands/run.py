"""`passviz run`: record an unmodified program."""

from __future__ import annotations

import os
from pathlib import Path

import click

from passviz.cli.options import FILE
from passviz.cli.output import note, tell
from passviz.cli.recording_options import RecordingOptions, program_options
from passviz.cli.report import report_step_notes, report_unknown_switches
from passviz.cli.source import obtain
from passviz.errors import InputError
from passviz.files import replacing
from passviz.outputs import FUSION_RESULT, TRACE, check_output
from passviz.session.foreground import run_script
from passviz.session.sources import check_module_exists
from passviz.trace import Recipe, load

_EXAMPLES = """\b
Examples:
  passviz run export.py --size 224
  passviz run -o tests.passviz -m pytest tests/test_passes.py -k fuse
  passviz run --switch FuseBatchNormPass:off export.py
"""


@click.command("run", epilog=_EXAMPLES, context_settings={"allow_interspersed_args": False})
@click.option(
    "-o",
    "--output",
    type=FILE,
    metavar="TRACE",
    help="The trace to write. The default is the program's name with .passviz, in this folder.",
)
@click.option("-m", "as_module", is_flag=True, help="SCRIPT is a module, as for `python -m`.")
@program_options
@click.argument("script", type=click.Path(readable=False))
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def command(
    output: Path | None,
    as_module: bool,
    script: str,
    args: tuple[str, ...],
    options: RecordingOptions,
) -> None:
    """Run a Python program unchanged, and record every lowering and fx pass in it.

    All that follows SCRIPT goes to the program. The exit code is the program's own. Only this
    command lets a script save its programs for real.
    """
    _check_exists(script, as_module)
    words = ("-m", script, *args) if as_module else (script, *args)
    request = options.request(Recipe(script=words, backend=""))
    output = output or Path(f"{script if as_module else Path(script).stem}.passviz")
    check_output(output, TRACE, script, options.switch_file, force=options.force)
    if options.fusion_result:
        taken = script, options.switch_file, output
        check_output(options.fusion_result, FUSION_RESULT, *taken, force=options.force)

    code = 0
    try:
        with replacing(output) as scratch:
            code = run_script(request, scratch)
            trace = load(scratch)
            if not trace.steps:
                raise _NothingRecorded
    except _NothingRecorded:
        note(f"No pass ran in this process, so {output} was not written.")
    else:
        obtain(trace, options.for_a_trace())
        report_step_notes(trace)
        report_unknown_switches(trace)
        tell(f"Wrote {len(trace.steps):,} steps to {output}")
    raise click.exceptions.Exit(code)


class _NothingRecorded(Exception):
    """An earlier trace is worth more than an empty one."""


def _check_exists(script: str, is_module: bool) -> None:
    if is_module:
        check_module_exists(script)
    elif not os.path.exists(script):
        raise InputError(f"There is no file {script}. For a module, try `passviz run -m {script}`.")
    elif script.endswith((".pt2", ".passviz")):
        raise InputError(f"{script} is not a Python program. Try `passviz {script}`.")
