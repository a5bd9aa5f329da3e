"""What `reduce` asks of a worker, beyond a recipe."""

from __future__ import annotations

from msgspec import Struct

from passviz.protocol.request import Task


class Selection(Struct, frozen=True, omit_defaults=True):
    """A part of a model, by node names. Operands that it does not compute become inputs."""

    keep: tuple[str, ...]
    outputs: tuple[str, ...]
    bridges: tuple[tuple[str, str], ...] = ()  # a dropped operand, and the node to read instead


class Cut(Struct, frozen=True, omit_defaults=True, tag=True):
    """Save the recipe's model, or a part of it, with the request's inputs as its examples."""

    selection: Selection | None = None
    random_weights: bool = False
    random_inputs: bool = False
    path: str = ""


class WriteScript(Struct, frozen=True, omit_defaults=True, tag=True):
    """Write a script that lowers as the recipe does, with stock ExecuTorch alone."""

    path: str
    model: str  # the name of the .pt2 that will lie beside it
    summary: str
    off: dict[str, tuple[int, ...]] = {}  # the runs of each pass that are off; () for all
    runs_program: bool = False  # it holds the finished program against eager
    watched: tuple[str, str] | None = None  # a pass, and the kind of fault to check it for


class ReduceJob(Task, frozen=True):
    """A file for a worker to make from the recipe."""

    tool = "reduce"
    is_job = True

    work: Cut | WriteScript


# The faults that a script can look for by itself, and what it prints on finding one.
SIGNS = {
    "numerics": "The results differ",
    "stale-meta": 'has a stale meta["val"]',
    "invalid-graph": "in check_graph",
    "postcondition": "in ensures",
    "unreported-change": "reports no change",
}
