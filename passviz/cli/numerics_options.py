"""The options that say how values are compared."""

from __future__ import annotations

import math
from functools import wraps
from pathlib import Path
from typing import Any

import click

from passviz.cli.options import FILE, Command
from passviz.errors import InputError
from passviz.protocol.request import Numerics


def numerics_options(command: Command) -> Command:
    """Adds --inputs, --atol and --rtol, and passes them as `tolerances: Numerics`."""

    @click.option(
        "--inputs",
        type=FILE,
        metavar="FILE",
        help="Tensors saved with torch.save, to run on instead of the model's example inputs.",
    )
    @click.option("--atol", type=float, help="The absolute error to allow. Default: by dtype.")
    @click.option("--rtol", type=float, help="The relative error to allow. Default: by dtype.")
    @wraps(command)
    def gathered(inputs: Path | None, atol: float | None, rtol: float | None, **given: Any) -> Any:
        return command(tolerances=_numerics(inputs, atol, rtol), **given)

    return gathered


def _numerics(inputs: Path | None, atol: float | None, rtol: float | None) -> Numerics:
    for flag, bound in (("--atol", atol), ("--rtol", rtol)):
        if bound is not None and not 0 <= bound < math.inf:
            raise InputError(f"{flag} {bound:g} is no tolerance. Give a number, 0 or more.")
    if inputs and not inputs.is_file():
        raise InputError(f"There is no file {inputs}. Save the inputs with torch.save first.")
    return Numerics(str(inputs.absolute()) if inputs else None, atol, rtol)
