"""Jobs that make a file from a recipe, and lower nothing."""

from __future__ import annotations

import traceback
from pathlib import Path
from typing import BinaryIO

from passviz.interpret.text import error_text
from passviz.protocol.request import Request
from passviz.tools.reduce.jobs import Cut, ReduceJob, WriteScript
from passviz.tools.reduce.live.cutting import save_cut
from passviz.tools.reduce.live.repro_writer import script_text
from passviz.trace import Outcome
from passviz.trace.writer import TraceWriter


def run_job(request: Request, file: BinaryIO) -> None:
    """Its trace has no steps, only an outcome."""
    writer, job = TraceWriter(file, request.recipe), request.task(ReduceJob)
    assert job
    try:
        match work := job.work:
            case Cut():
                save_cut(request, work)
            case WriteScript():
                Path(work.path).write_text(script_text(request, work), encoding="utf-8")
    except Exception as error:
        traceback.print_exc()
        writer.end(Outcome("failed", message=error_text(error)))
    else:
        writer.end(Outcome("done"))
