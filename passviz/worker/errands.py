"""Jobs that make a file from a recipe, and lower nothing."""

from __future__ import annotations

import traceback
from pathlib import Path
from typing import BinaryIO

from passviz.probe.wording import error_text
from passviz.protocol.experiments import Cut, Script
from passviz.protocol.request import Request
from passviz.trace import Outcome
from passviz.trace.writer import TraceWriter


def run_errand(request: Request, file: BinaryIO) -> None:
    """Its trace has no steps, only an outcome."""
    # Few workers need these.
    from passviz.worker.repro.cutting import save_cut
    from passviz.worker.repro.script import script_text

    writer, errand = TraceWriter(file, request.recipe), request.errand
    try:
        match errand:
            case Cut():
                save_cut(request, errand)
            case Script():
                Path(errand.path).write_text(script_text(request, errand), encoding="utf-8")
    except Exception as error:
        traceback.print_exc()
        writer.end(Outcome("failed", message=error_text(error)))
    else:
        writer.end(Outcome("done"))
