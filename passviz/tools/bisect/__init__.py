"""`bisect`: the first pass, and then the first rewrite, that brings a fault."""

from passviz.tools.bisect.search import PassSearch
from passviz.tools.bisect.trials import Trials

__all__ = ["PassSearch", "Trials"]
