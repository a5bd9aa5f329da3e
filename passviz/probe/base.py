"""What a worker expects of a probe. `worker.probes` lists them."""

from __future__ import annotations

from collections.abc import Sequence

from passviz.capture.observer import Observer


class Probe(Observer):
    """Built from the request, the exported program and the writer, which takes its findings and
    notes. Building one may raise InputError."""

    def observers(self) -> Sequence[Observer]:
        return [self]

    def run_program(self, program: bytes) -> None:
        """Given the finished .pte, once the recorder has left and before the trace ends."""
