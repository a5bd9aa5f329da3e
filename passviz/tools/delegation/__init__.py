"""`passviz delegation`: lists the ops that stay on the CPU, and why no delegate took them."""

from passviz.tools.delegation.decisions import Decisions, NodeRefusal, asking, deciding, is_traced
from passviz.tools.delegation.origins import earlier_step
from passviz.tools.delegation.reasons import attributed, earlier_text, refusal_text
from passviz.tools.delegation.stages import partition_stages, with_branches
from passviz.tools.delegation.text import cpu_reasons
from passviz.tools.delegation.work import estimated_work, is_heavy, op_name

__all__ = [
    "Decisions",
    "NodeRefusal",
    "asking",
    "attributed",
    "cpu_reasons",
    "deciding",
    "earlier_step",
    "earlier_text",
    "estimated_work",
    "is_heavy",
    "is_traced",
    "op_name",
    "partition_stages",
    "refusal_text",
    "with_branches",
]
