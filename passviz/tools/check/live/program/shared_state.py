"""Finds buffers that several methods have in common, but do not share in the program."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from passviz.interpret.frozen import FrozenGraph, Op
from passviz.tools.check.live.method import used_buffers
from passviz.tools.check.live.program.emitted import EmittedMethod
from passviz.trace import Finding
from passviz.trace.finding import Severity

_SHARE = (
    "Give ExecutorchBackendConfig a MemoryPlanningPass(share_mutable_buffers=True), and load the "
    "methods with shared arenas."
)


def sharing_groups(methods: Sequence[EmittedMethod]) -> list[list[EmittedMethod]]:
    """Group the methods that keep a buffer in the same memory."""
    groups: list[list[EmittedMethod]] = []
    for method in methods:
        joined = [g for g in groups if any(_shares(method, m, k) for m in g for k in m.buffers)]
        groups = [group for group in groups if group not in joined]
        groups.append([*(member for group in joined for member in group), method])
    return groups


def unshared_findings(methods: Sequence[EmittedMethod]) -> Iterator[Finding]:
    """Yield a finding for each pair of methods where one cannot see what the other stores."""
    for index, first in enumerate(methods):
        for second in methods[index + 1 :]:
            if found := _unshared(first, second) or _unshared(second, first):
                yield found


def _unshared(writer: EmittedMethod, reader: EmittedMethod) -> Finding | None:
    own, others = _used_buffers(writer), _used_buffers(reader)
    lost = [
        (key, other_key, op, other)
        for key, op in own.items()
        if key in writer.writes - writer.unplanned
        for other_key, other in others.items()
        if _is_one_tensor(op, other) or (key == other_key and _is_alike(op, other))
        if not (key == other_key and _shares(writer, reader, key))
    ]
    if not lost:
        return None
    key, other_key, op, other = lost[0]
    more = f" and {len(lost) - 1} more" if len(lost) > 1 else ""
    lines = [
        f"What {writer.name} stores in the buffer {key}{more}, {reader.name} never sees: each "
        "method has its own copy."
    ]
    dropper = reader.check.dropped_buffers.get(other_key)
    is_shareable = key == other_key and writer.buffers[key].is_shareable
    if is_shareable and dropper and dropper.culprit:
        lines.append(
            f"{dropper.name} treated the buffer as a constant, because {reader.name} only reads "
            f"it. Do not run that pass on {reader.name}, or have {reader.name} write the buffer "
            "too, as with `buffer.add_(0)`."
        )
        place = (dropper.id, dropper.culprit, other.id)
        return Finding("unshared-state", "error", "\n".join(lines), *place)
    if key != other_key:
        advice = f"Buffers are shared by name, and {reader.name} calls it {other_key}. {_SHARE}"
    elif is_shareable:
        advice = (
            f"{reader.name} only reads it, so a delegate treated it as a "
            f"constant. Have {reader.name} write it too, as with `buffer.add_(0)`."
        )
    else:
        advice = _SHARE
    lines.append(f"No pass is at fault. {advice}")
    # Two models may each keep a state of their own, under one name.
    apart = _keeps_its_own(writer, key) and _keeps_its_own(reader, other_key)
    severity: Severity = "warning" if apart and not _is_one_tensor(op, other) else "error"
    message, graph = "\n".join(lines), reader.check.info.id
    return Finding("unshared-state", severity, message, node=other.id, graph=graph)


def _shares(a: EmittedMethod, b: EmittedMethod, key: str) -> bool:
    first, second = a.buffers.get(key), b.buffers.get(key)
    return bool(
        first
        and second
        and first.is_shareable
        and second.is_shareable
        and first.place == second.place
    )


def _used_buffers(method: EmittedMethod) -> dict[str, Op]:
    """Return the buffers that a method used when exported. Export keeps unused ones too."""
    plan = method.check.first
    if plan is None:
        return {}
    used = used_buffers(plan)
    return {key: op for op, key in plan.buffers.items() if key in used or key in method.writes}


def _is_one_tensor(a: Op, b: Op) -> bool:
    return _is_alike(a, b) and a.held.data_ptr() == b.held.data_ptr() != 0


def _is_alike(a: Op, b: Op) -> bool:
    return (a.held.dtype, a.held.shape) == (b.held.dtype, b.held.shape)


def _keeps_its_own(method: EmittedMethod, key: str) -> bool:
    """Return whether it writes the buffer, and its own results depend on what the buffer held."""
    plan: FrozenGraph | None = method.check.final
    if plan is None or key not in method.writes:
        return False
    reached = plan.downstream(op for op, name in plan.buffers.items() if name == key)
    results = (op for index, op in enumerate(plan.outputs) if index not in (plan.updates or ()))
    return any(isinstance(op, Op) and op in reached for op in results)
