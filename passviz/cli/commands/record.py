"""`passviz record` records a trace without the TUI."""

from __future__ import annotations

from pathlib import Path

import click
from msgspec.structs import replace

from passviz.cli.options import FILE, json_option
from passviz.cli.output import print_json, tell, warn
from passviz.cli.recording_options import RecordingOptions, recording_options
from passviz.cli.source import opened, resolve_target
from passviz.errors import InputError
from passviz.render.documents.runs import steps_document

_EXAMPLES = """\b
Examples:
  passviz record model.pt2 -o run.passviz
  passviz record model.pt2 --backend ethos-u55 --quantize -o u55.passviz --pte model.pte
"""


@click.command("record", epilog=_EXAMPLES)
@click.argument("model", type=FILE)
@click.option(
    "-o",
    "--output",
    type=FILE,
    metavar="TRACE",
    help="The trace to write. The default is MODEL's name with .passviz, in this folder.",
)
@click.option("--pte", type=FILE, metavar="FILE", help="Also save the lowered program.")
@json_option
@recording_options
def command(
    model: Path, output: Path | None, pte: Path | None, as_json: bool, options: RecordingOptions
) -> None:
    """Record the lowering of a model or script. A lowering that fails still gets its trace."""
    request = resolve_target(model, options)
    if pte and request.recipe.backend == "none":
        raise InputError("--backend none makes no program. Drop --pte, or try --backend portable.")
    request = replace(request, program=str(pte.absolute()) if pte else None)
    with opened(
        request,
        options,
        save_to=output or Path(f"{model if options.is_module else model.stem}.passviz"),
    ) as trace:
        if pte and trace.outcome and trace.outcome.program_size is not None:
            tell(f"Wrote {trace.outcome.program_size:,} bytes to {pte}")
        elif pte:
            warn(f"The lowering made no program, so {pte} was not written.")
        if as_json:
            print_json(steps_document(trace))
