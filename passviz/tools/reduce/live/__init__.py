"""The part of `reduce` that runs in a worker: `monitor` during a script, and `job` afterwards."""

from passviz.tools.reduce.live.compiled.extractor import changed_settings
from passviz.tools.reduce.live.compiled.models import save_compiled
from passviz.tools.reduce.live.cutting.exported import save_reduced
from passviz.tools.reduce.live.extraction.saved_models import save_plain
from passviz.tools.reduce.live.job import load_flow
from passviz.tools.reduce.live.source.literals import NotExpressible
from passviz.tools.reduce.live.source.model import module_settings

__all__ = [
    "NotExpressible",
    "changed_settings",
    "load_flow",
    "module_settings",
    "save_compiled",
    "save_plain",
    "save_reduced",
]
