"""Skips some of a pass's rewrites, so that `bisect` can find the one that causes a fault."""

from __future__ import annotations

import sys
from functools import partial
from types import FrameType
from typing import Any

from torch import fx

from passviz.capture.monitor import Monitor, MonitorContext
from passviz.capture.observer import LiveGraph, LiveStep
from passviz.capture.patches import Patches
from passviz.tools.bisect.result import Skip


class RewriteSkipper(Monitor):
    """Skips the rewrites of one run of a pass, starting at a given one."""

    def __init__(self, context: MonitorContext) -> None:
        skip = context.request.task(Skip)
        assert skip
        self._skip = skip
        # The recipe does not say this, and the TUI can save such a run.
        context.writer.note(f"This run was asked to skip rewrites of {skip.name}#{skip.run}.")
        self._first: fx.Node | None = None
        self._patches = Patches()

    def turn(self, step: LiveStep, tick: int, frame: FrameType, node: fx.Node | None) -> bool:
        skip = self._skip
        if (step.name, step.run) != (skip.name, skip.run) or tick < skip.tick:
            return False
        if tick == skip.tick:
            self._first = node
        skipped = node is not None and (node is self._first or not skip.alone)
        self._bypass(step.subject, skipped)
        return skipped

    def step_ends(
        self, step: LiveStep, graph: LiveGraph, changed: bool, error: BaseException | None
    ) -> None:
        self._bypass(step.subject, False)

    def _bypass(self, subject: Any, wanted: bool) -> None:
        """Make an ExportPass copy nodes unchanged, since a retrace cannot skip a node."""
        self._patches.remove()
        base = getattr(sys.modules.get("executorch.exir.pass_base"), "ExportPass", None)
        if wanted and base and isinstance(subject, base):
            self._patches.set(subject, "call_operator", partial(base.call_operator, subject))


MONITOR = RewriteSkipper
