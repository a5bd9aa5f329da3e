"""`passviz bisect`, which finds the first pass, and then the rewrite, that causes a fault."""

from passviz.tools.bisect.search import PassSearch
from passviz.tools.bisect.trials import Trials

__all__ = ["PassSearch", "Trials"]
