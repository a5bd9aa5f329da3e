"""Holds one run of a graph against another, and tells a real difference from rounding."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from passviz.interpret.closeness import Difference, Tolerance, gap
from passviz.tools.check.live.inductor.inputs import is_plain
from passviz.tools.check.live.inductor.running import GraphRun
from passviz.tools.check.live.inductor.versions import GraphVersion, Instruction

_NOISE_MARGIN = 3.0


@dataclass(frozen=True)
class Mismatch:
    """One way in which a caller could tell two runs apart."""

    result: str
    expected: Any = None
    difference: Difference | None = None
    shares_with: str = ""  # it has come to share memory with this input or output
    is_write: bool = False  # an input is written that was left alone
    is_rounding: bool = False

    @property
    def effect(self) -> str:
        """What a step that brings it does, to follow the step's name."""
        if self.shares_with:
            return (
                f"makes {self.result} share its memory with {self.shares_with}: the values are "
                "equal, but a write to one now changes the other"
            )
        if self.is_write:
            name = self.result.rpartition(" ")[2]
            return (
                f"makes the graph write to its input {name}, which it left alone: {self.difference}"
            )
        return f"changes {self.result}: {self.difference}"

    def is_gone_in(self, run: GraphRun, tolerance: Tolerance) -> bool:
        if self.result not in run.results:
            return False
        if self.shares_with:
            return (self.result, self.shares_with) not in run.aliases
        tolerance = replace(tolerance, precision=run.precision)
        return _gap(self.expected, run.results[self.result], tolerance) is None


@dataclass(frozen=True, eq=False)
class Baseline:
    """A run that others are held against."""

    run: GraphRun
    tolerance: Tolerance
    noisy: Callable[[], GraphRun | None]  # the same, with its rounding exaggerated
    allowed: Collection[tuple[str, str]] | None  # what shares memory in eager; None where unknown

    def mismatch(self, after: GraphRun, ignored: Collection[str] = ()) -> Mismatch | None:
        """The first real one, or else the first that rounding explains."""
        found = [each for each in self._value_mismatches(after) if each.result not in ignored]
        is_firm = self.tolerance.atol is not None or self.tolerance.rtol is not None
        noisy = self.noisy() if found and not is_firm else None
        for each in found:
            moved = _distance(each.expected, after.results[each.result])
            noise = _distance(each.expected, noisy.results[each.result]) if noisy else 0.0
            if not 0 < moved <= _NOISE_MARGIN * noise < math.inf:
                return each
        if self.allowed is not None:
            for name, other in sorted(after.aliases - self.run.aliases - {*self.allowed}):
                return Mismatch(name, shares_with=other)
        return replace(found[0], is_rounding=True) if found else None

    def _value_mismatches(self, after: GraphRun) -> Iterator[Mismatch]:
        before = self.run
        tolerance = replace(self.tolerance, precision=before.precision)
        for name, was in before.results.items():
            if name in after.results and (found := _gap(was, after.results[name], tolerance)):
                is_write = name in after.written - before.written
                yield Mismatch(name, was, found, is_write=is_write)


def unsettled_results(run: GraphRun, unsettled: GraphRun) -> set[str]:
    """Those that hang on a random draw or on unset memory."""
    exact = Tolerance(0.0, 0.0)
    return {name for name, was in run.results.items() if _gap(was, unsettled.results[name], exact)}


def first_wrong_node(
    before: GraphVersion, after: GraphVersion, runs: tuple[GraphRun, GraphRun], tolerance: Tolerance
) -> Instruction | None:
    """Of the nodes that a step made or changed, the nearest above where the values first part.
    The runs have kept their values."""
    changed = dict.fromkeys(after.changes_since(before))
    old = {each.id for each in before.instructions.values()}
    was, now = (run.values for run in runs)
    tolerance = replace(tolerance, precision=runs[0].precision)

    def differs(each: Instruction) -> bool:
        known = each.id in was and each.id in now
        return each.op == "output" or (known and bool(_gap(was[each.id], now[each.id], tolerance)))

    above = [next(node for node in after.order if differs(after.instructions[node]))]
    seen = set(above)
    for node in above:
        above += [n for n in after.instructions[node].operands if n not in seen]
        seen.update(after.instructions[node].operands)
    suspects = [after.instructions[node] for node in (*above, *changed) if node in changed]
    calls = [each for each in suspects if each.op != "output"] or suspects
    # Its reader is changed too, but only by being given the new node.
    return next((each for each in calls[:2] if each.id not in old), next(iter(calls), None))


def _gap(expected: Any, actual: Any, tolerance: Tolerance) -> Difference | None:
    if expected is actual:
        return None
    tensors = [each for each in (expected, actual) if isinstance(each, torch.Tensor)]
    if not all(map(is_plain, tensors)):
        return None
    if len(tensors) == 1 and tensors[0].dim() == 0:  # generated code gives some sizes as tensors
        expected, actual = (
            getattr(each, "item", lambda v=each: v)() for each in (expected, actual)
        )
    return gap(expected, actual, tolerance)


def _distance(expected: Any, actual: Any) -> float:
    """Infinite where they differ in kind, or in what is finite."""
    if not (isinstance(expected, torch.Tensor) and isinstance(actual, torch.Tensor)):
        return math.inf
    if (expected.dtype, expected.shape) != (actual.dtype, actual.shape):
        return math.inf
    wide = torch.complex128 if expected.is_complex() else torch.float64
    a, b = expected.to(wide), actual.to(wide)
    errors = (a - b).abs().masked_fill((a == b) | (a.isnan() & b.isnan()), 0.0)
    return float(errors.nan_to_num(math.inf, math.inf).norm())
