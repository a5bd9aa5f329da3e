"""Reads the findings of the live checks from a trace, and relates them to each other."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

from msgspec.structs import replace

from passviz.analysis.lineage import events
from passviz.analysis.pass_runs import outermost_pass
from passviz.trace import Finding, Step, Trace

_CONSEQUENCES = ("numerics", "invalid-graph", "stale-meta")


def recorded_findings(trace: Trace) -> Iterator[Finding]:
    return (finding for _, finding in indexed_findings(trace))


def indexed_findings(trace: Trace) -> Iterator[tuple[int, Finding]]:
    """Yield each finding with its index in `trace.findings`, unless a later one replaces it."""
    seen: set[tuple[str | None, int | None]] = set()
    settled = {finding.replaces for finding in trace.findings}
    for index, finding in enumerate(trace.findings):
        if finding.kind == "crash" or index in settled:
            continue
        # Fake tensors and real ones can both find that an op does not take its operands.
        place = (finding.culprit, finding.node)
        if finding.kind == "invalid-graph":
            if place in seen:
                continue
            seen.add(place)
        if (
            finding.kind in _CONSEQUENCES
            and finding.step
            and _follows_from_a_fake_kernel(trace, finding)
        ):
            doubt = "This may only be a consequence of the wrong fake kernel."
            message = f"{finding.message}\n{doubt}"
            yield index, replace(finding, severity="note", culprit=None, message=message)
        elif finding.kind == "runtime" and finding.step is None and finding.node is not None:
            yield index, _at_its_partition(trace, finding)
        elif stale := stale_source(trace, finding):
            doubt = f"It may have been misled by the stale meta that {stale.culprit} left."
            yield index, replace(finding, culprit=None, message=f"{finding.message}\n{doubt}")
        else:
            yield index, _at_its_inner_pass(trace, at_its_rewrite(trace, finding))


def _follows_from_a_fake_kernel(trace: Trace, finding: Finding) -> bool:
    """Every shape below a custom op is wrong if its fake kernel is."""
    fakes = [each for each in trace.findings if each.kind == "fake-kernel"]
    if not fakes or not finding.step or trace.step(finding.step).users:
        return False
    return trace.method_of(finding) in map(trace.method_of, fakes)


def at_its_rewrite(trace: Trace, finding: Finding) -> Finding:
    """Move a finding about one node to the only rewrite that touched that node.

    This never applies to values, since a correct rewrite can change a node's value too.
    """
    if finding.step is None or finding.node is None or finding.culprit is None:
        return finding
    if finding.kind == "numerics" or finding.proven:
        return finding
    start, end = trace.step(finding.step).span
    inside = [event for event in events(trace, finding.node) if start <= event.position < end]
    rewrites = {event.step.id for event in inside if event.step.kind == "rewrite"}
    if len(rewrites) != 1:
        return finding
    rewrite = trace.step(rewrites.pop())
    return replace(finding, step=rewrite.id, pattern=finding.pattern or rewrite.pattern or None)


def _at_its_inner_pass(trace: Trace, finding: Finding) -> Finding:
    """If one of the user's passes only calls others, blame the one that holds the guilty steps."""
    if finding.step is None or finding.culprit is None:
        return finding
    first, last = trace.step(finding.first_step or finding.step), trace.step(finding.step)
    around = {step.id for step in (first, *trace.ancestors(first))}
    passes = [s for s in (last, *trace.ancestors(last)) if s.kind == "pass" and s.id in around]
    # A framework's pass answers for its own helpers.
    inner = next((each for each, outer in pairwise(passes) if outer.users), None)
    if inner is None:
        return finding
    message = finding.message.replace(finding.culprit, inner.name, 1)
    return replace(finding, culprit=inner.name, message=message)


def _at_its_partition(trace: Trace, finding: Finding) -> Finding:
    for step in trace.steps:
        if step.kind == "graph" and step.graph and trace.graphs[step.graph].kind == "partition":
            calls = {node.id for node in trace.before(step) if node.op != "placeholder"}
            if finding.node in calls:
                return replace(finding, step=step.id)
    return finding


def stale_source(trace: Trace, finding: Finding) -> Finding | None:
    """Return an earlier finding whose stale meta this finding's pass may have read.

    A pass that trusts a stale meta["val"] goes wrong through no fault of its own.
    """
    if finding.kind not in _CONSEQUENCES or finding.severity != "error":
        return None
    if not (finding.step and finding.culprit) or finding.confirmed:
        return None
    step = outermost_pass(trace, trace.step(finding.step)) or trace.step(finding.step)
    for stale in trace.findings:
        if stale.kind != "stale-meta" or not stale.step or stale.step >= step.id:
            continue
        source = trace.step(stale.step)
        # Shipped pipelines leave stale meta routinely, and their passes allow for it.
        if not stale.culprit or (step.users and not source.users):
            continue
        left = trace.after(source).nodes.get(stale.node or 0)
        found = trace.before(step).nodes.get(stale.node or 0)
        if left and found and left.val and left.val == found.val and found.id in _read(trace, step):
            return stale
    return None


def _read(trace: Trace, step: Step) -> set[int]:
    """Return the nodes that the step changed or removed, and their operands."""
    edits = (edit for edit in trace.edits(step).values() if edit.is_real)
    touched = [node for edit in edits for node in (edit.before, edit.after) if node]
    return {i for node in touched for i in (node.id, *node.inputs)}
