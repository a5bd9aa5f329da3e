"""`passviz run` runs an unmodified program for real, and records it."""

from __future__ import annotations

import dataclasses
import os
import secrets
from contextlib import suppress
from itertools import chain, count
from pathlib import Path

import click

from passviz.cli.options import FILE
from passviz.cli.output import note, warn
from passviz.cli.recording_options import RecordingOptions, program_options
from passviz.cli.report import report_step_notes, report_unknown_switches
from passviz.cli.source import obtain, save_trace
from passviz.errors import InputError
from passviz.outputs import FUSION_RESULT, TRACE, ForeignFile, OutputKind, check_output
from passviz.session.foreground import run_script
from passviz.session.sources import check_module_exists
from passviz.trace import Recipe, TraceReader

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

    All that follows SCRIPT goes to the program. The exit code is the program's own, or 2 if a name
    in --switch matched no pass. Only this command lets a script change your files.
    """
    _check_exists(script, as_module)
    words = ("-m", script, *args) if as_module else (script, *args)
    # As under Python, each run draws other random numbers. The seed lets a re-run draw the same.
    request = options.request(Recipe(script=words, backend="", seed=secrets.randbits(63)))
    output = output or Path(f"{script if as_module else Path(script).stem}.passviz")
    check_output(output, TRACE, script, options.switch_file, force=options.force)
    if options.fusion_result:
        taken = script, options.switch_file, output
        check_output(options.fusion_result, FUSION_RESULT, *taken, force=options.force)

    # The script may change, or even remove, the current folder.
    folder = Path.cwd()
    code, trace_file = run_script(request)
    with suppress(OSError):
        os.chdir(folder)

    reader = TraceReader("The recording")
    reader.feed(trace_file)
    if (trace := reader.trace()) is None or not trace.steps:
        note(f"No pass ran, so {output} was not written.")
        if trace:
            report_unknown_switches(trace, options.switch)
        raise click.exceptions.Exit(code)
    output = _still_free(folder, output, TRACE, options.force)
    save_trace(trace, trace_file, folder / output, output)
    if options.fusion_result:
        free = _still_free(folder, options.fusion_result, FUSION_RESULT, options.force)
        options = dataclasses.replace(options, fusion_result=folder / free)
    obtain(trace, options.for_a_trace())
    report_step_notes(trace)
    report_unknown_switches(trace, options.switch)
    raise click.exceptions.Exit(code)


def _still_free(folder: Path, path: Path, kind: OutputKind, force: bool) -> Path:
    """Return where to write an output, now that the script may have removed its folder or put a
    file of its own in its place."""
    with suppress(OSError):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
    others = (path.with_name(f"{path.name}.passviz-{number}") for number in count(1))
    for candidate in chain([path], others):
        with suppress(ForeignFile):
            check_output(folder / candidate, kind, force=force)
            break
    if candidate != path:
        warn(f"The script wrote {path} itself, so that file was left alone.")
    return candidate


def _check_exists(script: str, is_module: bool) -> None:
    if is_module:
        check_module_exists(script)
    elif not os.path.exists(script):
        raise InputError(f"There is no file {script}. For a module, try `passviz run -m {script}`.")
    elif script.endswith((".pt2", ".passviz")):
        raise InputError(f"{script} is not a Python program. Try `passviz {script}`.")
