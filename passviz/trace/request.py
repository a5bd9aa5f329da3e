"""What the viewing side asks of a worker. Both sides read it, so it lives with the trace."""

from __future__ import annotations

from msgspec import Struct

from passviz.trace.recipe import Recipe

BAD_INPUT = 2  # the worker's exit code once it has written `problem`


class Numerics(Struct, frozen=True, omit_defaults=True):
    """How to compare values. A tolerance of None goes by dtype."""

    inputs: str | None = None  # a file of inputs, to use instead of the model's examples
    atol: float | None = None
    rtol: float | None = None
    replay: bool = True  # run the graph after each step, and not only the finished program


class Request(Struct, frozen=True, omit_defaults=True):
    recipe: Recipe
    trace: str = ""  # the file to write the trace to
    problem: str = ""  # the file to explain bad input in
    program: str | None = None  # where to save the .pte
    timeout: float | None = None  # seconds of lowering, after which it is stopped
    check: bool = False  # check each step's graph, meta["val"] and conditions while recording
    numerics: Numerics | None = None  # also run the graphs and the finished program
