"""`passviz check`, which finds what is wrong with a lowering and which pass introduced it.

`live/` runs beside the recorder and writes findings and coverage into the trace. `result` adds the
findings that need only the trace, `verdict` decides whether the lowering is clean, and `culprits`
tests doubtful blame by lowering again.
"""

from passviz.tools.check.crash import diagnose
from passviz.tools.check.fault import (
    Fault,
    Trial,
    TrialVerdict,
    fault_document,
    faults,
    judge,
    why_not_a_workaround,
)
from passviz.tools.check.result import findings
from passviz.tools.check.verdict import EXIT_CODES, Verdict, open_gaps, unchecked, verdict

__all__ = [
    "EXIT_CODES",
    "Fault",
    "Trial",
    "TrialVerdict",
    "Verdict",
    "diagnose",
    "fault_document",
    "faults",
    "findings",
    "judge",
    "open_gaps",
    "unchecked",
    "verdict",
    "why_not_a_workaround",
]
