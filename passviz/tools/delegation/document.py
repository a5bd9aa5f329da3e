"""The JSON that `passviz delegation` prints."""

from __future__ import annotations

from passviz.analysis.subgraphs import graph_path
from passviz.render.documents import Document
from passviz.tools.delegation.reasons import (
    cause_text,
    earlier_text,
    evidence,
    group_refusals,
    refusal_text,
)
from passviz.tools.delegation.summary import CpuOp, DelegationSummary, OpGroup
from passviz.tools.delegation.text import headline
from passviz.trace import Trace


def delegation_document(trace: Trace, summary: DelegationSummary) -> Document:
    return {
        "partitions": summary.partitions,
        "undelegated": [_group_document(trace, group) for group in summary.groups],
        "answer": headline(trace, summary),
        "status": summary.status,
        "has_reasons": not summary.lacks_reasons,
        "cpu_ops": summary.cpu_ops,
        "delegated_ops": summary.delegated_ops,
        "seconds": summary.seconds,
        "cpu_seconds": summary.cpu_seconds,
        "causes": [
            {
                "kind": each.cause.kind,
                "text": cause_text(each),
                "remedy": each.cause.remedy or None,
                "count": len(each.ops),
                "nodes": [op.node.id for op in each.ops],
                "seconds": summary.seconds and sum(op.seconds for op in each.ops),
            }
            for each in summary.causes
        ],
        "cpu_work": summary.cpu_work,
        "work": summary.work,
        "methods": [
            {
                "method": method.name,
                "partitions": method.partitions,
                "cpu_ops": method.cpu_ops,
                "delegated_ops": method.delegated_ops,
            }
            for method in summary.methods
        ],
    }


def _group_document(trace: Trace, group: OpGroup) -> Document:
    unrefused = None if group.cause.kind == "not-recorded" else group.cause.text
    reason, at = evidence(group) or (unrefused, None)
    return {
        "method": group.method,
        "target": group.target,
        "count": len(group.ops),
        "nodes": [op.node.id for op in group.ops],
        "reason": reason,
        "at": at,
        "cause": group.cause.kind,
        "work": group.work,
        "splitting": sum(op.splits for op in group.ops),
        "partitioners": [
            {
                "partitioner": label,
                "kind": refusal.kind,
                "reason": refusal_text(name, refusal),
                "at": refusal.at,
            }
            for name, label, refusal in group_refusals(group)
        ],
        "ops": [_op_document(trace, op) for op in group.ops],
    }


def _op_document(trace: Trace, op: CpuOp) -> Document:
    earlier = op.earlier
    return {
        "node": op.node.id,
        "name": op.node.name,
        "graph": graph_path(trace, op.graph),
        "module": op.node.origin.module or None,
        "model_source": op.node.origin.source or None,
        "work": op.work,
        "splits": op.splits,
        "earlier": earlier
        and {
            "step": earlier.step.id,
            "name": earlier.step.name,
            "at": earlier.at,
            "from": earlier.before and earlier.before.target,
            "text": earlier_text(earlier),
        },
    }
