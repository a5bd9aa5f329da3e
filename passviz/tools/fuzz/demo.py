"""Runs `passviz demo fuzz`."""

from __future__ import annotations

import tempfile
from pathlib import Path

from passviz.cli.recording_options import RecordingOptions
from passviz.protocol.request import Request
from passviz.tools.fuzz.campaign import Budget
from passviz.tools.fuzz.command import fuzz

_BUDGET = Budget(seconds=600, variants=300, random_seed=0, jobs=1)


def run(request: Request, options: RecordingOptions) -> None:
    """Fuzz the sample's pass, and leave the files in a new temporary folder."""
    folder = Path(tempfile.mkdtemp(prefix="passviz-fuzz-"))
    fuzz([request], ["FuseClamps"], _BUDGET, folder, options)
