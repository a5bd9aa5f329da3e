"""Builds the answer for each way in which an Inductor pattern can fail to rewrite a node."""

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
    """One attempt to apply one pattern entry, which involved the node."""

    entry: Any
    shape: PatternShape
    pairs: Pairs
    running: tuple[str, int]  # the pass's name and run
    stage: Stage
    depth: int  # how many ops the real matcher matched
    answer: Answer
    closeness: int = field(init=False)

    def __post_init__(self) -> None:
        # It matched fully, so extra users do not count against it.
        is_whole = self.stage > Stage.MATCH
        self.closeness = len(self.pairs) if is_whole else self.shape.closeness(self.pairs)


def nearest(misses: Sequence[Miss]) -> Answer | None:
    """Return the closest pattern's answer, listing the next few. Variants count as one pattern."""
    best: dict[str, NearPattern] = {}
    ranked = sorted(misses, key=lambda each: (each.closeness, each.stage, each.depth), reverse=True)
    for miss in ranked:
        name, shape = pattern_name(miss.entry), miss.shape
        is_near = (
            not best or miss.stage > Stage.MATCH or 2 * miss.closeness >= ranked[0].closeness > 0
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
    """Return the provisional answer that holds unless the matcher later tries this node."""
    if pm.fallback_node_due_to_unsupported_type(anchor, allow_cpu_inputs=False):
        why = "Inductor cannot generate code for the type of one of its tensors"
    else:
        why = "another pattern had replaced that node first"
    return Answer("not-reached", f"It was never tried at {anchor.name}: {why}.")


def crosses_barrier(match: Any) -> Answer:
    """Return the provisional answer that holds if the match is dropped before `extra_check`."""
    first, last = min(match.nodes), max(match.nodes)
    between = (node for node in match.graph.nodes if first < node <= last)
    if mutation := next(filter(pm.is_mutation_op, between), None):
        why = f"{mutation.name} ({op_name(mutation)}) mutates a tensor between"
        return Answer("declined", f"It matches, but {why} {first.name} and {last.name}.")
    if len({str(node.meta.get("custom")) for node in match.nodes}) > 1:
        return Answer("declined", "It matches, but its nodes differ in stream or memory pool.")
    return Answer("unknown", "It matches, but its extra_check was never called.")


def declined_by_check(calls: CallTracer, log: MatchLog, match: Any, is_traced: bool) -> Answer:
    """Explain why `extra_check` rejected a match.

    Before a traced pattern's own check runs, Inductor traces the pattern again with the real shapes
    and matches it again. Either of those can fail too.
    """
    if found := calls.refusal():
        reason = f"It matches, but its extra_check returned false: {sentence(found)}."
        return Answer("declined", reason, found[-1].at, found)
    if is_traced and not calls.was_called:
        if log.failure:
            detail, drawing = difference(log.failure, set(match.nodes))
            reason = "Its ops match, but it differs once retraced with the real inputs: "
            return Answer("mismatch", f"{reason}{detail}.", drawing=drawing)
        if log.trace_error:
            reason = "Its ops match, but it cannot be retraced with the real inputs: "
            return Answer("declined", reason + log.trace_error)
    source = (
        " Its source is missing or differs from the loaded code." if calls.is_unreadable else ""
    )
    return Answer("declined", f"It matches, but its extra_check returned false.{source}")


def declined_by_handler(calls: CallTracer) -> Answer:
    reason = "It matches, but its handler did not change the graph"
    if found := calls.early_exit():
        return Answer("declined", f"{reason}: {sentence(found)}.", found[-1].at, found)
    return Answer("unknown", f"{reason}, and passviz found no condition that explains this.")


def applied() -> Answer:
    return Answer("changed", "It matched this node and rewrote the graph.")
