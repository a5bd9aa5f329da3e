"""Attributes the events of a method's calls to its nodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from passviz.interpret.timing.etdump import DELEGATE_CALL, OPERATOR_CALL, WHOLE_CALL, Event
from passviz.interpret.timing.runtime import Runs
from passviz.interpret.timing.statistics import medians
from passviz.tools.profile.live.instructions import Instruction
from passviz.tools.profile.live.vela import VelaEstimate
from passviz.tools.profile.live.xnnpack import candidates, operator_name
from passviz.trace.timings import MethodTimes, OpTime

_KERNEL_EVENT = "native_call_"  # an event inside OPERATOR_CALL, which has the operator's name

# An instruction's position, and the name of an event inside its delegate or else "".
_Part = tuple[int, str]


def attributed(
    method: MethodTimes, instructions: Sequence[Instruction], runs: Runs, tick_rate: float
) -> MethodTimes:
    """Return the method with the median time of each of its ops."""
    calls = [_ticks_by_part(events) for events in runs.calls]
    parts = list(dict.fromkeys(part for call in calls for part in call))
    totals = [sum(e.ticks for e in events if e.name == WHOLE_CALL) for events in runs.calls]
    found = medians(
        [[call[part] / tick_rate for part in parts] for call in calls],
        [total / tick_rate for total in totals],
        runs.waits,
    )
    by_instruction: dict[int, dict[str, float]] = {}
    for (position, name), seconds in zip(parts, found.parts, strict=True):
        by_instruction.setdefault(position, {})[name] = seconds
    ops = (op for at, times in by_instruction.items() for op in _ops(instructions[at], times))
    return replace(
        method,
        seconds=found.total,
        ops=tuple(ops),
        runs=len(calls),
        quartiles=found.quartiles,
        waited=found.waited,
    )


def estimated(method: MethodTimes, instructions: Sequence[Instruction]) -> MethodTimes | None:
    """Return the method with Vela's estimates, or None if it has no partition for an Ethos-U."""
    estimates = [(i.node, i.contents) for i in instructions if isinstance(i.contents, VelaEstimate)]
    if not estimates:
        return None
    ops = tuple(replace(op, delegate=node) for node, each in estimates for op in each.ops)
    return replace(
        method,
        basis="estimated",
        seconds=sum(op.seconds for op in ops),
        ops=ops,
        machine=estimates[0][1].machine,
        unestimated=sum(i.is_kernel or i.is_delegate for i in instructions) - len(estimates),
    )


def misfit(instructions: Sequence[Instruction], events: Sequence[Event]) -> str:
    """Return how a call's events contradict a method, or "" if that method can have made them."""
    ran: set[int] = set()
    inside: dict[int, list[str]] = {}
    for event in events:
        at, is_named = event.instruction, event.name.startswith(_KERNEL_EVENT)
        if event.in_delegate:
            inside.setdefault(at, []).append(event.name)
        elif not (is_named or event.name in (OPERATOR_CALL, DELEGATE_CALL)):
            continue
        if not 0 <= at < len(instructions):
            return f"it times instruction {at}, and the method has only {len(instructions)}"
        own, name = instructions[at], event.name.removeprefix(_KERNEL_EVENT)
        is_delegate = event.in_delegate or event.name == DELEGATE_CALL
        fits = own.is_delegate if is_delegate else own.is_kernel
        # Some builds name a kernel with its namespace, and others without.
        if not fits or (is_named and _bare(name) != _bare(own.name)):
            what = "a delegate call" if is_delegate else name if is_named else "a CPU op"
            return f"instruction {at} is {what} in the dump, and {own.name} in the program"
        ran.add(at)
    has_branches = any(each.kind == "JumpFalseCall" for each in instructions)
    for at, own in enumerate(instructions):
        if (own.is_kernel or own.is_delegate) and at not in ran and not has_branches:
            return f"it has no time for instruction {at}, {own.name}"
        if at in inside and (difference := _delegate_misfit(own, list(dict.fromkeys(inside[at])))):
            return f"the delegate at instruction {at} {difference}"
    return "" if ran else "it times no op"


def _delegate_misfit(instruction: Instruction, events: Sequence[str]) -> str:
    """Compare the number of matrix products, since XNNPACK neither drops nor inserts one."""
    if not isinstance(instruction.contents, Sequence):
        return ""
    products = ("conv", "fullyconnected", "matrixmultiply")

    def count(names: Sequence[str]) -> int:
        plain = (name.lower().replace(" ", "").replace("convert", "") for name in names)
        return sum(any(each in name for each in products) for name in plain)

    ran = count([name.partition("(")[0] for name in events])
    own = count([op.kind for op in instruction.contents])
    if ran == own:
        return ""
    return f"runs {ran} convolutions and matrix products in the dump, and {own} in the program"


def _bare(operator: str) -> str:
    return operator.rpartition("::")[2].removesuffix(".default").rstrip(".")


def _ticks_by_part(events: Sequence[Event]) -> Counter[_Part]:
    """Sum one call's events, since an instruction in a loop has one for each iteration."""
    ticks: Counter[_Part] = Counter()
    inside: Counter[int] = Counter()
    for event in events:
        if event.in_delegate:
            ticks[event.instruction, event.name] += event.ticks
            inside[event.instruction] += event.ticks
        elif event.name in (OPERATOR_CALL, DELEGATE_CALL):
            ticks[event.instruction, ""] += event.ticks
    for position, total in inside.items():
        if total <= ticks[position, ""]:
            ticks[position, ""] -= total
        else:
            # The delegate's events overlap, or are on a clock of its own, so only its call counts.
            for part in [part for part in ticks if part[0] == position and part[1]]:
                del ticks[part]
    return ticks


def _ops(instruction: Instruction, seconds: dict[str, float]) -> Iterator[OpTime]:
    node = instruction.node
    nodes = () if node is None else (node,)
    if not instruction.is_delegate:
        yield OpTime(seconds[""], "cpu", instruction.name, nodes)
        return
    events = [name for name in seconds if name]
    known = instruction.contents if isinstance(instruction.contents, Sequence) else ()
    for name, partners in zip(events, candidates(known, events), strict=True):
        # Where the alignment leaves a choice, naming no node is better than naming a wrong one.
        ids = {each.node for each in partners}
        inner = tuple(each for each in ids if each is not None and len(ids) == 1)
        yield OpTime(seconds[name], "delegate", operator_name(name), inner, node)
    yield OpTime(seconds.get("", 0.0), "delegate", instruction.name, nodes, node)
