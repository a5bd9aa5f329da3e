"""Jobs that make a file from a recipe, and lower nothing."""

from __future__ import annotations

from typing import BinaryIO

from passviz.trace import Outcome
from passviz.trace.request import Request
from passviz.trace.writer import TraceWriter


def run_errand(request: Request, file: BinaryIO) -> None:
    TraceWriter(file, request.recipe).end(Outcome("done"))
