"""`passviz why`: finds the condition that made a pass, a pattern or a partitioner reject a node."""

from passviz.tools.why.compiled import aten_ops, aten_ops_text
from passviz.tools.why.from_trace import examine
from passviz.tools.why.lookup import Case, FoundNode, find_nodes
from passviz.tools.why.rerun import read_answer, why_request
from passviz.tools.why.result import Answer, Question
from passviz.tools.why.text import other_nodes_document, other_nodes_text, why_lines

__all__ = [
    "Answer",
    "Case",
    "FoundNode",
    "Question",
    "aten_ops",
    "aten_ops_text",
    "examine",
    "find_nodes",
    "other_nodes_document",
    "other_nodes_text",
    "read_answer",
    "why_lines",
    "why_request",
]
