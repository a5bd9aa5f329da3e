"""The answer for each way in which one of Inductor's patterns passes a node by."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from msgspec.structs import replace
from torch import fx
from torch._inductor import pattern_matcher as pm

from passviz.capture.conditions.describe import place
from passviz.capture.hooks.inductor.entries import pattern_code, pattern_name
from passviz.tools.why.live.inductor.alignment import Pairs, PatternShape
from passviz.tools.why.live.inductor.attempts import CallTracer, MatchLog
from passviz.tools.why.live.inductor.differences import Difference, difference, op_name
from passviz.tools.why.result import Answer, NearPattern
from passviz.trace.conditions import sentence

_PATTERNS_SHOWN = 4


class Stage(IntEnum):
    """How far an attempt got."""

    UNTRIED = 0
    MATCH = 1
    BARRIER = 2
    CHECK = 3
    HANDLER = 4


@dataclass(eq=False)
class Miss:
    """One attempt of one entry that concerned the node."""

    entry: Any
    shape: PatternShape
    pairs: Pairs
    running: tuple[str, int]  # the pass's name and run
    stage: Stage
    depth: int  # how many ops the matcher itself found alike
    answer: Answer
    nearness: int = field(init=False)

    def __post_init__(self) -> None:
        is_whole = self.stage > Stage.MATCH  # it matched, whatever else reads its nodes
        self.nearness = len(self.pairs) if is_whole else self.shape.nearness(self.pairs)


def nearest(misses: Sequence[Miss]) -> Answer | None:
    """The nearest pattern's answer, with the next few. A pattern's variants count as one."""
    best: dict[str, NearPattern] = {}
    ranked = sorted(misses, key=lambda each: (each.nearness, each.stage, each.depth), reverse=True)
    for miss in ranked:
        name, shape = pattern_name(miss.entry), miss.shape
        is_near = (
            not best or miss.stage > Stage.MATCH or 2 * miss.nearness >= ranked[0].nearness > 0
        )
        if is_near and name not in best and len(best) < _PATTERNS_SHOWN:
            size = len({*shape.first_ops, *miss.pairs})
            at = place(pattern_code(miss.entry).at)
            answer = replace(miss.answer, at=miss.answer.at or at)
            best[name] = NearPattern(name, *miss.running, at, len(miss.pairs), size, answer)
    found = tuple(best.values())
    return replace(found[0].answer, by=found[0].pass_name, patterns=found) if found else None


def mismatch(found: Difference) -> Answer:
    return Answer("mismatch", f"It does not match: {found.reason}.", drawing=found.drawing)


def untried(anchor: fx.Node) -> Answer:
    """It stands only where the matcher then makes no attempt at that node."""
    if pm.fallback_node_due_to_unsupported_type(anchor, allow_cpu_inputs=False):
        why = "Inductor cannot generate code for a type of tensor there"
    else:
        why = "another pattern had replaced that node first"
    return Answer("not-reached", f"It was never tried at {anchor.name}: {why}.")


def crosses_barrier(match: Any) -> Answer:
    """It stands only where the matcher then drops the match without asking its check."""
    first, last = min(match.nodes), max(match.nodes)
    between = (node for node in match.graph.nodes if first < node <= last)
    if mutation := next(filter(pm.is_mutation_op, between), None):
        why = f"{mutation.name} ({op_name(mutation)}) changes a tensor in place between"
        return Answer("declined", f"It matches, but {why} {first.name} and {last.name}.")
    if len({str(node.meta.get("custom")) for node in match.nodes}) > 1:
        return Answer("declined", "It matches, but its nodes differ in stream or memory pool.")
    return Answer("unknown", "It matches, but its extra_check was never asked.")


def declined_by_check(calls: CallTracer, log: MatchLog, match: Any, is_traced: bool) -> Answer:
    """A traced pattern is traced and matched again, with the real shapes, before its own check."""
    if found := calls.refusal():
        reason = f"It matches, but its extra_check said no: {sentence(found)}."
        return Answer("declined", reason, found[-1].at, found)
    if is_traced and not calls.was_called:
        if log.failure:
            words, drawing = difference(log.failure, set(match.nodes))
            reason = "Its ops agree, but traced again with the graph's own inputs, it differs: "
            return Answer("mismatch", f"{reason}{words}.", drawing=drawing)
        if log.trace_error:
            reason = "Its ops agree, but it cannot be traced with the graph's own inputs: "
            return Answer("declined", reason + log.trace_error)
    source = " Its source is missing, or is not what was loaded." if calls.is_unreadable else ""
    return Answer("declined", f"It matches, but its extra_check said no.{source}")


def declined_by_handler(calls: CallTracer) -> Answer:
    reason = "It matches, but its handler left the graph as it was"
    if found := calls.giving_up():
        return Answer("declined", f"{reason}: {sentence(found)}.", found[-1].at, found)
    return Answer("unknown", f"{reason}, and no condition was seen to stop it.")


def applied() -> Answer:
    return Answer("changed", "It matched there, and edited the graph.")
