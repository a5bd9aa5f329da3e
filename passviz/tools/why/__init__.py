"""`why`: the condition that kept a pass or the partitioner from a node."""

from passviz.tools.why.from_trace import Case, examine
from passviz.tools.why.rerun import read_answer, why_request
from passviz.tools.why.result import Answer, Condition, Question

__all__ = ["Answer", "Case", "Condition", "Question", "examine", "read_answer", "why_request"]
