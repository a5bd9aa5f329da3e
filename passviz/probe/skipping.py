"""Leaves out some of a pass's rewrites, so that `bisect` can find the one that brings a fault."""

from __future__ import annotations

from functools import partial
from types import FrameType
from typing import Any

from executorch.exir.pass_base import ExportPass
from torch import fx

from passviz.capture.observer import LiveGraph, LiveStep
from passviz.capture.patches import Patches
from passviz.probe.base import Probe
from passviz.protocol.request import Request


class Skipping(Probe):
    def __init__(self, request: Request, program: Any, writer: object) -> None:
        assert request.skip is not None
        self._skip = request.skip
        self._first: fx.Node | None = None
        self._patches = Patches()

    def turn(self, step: LiveStep, tick: int, frame: FrameType, hand: fx.Node | None) -> bool:
        skip = self._skip
        if (step.name, step.run) != (skip.name, skip.run) or tick < skip.tick:
            return False
        if tick == skip.tick:
            self._first = hand
        skipped = hand is not None and (hand is self._first or not skip.alone)
        self._bypass(step.subject, skipped)
        return skipped

    def step_ends(
        self, step: LiveStep, graph: LiveGraph, changed: bool, error: BaseException | None
    ) -> None:
        self._bypass(step.subject, False)

    def _bypass(self, subject: Any, wanted: bool) -> None:
        """A retrace cannot skip a node, but its base class can copy the node as it is."""
        self._patches.remove()
        if wanted and isinstance(subject, ExportPass):
            self._patches.set(subject, "call_operator", partial(ExportPass.call_operator, subject))
