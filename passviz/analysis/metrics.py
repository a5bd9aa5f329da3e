"""The headline metrics of two runs, and the limits that `compare --limit` puts on their change."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from passviz.analysis.compare import Comparison
from passviz.errors import InputError

GateVerdict = Literal["passed", "exceeded", "inconclusive"]

_AMOUNT = re.compile(r"([+-])(\d+\.?\d*|\.\d+)(%?)")


class MetricSource(NamedTuple):
    """Says which tool measures a metric."""

    tool: str
    total: str = ""  # its key in that tool's totals, if it is there


METRICS = {
    "program_bytes": MetricSource("size"),
    "arena_bytes": MetricSource("size", "arena bytes"),
    "cpu_ops": MetricSource("delegation", "ops on the CPU"),
    "partitions": MetricSource("delegation", "partitions"),
    "sqnr": MetricSource("accuracy", "SQNR (dB)"),
    "seconds": MetricSource("profile", "seconds"),
    "errors": MetricSource("check"),
}


class Limit(NamedTuple):
    """How far a metric may move in one direction."""

    text: str  # as it was typed, such as "+2%"
    direction: int  # 1 limits a rise, and -1 limits a fall
    amount: float
    is_percent: bool

    def bound(self, before: float) -> float:
        allowed = abs(before) * self.amount / 100 if self.is_percent else self.amount
        return before + self.direction * allowed if math.isfinite(before) else before


@dataclass(frozen=True)
class Metric:
    """One metric in runs A and B. A value is None if that run did not measure it."""

    name: str
    before: float | None
    after: float | None
    limit: Limit | None = None
    is_partial: bool = False  # B was measured only in part, so its true value may be worse

    @property
    def exceeded(self) -> bool | None:
        """Whether the metric moved past its limit, or None if that could not be checked."""
        if self.limit is None:
            return False
        if self.before is None or self.after is None:
            return None
        bound = self.limit.bound(self.before)
        is_past = self.limit.direction * (self.after - bound) > 0
        if is_past and not math.isclose(self.after, bound, rel_tol=1e-13):
            return True
        return None if self.is_partial else False


def parse_limits(words: Iterable[str]) -> dict[str, Limit]:
    """Parse words of the form NAME=AMOUNT. Raises InputError for any other."""
    limits: dict[str, Limit] = {}
    for word in words:
        name, _, amount = word.partition("=")
        if name not in METRICS:
            raise InputError(f"--limit {word} names no metric. Choose from {', '.join(METRICS)}.")
        if not (parts := _AMOUNT.fullmatch(amount)):
            raise InputError(
                f"--limit {word} needs a signed amount. Write {name}=+2 or {name}=+2% to limit a "
                f"rise, and {name}=-2 to limit a fall."
            )
        if name in limits:
            raise InputError(f"--limit was given twice for {name}. Keep one.")
        limits[name] = Limit(amount, -1 if parts[1] == "-" else 1, float(parts[2]), bool(parts[3]))
    return limits


def metrics(
    comparison: Comparison,
    limits: Mapping[str, Limit],
    errors: tuple[int | None, int | None] = (None, None),
    partial: Collection[str] = (),
) -> list[Metric]:
    """Return every metric. `partial` names those that B measured only in part."""
    before, after = (_values(comparison, side) | {"errors": errors[side]} for side in (0, 1))
    return [
        Metric(name, before.get(name), after.get(name), limits.get(name), name in partial)
        for name in METRICS
    ]


def gate_verdict(found: Sequence[Metric]) -> GateVerdict:
    results = [metric.exceeded for metric in found]
    return "exceeded" if True in results else "inconclusive" if None in results else "passed"


def _values(comparison: Comparison, side: int) -> dict[str, float | None]:
    run = (comparison.a, comparison.b)[side]
    if run.status != "done":
        return {}  # the totals of a lowering that ended early would look like an improvement

    def total(tool: str, key: str) -> float | None:
        value = comparison.tools.get(tool, ({}, {}))[side].get(key)
        return None if value is None or math.isnan(value) else value

    values = {name: total(*source) for name, source in METRICS.items()}
    if run.program_size is not None:
        values["program_bytes"] = run.program_size + (total("size", ".ptd bytes") or 0)
    return values
