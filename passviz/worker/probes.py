"""The table of probes: what a request may have watch its lowering, beside the recorder."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

from torch.export import ExportedProgram

from passviz.capture.observer import Observer
from passviz.probe.checks import LiveChecks
from passviz.probe.debugging.breakpoints import Debugging
from passviz.probe.skipping import Skipping
from passviz.probe.why.inquiry import Inquiry
from passviz.protocol.request import Request
from passviz.trace.writer import TraceWriter


class Probe(Protocol):
    @property
    def observers(self) -> Sequence[Observer]: ...

    def run_program(self, program: bytes) -> None:
        """Given the finished .pte, once the recorder has left and before the trace ends."""


# Building one may raise InputError. The writer takes its findings and notes.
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
