"""Defines the budget and the result types that both searches for a fix use."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from passviz.tools.accuracy.live.layers import QuantizedLayer
from passviz.tools.accuracy.live.meter import Score
from passviz.tools.accuracy.result import FixKind, NoFixReason, TriedFix

# Builds a fix's modules or exported programs, keyed by the `id` of the user's object
# that each replaces.
Replacements = Callable[[], dict[int, Any]]

GAINS_WANTED = 3  # at least this many of the worst layers get their own gain measured
_MOST_TRIALS, _SEARCH_SECONDS, _LOWERING_SECONDS = 24, 30.0, 60.0


class Budget:
    """Limits the trials. Without the user's `limit`, each phase also has a time limit, which for a
    large model is as long as the recording took."""

    def __init__(
        self, limit: int | None, recording_seconds: float, announce: Callable[[str], None]
    ) -> None:
        self.announce = announce  # shows the user what the time is being spent on
        self.limit = _MOST_TRIALS if limit is None else limit
        self.used, self.ran_out = 0, False
        self._least_seconds = recording_seconds if limit is None else math.inf
        self._deadline = math.inf

    def begin_search(self) -> None:
        self._deadline = time.process_time() + max(_SEARCH_SECONDS, self._least_seconds)

    def begin_lowering(self) -> None:
        self._deadline = time.process_time() + max(_LOWERING_SECONDS, self._least_seconds)

    @property
    def has_time(self) -> bool:
        return time.process_time() <= self._deadline

    def spend(self, reserved: int = 0) -> bool:
        """Count a trial, if there is room for it and for `reserved` later ones."""
        if self.used + reserved >= self.limit or not self.has_time:
            self.ran_out = True
            return False
        self.used += 1
        self.announce(f"trying fix {self.used}")
        return True


@dataclass(frozen=True)
class Candidate:
    fix: TriedFix
    replacements: Replacements


@dataclass
class Trials:
    """The outcome of a search."""

    unchanged: Replacements = dict
    candidates: list[Candidate] = field(default_factory=list)  # the most promising first
    # What leaving a layer in float gains, and the names of all the layers that this left in float.
    gains: dict[QuantizedLayer, tuple[float, tuple[str, ...]]] = field(default_factory=dict)
    no_fix: NoFixReason | None = None
    error: str = ""  # of the last trial that raised


def tried_fix(kind: FixKind, setting: str, score: Score, before: float, **facts: Any) -> TriedFix:
    defaults: dict[str, Any] = {"layers": (), "quantizer": "", "calibrated_on": 0}
    return TriedFix(
        **defaults | facts,
        setting=setting,
        gain=score.worst - before,
        sqnr=min(score.outputs),
        worst_sqnr=score.worst,
        kind=kind,
        metrics=score.metrics,
    )
