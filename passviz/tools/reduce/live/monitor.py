"""Chooses the monitor that takes the faulty graph out of a script's run."""

from __future__ import annotations

from passviz.capture.monitor import Monitor, MonitorContext
from passviz.tools.reduce.jobs import Extract
from passviz.tools.reduce.live.compiled.extractor import CompileExtractor
from passviz.tools.reduce.live.extraction.lowering import LoweringExtractor


def _extractor(context: MonitorContext) -> Monitor:
    task = context.request.task(Extract)
    assert task
    return (CompileExtractor if task.is_compiled else LoweringExtractor)(context, task)


MONITOR = _extractor
