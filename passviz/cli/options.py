"""The arguments and options that several commands share."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from passviz.errors import InputError
from passviz.protocol.request import Numerics

FILE = click.Path(path_type=Path, readable=False)

Command = Callable[..., Any]

source_argument = click.argument("source", type=FILE)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
graph_option = click.option(
    "--graph", metavar="G", help="A graph's id or name, where the step spans several."
)


def step_option(required: bool = False, purpose: str = "The step") -> Callable[[Command], Command]:
    text = f"{purpose}: an id, a pass name, Name#K for its Kth run, or a key."
    return click.option("--step", metavar="S", required=required, help=text)


def numerics_options(command: Command) -> Command:
    """Add --inputs, --atol and --rtol, and pass them to the command as `tolerances`."""

    @click.option(
        "--inputs",
        type=FILE,
        metavar="FILE",
        help="Run on these inputs instead of the model's examples: one sample or a list of "
        "samples, in a .pt, .npy or .npz file.",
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
            raise InputError(
                f"{flag} {bound:g} is not a valid tolerance. Give a number that is 0 or more."
            )
    if inputs and not inputs.is_file():
        raise InputError(
            f"There is no file {inputs}. Save the inputs first, with torch.save or numpy.save."
        )
    return Numerics(str(inputs.absolute()) if inputs else None, atol, rtol)
