"""The table of probes: what a request may have watch its lowering, beside the recorder."""

from __future__ import annotations

from collections.abc import Callable

from torch.export import ExportedProgram

from passviz.probe.base import Probe
from passviz.probe.checks import LiveChecks
from passviz.probe.debugging.breakpoints import Debugging
from passviz.probe.skipping import Skipping
from passviz.probe.why.inquiry import Inquiry
from passviz.protocol.request import Request
from passviz.trace.writer import TraceWriter

Builder = Callable[[Request, ExportedProgram, TraceWriter], Probe]

# One line a probe: whether the request wants it, and what builds it.
PROBES: list[tuple[Callable[[Request], object], Builder]] = [
    (lambda request: request.check or request.numerics, LiveChecks),
    (lambda request: request.skip, Skipping),
    (lambda request: request.why, Inquiry),
    (lambda request: True, Debugging),
]


def probes_for(request: Request, program: ExportedProgram, writer: TraceWriter) -> list[Probe]:
    return [build(request, program, writer) for wanted, build in PROBES if wanted(request)]
