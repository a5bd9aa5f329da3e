"""Checks a finished program: its memory plans, its methods' shared state, and its results."""

from __future__ import annotations

from collections.abc import Mapping

from passviz.capture.observer import LiveProgram
from passviz.protocol.request import Numerics
from passviz.tools.check.live.method import MethodCheck
from passviz.tools.check.live.program.emitted import EmittedMethod, emitted_method
from passviz.tools.check.live.program.memory_plan import overlap_finding
from passviz.tools.check.live.program.runtime import RuntimeCheck
from passviz.tools.check.live.program.shared_state import sharing_groups, unshared_findings
from passviz.trace.coverage import Coverage
from passviz.trace.writer import TraceWriter


def check_program(
    program: LiveProgram,
    checks: Mapping[str, MethodCheck],
    numerics: Numerics | None,
    writer: TraceWriter,
) -> None:
    """Check a finished program. `checks` has the check of each method by its name there."""
    methods = [emitted_method(program, name, check) for name, check in checks.items()]
    badly_planned = {method.name for method in methods if _has_overlap(method, writer)}
    for finding in unshared_findings(methods):
        writer.finding(finding)
    if numerics is None:
        return
    for check in checks.values():
        if check.values:
            check.values.excuse_aliases(
                "That is harmless on ExecuTorch, which plans the memory of outputs itself."
            )
    for name in program.methods.keys() - checks.keys():
        reason = "too many other methods were lowered since its first step"
        writer.coverage(Coverage("runtime", "skipped", reason, name))
    for group in sharing_groups(methods):
        is_explained = any(method.name in badly_planned for method in group)
        RuntimeCheck(program, group, is_explained, numerics.narrow, writer).run()


def _has_overlap(method: EmittedMethod, writer: TraceWriter) -> bool:
    check = method.check
    if check.final is None or check.planner is None:
        if any(method.plan.non_const_buffer_sizes):
            reason = "no step was seen to plan its memory"
            writer.coverage(Coverage("memory", "skipped", reason, check.info.name))
        return False
    found = overlap_finding(check.final, check.planner, method.moves_branch_results)
    if found:
        writer.finding(found)
    return found is not None and found.severity == "error"
