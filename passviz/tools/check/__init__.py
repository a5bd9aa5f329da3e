"""`check`: what is wrong with a lowering, and which pass brought it.

`result` gathers the findings: those that `live/` wrote while recording, and those that need only
a trace. `culprits` settles the doubtful ones by lowering again.
"""

from passviz.tools.check.crash import diagnose
from passviz.tools.check.fault import (
    Fault,
    Trial,
    TrialVerdict,
    fault_document,
    faults,
    judge,
    why_no_cure,
)
from passviz.tools.check.result import findings, unchecked

__all__ = [
    "Fault",
    "Trial",
    "TrialVerdict",
    "diagnose",
    "fault_document",
    "faults",
    "findings",
    "judge",
    "unchecked",
    "why_no_cure",
]
