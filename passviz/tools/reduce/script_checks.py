"""Chooses how a script without passviz can see each kind of fault."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from pathlib import Path

from passviz.analysis.select import failure
from passviz.tools.check import Fault, findings
from passviz.tools.reduce.cases import Case, raising_line, source_line
from passviz.tools.reduce.jobs import CheckKind, ScriptCheck
from passviz.trace import Trace
from passviz.trace.step import split_location

_DIFFER = ("The results differ",)
_CALLABLE = ("module", "program", "edge")  # what a script can run in eager
_DIED = ("Fatal Python error",)
# The faults that a script looks for right after their pass, and what it prints on finding one.
_AFTER_A_PASS: dict[str, tuple[CheckKind, str]] = {
    "numerics": ("numerics", _DIFFER[0]),
    "stale-meta": ("stale-meta", 'has a stale meta["val"]'),
    "invalid-graph": ("invalid-graph", "in check_graph"),
    "postcondition": ("postcondition", "in ensures"),
    "unreported-change": ("unreported-change", "reports no change"),
}


def script_checks(case: Case) -> Iterator[ScriptCheck]:
    """The plainest first. There is none for a fault that only passviz can see."""
    trace, fault, flow = case.trace, case.fault, case.lowering.flow
    if fault.kind == "crash":
        yield _crash(trace)
        return
    if flow and flow.compile:
        yield ScriptCheck("compiled", _DIFFER)
        return
    if fault.kind in ("oscillation", "iteration-limit"):
        yield from _unsettled(trace, fault)
        return
    if fault.kind == "dynamic-size":
        if flow is None or flow.last_form in ("edge", "lowered"):
            yield ScriptCheck("sizes", ("AssertionError: A dynamic size is frozen",))
        return
    # What a flow quantizes on its way no longer gives the results that it began with.
    quantizes = flow and any(call.starts and call.gives == "module" for call in flow.calls)
    symptoms = {
        f.symptom for f in findings(trace) if f.kind == "runtime" and f.severity != "warning"
    }
    if fault.kind in ("numerics", "runtime", "memory-plan") and symptoms and not quantizes:
        signs = ("in run_on_runtime",) if "fails" in symptoms else _DIFFER
        yield ScriptCheck("runtime", signs)
        if "fails" in symptoms:  # the runtime may abort
            yield ScriptCheck("runtime", signs, apart=True)
    elif fault.kind == "numerics" and flow and flow.last_form in _CALLABLE and not quantizes:
        yield ScriptCheck("results", _DIFFER)
    if fault.kind in _AFTER_A_PASS and fault.culprit:
        kind, sign = _AFTER_A_PASS[fault.kind]
        yield ScriptCheck(kind, (sign,), (fault.culprit,))


def _crash(trace: Trace) -> ScriptCheck:
    failed = failure(trace)
    if failed is None or failed.error is None:
        return ScriptCheck("crash", _DIED, apart=True)
    label, line = split_location(failed.error.at or "")
    place = f'{Path(label).name}", line {line},' if label.endswith(".py") else ""
    return ScriptCheck("crash", (failed.error.type, raising_line(trace) or place))


def _unsettled(trace: Trace, fault: Fault) -> Iterator[ScriptCheck]:
    if fault.step is None:
        return
    turn, signs = trace.step(fault.step), ("does not settle",)
    if turn.kind == "round":
        changing = (
            s.name for s in trace.children(turn) if s.kind == "pass" and s.status == "changed"
        )
        yield ScriptCheck("rounds", signs, tuple(dict.fromkeys(changing)))
    elif (head := source_line(trace, turn.at)) and fault.culprit:
        label, line = split_location(turn.at or "")
        nodes = ast.walk(ast.parse(trace.sources[label].text))
        functions = [node for node in nodes if isinstance(node, ast.FunctionDef)]
        around = [each.name for each in functions if each.lineno <= line <= (each.end_lineno or 0)]
        yield ScriptCheck("loop", signs, (fault.culprit,), (*around[-1:], head))
