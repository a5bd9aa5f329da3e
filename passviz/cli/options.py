"""The arguments and options that choose a source, a step, a graph and the form of the result."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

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
