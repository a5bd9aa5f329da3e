"""What the viewing side asks of a worker. Both sides read it, so it lives with the trace."""

from __future__ import annotations

from msgspec import Struct

from passviz.trace.recipe import Recipe

BAD_INPUT = 2  # the worker's exit code once it has written `problem`


class Request(Struct, frozen=True, omit_defaults=True):
    recipe: Recipe
    trace: str = ""  # the file to write the trace to
    problem: str = ""  # the file to explain bad input in
    program: str | None = None  # where to save the .pte
    timeout: float | None = None  # seconds of lowering, after which it is stopped
