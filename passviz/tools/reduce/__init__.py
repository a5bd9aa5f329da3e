"""`passviz reduce`, which finds the smallest model with the same fault and writes a test for it.

`search` shrinks the model and randomizes its values, `from_script` first takes it out of a script,
and `repro/` writes the script and the test. Whatever needs torch runs in a worker, from `live/`.
"""

from passviz.tools.reduce.cases import Case, Lowering
from passviz.tools.reduce.flow import Extraction, Flow, candidate_flows
from passviz.tools.reduce.flow_source import trial_script
from passviz.tools.reduce.from_script import extract, with_real
from passviz.tools.reduce.jobs import ScriptModel
from passviz.tools.reduce.repro.files import ReproFiles

__all__ = [
    "Case",
    "Extraction",
    "Flow",
    "Lowering",
    "ReproFiles",
    "ScriptModel",
    "candidate_flows",
    "extract",
    "trial_script",
    "with_real",
]
